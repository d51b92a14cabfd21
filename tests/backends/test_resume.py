"""A real PyTorch job, through a real service."""

import re
import sys
from pathlib import Path

import pytest

from tests.api.served import serving
from tests.backends.processes import PATIENCE_S, eventually
from tests.pytorch import needs_torch

TRAIN = [sys.executable, str(Path(__file__).parents[2] / "examples/train_resumable.py")]
# Its first run cannot end before it is preempted, and its second wastes no time.
SLOW_AT_FIRST = 'exec "$@" --input-wait 0.$((SHUNTER_RESTART_COUNT ? 0 : 3))'


@needs_torch
@pytest.mark.slow
def test_a_job_that_is_preempted_and_resumed_ends_with_the_same_weights():
    with serving(cluster="a100=1x1,cpu=1x1", min_run="0s") as served:
        client, folder = served.client, served.folder

        def submit(command, kind, **fields):
            env = served.env | {"OMP_NUM_THREADS": "1"}
            return client.submit(command, kinds={kind: {}}, workdir=folder, env=env, **fields)["id"]

        alone = submit([*TRAIN, "alone", "--steps", "400"], "cpu")
        slowly = ["sh", "-c", SLOW_AT_FIRST, "-", *TRAIN, "resumed", "--steps", "400"]
        resumed = submit(slowly, "a100", preemptible=True, signal="USR2", grace_s=PATIENCE_S)
        eventually(lambda: client.status(resumed)["done"], 0.25, 4 * PATIENCE_S)
        urgent = submit(["true"], "a100", priority=1)
        ends = [client.wait(job, 4 * PATIENCE_S) for job in (alone, resumed, urgent)]

        assert [(end["exit_code"], end["preemptions"]) for end in ends] == [(0, 0), (0, 1), (0, 0)]
        logs = [b"".join(client.logs(job)).decode() for job in (alone, resumed)]
        first, second = map(int, re.findall(r"from step (\d+)", logs[1]))
        assert first == 0 < second < 400
        (expected,), (got,) = (re.findall(r"weights ([0-9a-f]{64})", log) for log in logs)
        assert got == expected
