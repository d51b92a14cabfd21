"""`shunter shell`, on a real terminal and in a pipeline."""

import os
import signal
import socket
import subprocess
import sys
import termios

import psutil
import pytest

from tests.backends.processes import PATIENCE_S, eventually
from tests.terminal import Terminal

SHUNTER = sys.executable, "-m", "shunter"


def on_terminal(served, *words):
    env = served.env | {"SHELL": "/bin/bash", "TERM": "xterm"}
    return Terminal([*SHUNTER, "shell", *words], env=env, cwd=served.folder)


def opened(terminal):
    return terminal.expect(r"this is job (\d+)")[1]


def test_a_shell_has_its_gpus_a_size_job_control_and_an_exit_code(served):
    with on_terminal(served, "--gpus", "v100:2") as terminal:
        job = opened(terminal)
        assert terminal.ask("echo $SHUNTER_KIND $SHUNTER_DEVICES $SHUNTER_TERMINAL") == "v100 2"
        assert terminal.ask("stty size") == "24 80"
        terminal.resize(50, 132)
        eventually(lambda: terminal.ask("stty size") == "50 132")
        terminal.type("sh -c 'echo as$0; exec sleep 600' leep\n")
        terminal.expect("asleep")
        terminal.type("\x03")
        assert terminal.ask("echo $?") == "130"
        terminal.type("exit 7\n")
        assert terminal.wait() == 7
        assert termios.tcgetattr(terminal.master) == terminal.modes
    assert served.client.status(job)["exit_code"] == 7


@pytest.mark.parametrize("how", ["hang up", "kill"])
def test_the_gpus_come_back_when_the_connection_drops(served, how):
    with on_terminal(served, "--grace", "0") as terminal:
        job = opened(terminal)
        pid = int(terminal.ask("nohup sleep 600 >/dev/null 2>&1 & echo $!"))
        terminal.hang_up() if how == "hang up" else terminal.process.kill()
        served.client.wait(job, PATIENCE_S)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_shell_says_why_it_waits_and_ctrl_c_takes_it_from_the_queue(served):
    served.ok("submit", "--gpus", "a100:2", "sleep", 600)
    with on_terminal(served, "--gpus", "a100:1") as terminal:
        job = terminal.expect(r"Job (\d+) is waiting: needs 1 a100")[1]
        terminal.type("\x03")
        assert terminal.wait() == 130
    assert served.client.status(job)["state"] == "cancelled"


def test_a_command_keeps_its_streams_apart_and_whole(served):
    data = os.urandom(3 << 20)
    words = [*SHUNTER, "shell", "--", "sh", "-c", "cat; echo oops >&2; exit 3"]
    done = subprocess.run(words, input=data, env=served.env, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout == data, done.stderr) == (3, True, b"oops\n")


def test_ctrl_c_reaches_a_command_that_reads_none_of_its_endless_input(served):
    script = "trap 'echo saved; exit 9' INT; echo ready; while :; do sleep 0.05; done"
    with (
        open("/dev/zero", "rb") as zeros,  # noqa: PTH123
        subprocess.Popen(
            [*SHUNTER, "shell", "sh", "-c", script], stdin=zeros, stdout=-1, env=served.env
        ) as process,
    ):
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait(PATIENCE_S)) == (b"saved\n", 9)


def test_a_command_that_runs_out_of_time_says_so(served):
    code, _, err = served.run("shell", "--time", "0.5s", "sleep", 600)
    assert (code, "exceeded its time limit" in err) == (143, True)


def test_joining_gives_the_jobs_gpus_and_neither_end_disturbs_the_other(served):
    job = served.ok("submit", "--id-only", "--preemptible", "sh", "-c", "touch on; exec sleep 600")
    eventually((served.folder / "on").exists)
    said = served.ok("shell", "--join", job, "sh", "-c", "echo $SHUNTER_JOB_ID $SHUNTER_REPORTS")
    assert (said, served.client.status(job)["state"]) == (job, "running")
    with on_terminal(served, "--join", job) as terminal:
        assert terminal.ask("echo $SHUNTER_DEVICES") == "1"
        served.client.cancel(job)
        # Far less than its grace of two minutes.
        served.client.wait(job, 20)
        assert terminal.wait() == 129


def test_a_stranger_who_calls_first_gets_nothing(served):
    blocker = served.ok("submit", "--id-only", "--gpus", "a100:2", "sleep", 600)
    with on_terminal(served, "--gpus", "a100:1") as terminal:
        terminal.expect("is waiting")
        (listening,) = (
            it for it in psutil.Process(terminal.process.pid).net_connections() if not it.raddr
        )
        assert listening.laddr.ip == "127.0.0.1"
        with socket.create_connection(listening.laddr, PATIENCE_S) as stranger:
            stranger.sendall(bytes(48))
            assert len(stranger.makefile("rb").read()) == 48
        served.client.cancel(blocker)
        opened(terminal)


@pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="it needs root")
def test_nobody_joins_or_reruns_another_users_job_and_only_an_admin_updates_it(served):
    owner, other, admin = 54321, 54322, 54323
    assert served.ok("shell", "id", "-u", uid=owner) == str(owner)
    job = served.ok("submit", "--id-only", "sleep", 600, uid=owner)
    for uid, words in [
        *((it, ["shell", "--join", job, "id"]) for it in (other, admin, 0)),
        *((it, ["rerun", job]) for it in (other, admin, 0)),
        (other, ["update", job, "--time", "1h"]),
    ]:
        code, out, err = served.run(*words, uid=uid)
        assert (code, out, "another user's" in err) == (2, "", True), words
    assert "time limit 1h" in served.ok("update", job, "--time", "1h", uid=admin)
    assert served.ok("shell", "--join", job, "id", "-u", uid=owner) == str(owner)


def test_a_command_runs_in_the_background_of_a_terminal_and_without_input(served):
    shell = " ".join([*SHUNTER, "shell", "--"])
    with Terminal(["bash", "--norc", "-i"], env=served.env, cwd=served.folder) as terminal:
        terminal.type(f"{shell} sh -c 'echo be$0' hind &\n")
        terminal.expect("behind")
        terminal.type(f"{shell} sh -c 'cat; echo cl$0' osed <&-; echo code$?\n")
        terminal.expect("closed")
        terminal.expect("code0")
