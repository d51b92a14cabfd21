"""Runs that outlive their service."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from shunter.backends.base import Exit
from shunter.backends.local.supervision.forker import Forker
from shunter.backends.local.supervision.member import Member
from shunter.backends.local.supervision.run_folder import RunFolder
from shunter.model.commands import Stop
from shunter.model.errors import InputError
from shunter.model.events import Outcome, RunCheckpointed, RunEnded
from tests.backends.processes import eventually, is_gone, with_detached_worker, worker_in
from tests.backends.rigs import LastingRig, require_root

WAITS = "echo $$ >id; mv id worker; until [ -e go ]; do sleep 0.02; done; "


@pytest.fixture
def rig(tmp_path):
    rig = LastingRig(tmp_path)
    yield rig
    rig.end_all()


def test_an_exit_while_no_service_runs_is_repeated_until_it_is_acknowledged(rig):
    start = rig.start(["sh", "-c", WAITS + "sleep 0.1; echo ran; exit 7"])
    supervisor = worker_in(rig.folder).parent()
    rig.backend.close()
    (rig.folder / "go").touch()
    eventually(lambda: is_gone(supervisor))
    ended_by = time.time()
    for _ in range(2):
        rig.backend.close()
        assert rig.recover([start]) == [RunEnded(1, Outcome.FAILED, error="exit status 7")]
        code, ran_s, ended_at, timed_out, *_ = rig.backend.exit_of(1)
        assert (code, ran_s >= 0.1, ended_at <= ended_by, timed_out) == (7, True, True, False)
    rig.backend.acknowledge(1)
    assert rig.output(start) == "ran\n"
    assert list(rig.folder.glob("runs/*/*")) == []
    assert [path.name for path in rig.logs.path.iterdir()] == ["job.log"]


@pytest.mark.parametrize("stop_was_stored", [True, False])
def test_an_adopted_run_can_be_stopped(rig, stop_was_stored):
    start = rig.start(with_detached_worker(obeys_term=True))
    worker = worker_in(rig.folder)
    rig.backend.close()
    if stop_was_stored:
        ends = rig.recover([start], stopping={1}, ends=1)
    else:
        assert rig.recover([start]) == []
        assert not is_gone(worker)
        rig.backend.send([start, Stop(1)])
        ends = rig.ends(1)
    assert ends == [RunEnded(1, Outcome.STOPPED)]
    assert is_gone(worker)


def send_and_die(rig, start, lines: int) -> None:
    """In a forked service, which is killed after so many of the lines that start a supervisor."""
    fatal = {RunFolder.create.__code__, Member.start.__code__, Forker.fork.__code__}
    counter = itertools.count()

    def trace(frame, event, _):
        if frame.f_code in fatal:
            if event == "line" and next(counter) == lines:
                os.kill(os.getpid(), signal.SIGKILL)
            return trace
        return None

    try:
        backend = rig.new_backend()
        sys.settrace(trace)
        backend.send([start])
    finally:
        os._exit(0)


def test_a_start_happens_once_whenever_the_service_dies(rig):
    rig.backend.close()
    starts, killed = [], True
    while killed:
        starts.append(
            rig.start_of(["sh", "-c", "echo $SHUNTER_JOB_ID >>ran"], job=f"j{len(starts)}")
        )
        if not (service := os.fork()):
            send_and_die(rig, starts[-1], len(starts) - 1)
        killed = os.WIFSIGNALED(os.waitpid(service, 0)[1])
    assert len(starts) > 10
    assert {end.outcome for end in rig.recover(starts, ends=len(starts))} == {Outcome.COMPLETED}
    assert sorted((rig.folder / "ran").read_text().split()) == sorted(s.job_id for s in starts)


def test_a_run_that_was_stopped_before_it_began_never_does(rig):
    start = rig.start_of(["touch", "ran"])
    rig.backend.close()
    assert rig.recover([start], stopping={1}) == [RunEnded(1, Outcome.STOPPED)]
    assert not (rig.folder / "ran").exists()


@pytest.mark.parametrize("prefix", [[], ["env", "-i"]])
def test_a_dead_supervisor_is_a_lost_run_once_its_strays_are_gone(rig, prefix):
    start = rig.start([*prefix, "/bin/sh", "-c", WAITS])
    worker = worker_in(rig.folder)
    supervisor = worker.parent()
    rig.backend.close()
    supervisor.kill()
    eventually(lambda: is_gone(supervisor))
    assert [end.outcome for end in rig.recover([start], ends=1)] == [Outcome.LOST]
    assert is_gone(worker)
    assert rig.backend.exit_of(1).code is None


def test_after_a_reboot_a_reused_process_id_is_left_alone(rig):
    folder = rig.folder / "runs/v1/1"
    folder.mkdir()
    (folder / "plan").write_text('["token", 20001, 1, []]')
    ticks = Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]
    record = {"began_at": 1000.0, "command": f"{os.getpid()} {ticks} another-boot"}
    (folder / "0.record").write_text(json.dumps(record))
    os.utime(folder / "0.record", (1060, 1060))
    rig.backend.close()
    assert [end.outcome for end in rig.recover([rig.start_of(["true"])])] == [Outcome.LOST]
    assert rig.backend.exit_of(1) == Exit(None, 60, 1060)


def test_a_lost_run_has_saved_only_what_it_checkpointed(rig):
    lines = r"progress 0.25 time_s=0\ncheckpoint\nprogress 0.5 time_s=0\n"
    rig.start(["sh", "-c", f"printf '{lines}' >>$SHUNTER_REPORTS; {WAITS}"], preemptible=True)
    assert rig.end() == RunCheckpointed(1)
    worker_in(rig.folder).parent().terminate()
    assert rig.end() == RunEnded(1, Outcome.LOST, 0.25, error="stopped from outside")


def test_a_run_that_nobody_asks_for_is_killed(rig):
    rig.start(with_detached_worker(obeys_term=False), grace_s=600)
    worker = worker_in(rig.folder)
    rig.backend.close()
    assert rig.recover([]) == []
    assert is_gone(worker)
    assert list(rig.folder.glob("runs/*/*")) == []


def test_an_adopted_run_keeps_its_port(rig, monkeypatch):
    monkeypatch.setattr("random.sample", lambda ports, count: ports[:count])
    script = ["sh", "-c", "echo $MASTER_PORT; " + WAITS]
    unstarted, old = rig.start_of(script, job="unstarted", devices=(1,)), rig.start(script)
    worker_in(rig.folder)
    rig.backend.close()
    rig.recover([unstarted, old])
    (rig.folder / "go").touch()
    rig.ends(2)
    assert rig.output(old).split()[0] != rig.output(unstarted).split()[0]


def test_starts_go_on_after_the_forker_is_killed(rig):
    rig.start(["sh", "-c", WAITS])
    forker = worker_in(rig.folder).parents()[1]
    assert forker.ppid() == os.getpid()
    forker.kill()
    eventually(lambda: is_gone(forker))
    rig.start(["touch", "go"], job="later", devices=(1,))
    assert [end.outcome for end in rig.ends(2)] == [Outcome.COMPLETED] * 2


def test_ended_runs_leave_no_descriptor(rig):
    def after_runs(count):
        for _ in range(count):
            rig.start(["true"])
            rig.backend.acknowledge(rig.end().run_id)
        return psutil.Process().num_fds()

    assert after_runs(1) >= after_runs(20)


def test_runs_of_a_later_release_are_refused(tmp_path):
    (tmp_path / "runs/v2/1").mkdir(parents=True)
    with pytest.raises(InputError, match="later release"):
        LastingRig(tmp_path)


@pytest.fixture
def small_disk(tmp_path):
    require_root()
    (tmp_path / "disk").mkdir()
    script = "mount -t tmpfs -o size=256k none disk && echo && read _"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-m", "sh", "-c", script], cwd=tmp_path, **pipes) as holder:
        assert holder.stdout.readline()
        yield Path(f"/proc/{holder.pid}/cwd/disk")


def test_a_full_disk_puts_off_starts_and_loses_no_exit(tmp_path, small_disk):
    rig = LastingRig(tmp_path, small_disk)
    try:
        start = rig.start(["sh", "-c", WAITS + "exit 7"])
        supervisor = worker_in(rig.folder).parent()
        with suppress(OSError):
            (small_disk / "filling").write_bytes(bytes(1 << 20))
        rig.start(["touch", "ran"], job="later", devices=(1,))
        end = rig.end()
        assert (end.outcome, "No space left" in end.error) == (Outcome.NOT_STARTED, True)
        rig.backend.close()
        (rig.folder / "go").touch()
        eventually(lambda: is_gone(supervisor))
        assert rig.recover([start]) == [RunEnded(1, Outcome.FAILED, error="exit status 7")]
        assert not (rig.folder / "ran").exists()
    finally:
        rig.end_all()
