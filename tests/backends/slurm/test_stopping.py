"""Whether a submitted job's run was stopped, or has finished first, shows in its exit status."""

import os
import signal
import subprocess
import sys
from importlib.resources import files

import pytest

from shunter.backends.slurm import supervisor
from shunter.backends.slurm.supervisor import STOP, STOPPED_STATUS
from shunter.formats.jobs.description import JobDescription
from tests.backends.processes import PATIENCE_S, eventually
from tests.backends.slurm.test_steering import ADMIN

WAITS = "while :; do sleep 0.05; done"
SAVES = f"trap 'exit 0' TERM; : >ready; {WAITS}"
TIDIES = "trap '' TERM; kill 0; sleep 0.1"
# Its leftover says when it is being ended, by which time the command has exited.
FINISHES = f"""(trap ': >ready' TERM; : >left; {WAITS}) &
until [ -e left ]; do sleep 0.05; done; exit 3"""


@pytest.mark.parametrize("python", [sys.executable, "false"], ids=["with Shunter", "without"])
@pytest.mark.parametrize(("script", "status"), [(SAVES, STOPPED_STATUS), (FINISHES, 3)])
def test_the_status_on_a_node(slurm, serve, tmp_path, python, script, status):
    fields = {"workdir": str(tmp_path), "env": {"PATH": os.environ["PATH"]}, "grace_s": 1}
    serve().submit(ADMIN, JobDescription(command=["sh", "-c", script], **fields))
    eventually(lambda: slurm.submissions)
    call = slurm.submissions[0]
    env = {**call.job_env, "SHUNTER_PYTHON": python}
    words = ["sh", "-c", call.script]
    with subprocess.Popen(words, env=env, cwd=tmp_path, start_new_session=True) as job:
        eventually((tmp_path / "ready").exists)
        eventually(lambda: os.killpg(job.pid, STOP) or job.poll() is not None)
        assert job.wait(PATIENCE_S) == status


@pytest.mark.parametrize(
    ("state", "exit_code", "due"),
    [
        ("COMPLETED", "0:0", "cancel 0 - -"),
        ("FAILED", "3:0", "cancel 0 - -"),
        ("FAILED", "768", "cancel 0 - -"),
        ("FAILED", "143:0", "start 0 -|ReqNodeList=|Dependency= -"),
        ("FAILED", "36608", "start 0 -|ReqNodeList=|Dependency= -"),
        ("CANCELLED", "0:15", "start 0 -|ReqNodeList=|Dependency= -"),
        ("COMPLETING", "0:0", "await 0 - -"),
    ],
)
def test_what_a_hand_back_does_with_the_standby_of_a_run_that_was_told(state, exit_code, due):
    rows = (
        f"7@7@0@{state}@1@1@0@1@{exit_code}@shunter-run 1-abc 1\n"
        "8@8@0@PENDING@1@50@0@1@0:0@shunter-run 1-abc standby unless:7\n"
    )
    assert released(rows) == [f"8 0 0 {due}"]


def test_a_dependant_is_not_tied_to_a_standby_that_may_yet_be_cancelled():
    rows = (
        "7@7@0@{}@1@1@0@1@0:0@shunter-run 1-abc 1\n"
        "8@8@0@PENDING@1@50@0@1@0:0@shunter-run 1-abc standby unless:7\n"
        "9@9@0@PENDING@1@50@0@1@0:0@shunter-run 2-abd standby afterok:0:1-abc\n"
    )
    assert released(rows.format("COMPLETING")) == ["8 0 0 await 0 - -"]
    assert released(rows.format("COMPLETED"))[1] == "9 0 0 start 0 -|ReqNodeList=|Dependency= -"


def released(rows):
    program = files("shunter.backends.slurm").joinpath("release.awk").read_text()
    env = {"parked_from": "10", "parked_to": "99", "stopped": str(STOPPED_STATUS)}
    words = ["awk", "-F@", "-v", "me=0", program]
    return subprocess.check_output(words, input=rows, env=os.environ | env, text=True).splitlines()


@pytest.mark.parametrize(("script", "status"), [(SAVES, STOPPED_STATUS), (TIDIES, 0)])
def test_term_from_outside_is_a_stop_and_a_scripts_own_is_not(tmp_path, script, status):
    words = [sys.executable, "-m", supervisor.__name__, "15", "1", "0", "tree", "sh", "-c", script]
    with subprocess.Popen(words, cwd=tmp_path, start_new_session=True) as job:
        if script == SAVES:
            eventually((tmp_path / "ready").exists)
            os.killpg(job.pid, signal.SIGTERM)
        assert job.wait(PATIENCE_S) == status
