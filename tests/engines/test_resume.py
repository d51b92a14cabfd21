"""The one-line recipes, each on two ranks and preempted twice by a service."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.api.served import serving
from tests.backends.processes import eventually
from tests.pytorch import needs_torch

EXAMPLES = Path(__file__).parents[2] / "examples"
TORCHRUN = "-m", "torch.distributed.run"
STEPS = 30
PATIENCE_S = 200


@needs_torch
@pytest.mark.parametrize(
    ("library", "launcher", "signal", "keeps_order"),
    [
        ("trainer", TORCHRUN, "TERM", True),
        ("lightning", (), "TERM", False),
        ("accelerate", TORCHRUN, "USR1", True),
    ],
    ids=["trainer", "lightning", "accelerate"],
)
def test_preempted_twice_it_takes_every_step_once(library, launcher, signal, keeps_order):
    def submit(name, *flags, pause_s):
        words = [sys.executable, *launcher, str(EXAMPLES / f"resume_{library}.py"), "out"]
        script = f"echo began >>{name}.log; {shlex.join(words)} --pause {pause_s} >>{name}.log 2>&1"
        env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        return served.ok("submit", "--id-only", "--gpus", "2", *flags, "sh", "-c", script, env=env)

    def log(name):
        path = served.folder / f"{name}.log"
        return path.read_text() if path.exists() else ""

    def steps_by_run():
        runs = log("broken").split("began\n")[1:]
        return [list(map(int, re.findall(r"trained step (\d+)", run))) for run in runs]

    def has_trained_in(run):
        assert served.client.status(broken)["state"] != "failed", log("broken")
        return any(len(steps) >= 4 for steps in steps_by_run()[run:])

    with serving(cluster="gpu=1x2", min_run="0s") as served:
        broken = submit("broken", "--preemptible", "--signal", signal, pause_s=0.2)
        for run in range(2):
            eventually(lambda run=run: has_trained_in(run), patience_s=PATIENCE_S)
            served.client.hold(broken)
            eventually(lambda: served.client.status(broken)["state"] == "held")
            if run == 0 and keeps_order:
                # It finishes in the same folder, so the latest save there is not the held job's.
                whole = submit("whole", pause_s=0)
                assert served.client.wait(whole, PATIENCE_S)["exit_code"] == 0, log("whole")
            served.client.release(broken)
        assert served.client.wait(broken, PATIENCE_S)["exit_code"] == 0, log("broken")

        first, second, third = steps_by_run()
        assert third and first + second + third == list(range(1, STEPS + 1))
        (weights,) = re.findall(r"weights (\w{64})", log("broken"))
        assert not keeps_order or f"weights {weights}" in log("whole")
