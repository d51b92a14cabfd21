import os
import signal
import subprocess
import sys

import pytest

from tests.pytorch import needs_torch

SCRIPT = """
import os, sys
from shunter import client
checkpoint = client.Checkpoint("saves/state", every_s=eval(sys.argv[1]))
def write(file):
    file.write(b"new")
    exec(sys.argv[2])
print(checkpoint.exists(), checkpoint.due())
if number := int(sys.argv[3]):
    os.kill(os.getpid(), number)
client.progress(0.5)
if checkpoint.due():
    checkpoint.save(write)
print("went on")
"""


@pytest.fixture
def run(tmp_path):
    def run(every_s=None, while_writing="", number=0, **env):
        (tmp_path / "reports").touch()
        words = [sys.executable, "-c", SCRIPT, str(every_s), while_writing, str(int(number))]
        env = {**os.environ, "SHUNTER_REPORTS": "reports", **env}
        done = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True)
        lines = (tmp_path / "reports").read_text().splitlines()
        return done.returncode, done.stdout, [line.split()[0] for line in lines]

    return run


def test_the_jobs_own_signal_makes_it_save_report_and_exit(run, tmp_path):
    result = run(number=signal.SIGUSR2, SHUNTER_STOP_SIGNAL=str(signal.SIGUSR2.value))
    assert result == (128 + signal.SIGUSR2, "False False\n", ["progress", "checkpoint"])
    assert (tmp_path / "saves/state").read_text() == "new"
    assert run()[:2] == (0, "True False\nwent on\n")


def test_a_periodic_save_goes_on_and_only_the_first_rank_writes(run):
    assert run(every_s=0, RANK="1") == (0, "False True\nwent on\n", ["progress"])
    assert run(every_s=0)[:2] == (0, "False True\nwent on\n")


@pytest.mark.parametrize("mishap", ["1 / 0", "file.flush(); os.kill(os.getpid(), 9)"])
def test_a_save_that_is_cut_short_leaves_the_last_one(run, tmp_path, mishap):
    (tmp_path / "saves").mkdir()
    (tmp_path / "saves/state").write_text("old")
    assert "checkpoint" not in run(every_s=0, while_writing=mishap)[2]
    assert (tmp_path / "saves/state").read_text() == "old"


RANKS = """
import os, signal
from torch import distributed
from shunter import client
rank = int(not os.fork())
signal.alarm(120)
distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
checkpoint = client.Checkpoint("state")
for step in range(10):
    if (rank, step) == (1, 3):
        os.kill(os.getpid(), signal.SIGTERM)
    if checkpoint.due():
        os.write(1, b"%d " % step)
        checkpoint.save(lambda file: file.write(b"rank %d" % rank))
"""


@needs_torch
def test_ranks_stop_at_the_same_step_though_one_was_signalled(tmp_path):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([sys.executable, "-c", RANKS], cwd=tmp_path, env=env, capture_output=True)
    assert (done.returncode, done.stdout) == (143, b"3 3 ")
    assert (tmp_path / "state").read_text() == "rank 0"
