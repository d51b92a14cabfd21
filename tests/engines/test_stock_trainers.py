"""Unchanged Trainer and Lightning scripts, which neither report nor resume."""

import re
import shlex
import time

import pytest

from tests.api.served import serving
from tests.backends.processes import eventually
from tests.corpus.record import command_of
from tests.engines.preempting import PATIENCE_S
from tests.pytorch import needs_torch


@needs_torch
@pytest.mark.parametrize(
    ("name", "is_source_known", "sign"),
    [
        ("trainer", True, " 40/200"),
        # As under plain sbatch or in a pod, where it draws no bar until it ends.
        ("lightning_fit", False, "params size"),
        ("trainer_seeds", True, "(?s)train_runtime.* 20/50"),
        ("lightning_stages", True, "params size"),
    ],
    ids=["trainer", "lightning", "trainer_thrice", "lightning_twice"],
)
def test_its_owner_is_told_that_it_starts_over(name, is_source_known, sign):
    with serving(cluster="gpu=1x1", min_run="0s") as served:
        command = command_of(name)
        if not is_source_known:
            (served.folder / "command").write_text(shlex.join(command))
            command = "sh", "-c", ". ./command"
        env = {"CORPUS_MARKS": "1", "OMP_NUM_THREADS": "1"}
        job = served.ok("submit", "--id-only", "--preemptible", *command, env=env)
        eventually(lambda: re.search(sign, served.ok("logs", job)), 1, PATIENCE_S)
        assert not served.client.status(job)["warning"]
        served.client.wait(served.ok("submit", "--id-only", "--priority=1", "true"), PATIENCE_S)
        eventually(lambda: "from zero" in served.client.status(job)["warning"], 0.2)
        assert bool(served.client.status(job)["done"]) == (name == "trainer")


@needs_torch
def test_the_queue_agrees_with_the_time_left_that_the_trainer_prints():
    with serving(cluster="gpu=1x1") as served:
        env = {"CORPUS_MARKS": "1", "OMP_NUM_THREADS": "1"}
        job = served.ok("submit", "--id-only", *command_of("trainer"), env=env)
        eventually(lambda: " 60/200" in served.ok("logs", job), 0.5, PATIENCE_S)
        eventually(lambda: served.client.why(job)["forecast"]["finish"])
        left_s = served.client.why(job)["forecast"]["finish"]["likely_s"] - time.time()
        minutes, seconds = re.findall(r"/200 \[[\d:]+<(\d+):(\d+)", served.ok("logs", job))[-1]
        # The two take their rates over different spans, on a machine that other tests share.
        assert 0.5 < left_s / (60 * int(minutes) + int(seconds)) < 2
