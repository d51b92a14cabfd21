"""Real ranks with data-loader workers, started by torchrun inside a pipe, through a service."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.api.served import serving
from tests.backends.processes import eventually
from tests.pytorch import needs_torch

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_sharded.py"
PATIENCE_S = 200


@needs_torch
@pytest.mark.parametrize(
    ("options", "signal"), [("--ddp", "USR1"), ("", "TERM")], ids=["ddp", "fsdp2"]
)
def test_a_preempted_training_ends_with_the_weights_of_an_unbroken_one(options, signal):
    def submit(name, *flags, pause_s):
        words = [sys.executable, "-m", "torch.distributed.run", str(EXAMPLE), "--steps", "40"]
        script = f"{shlex.join(words)} {options} --checkpoint {name}.pt --pause {pause_s} 2>&1"
        command = "bash", "-c", f"set -o pipefail; {script} | tee -a {name}.log"
        env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        return served.ok("submit", "--id-only", "--gpus", "2", *flags, *command, env=env)

    def said(name, pattern):
        log = served.folder / f"{name}.log"
        return re.findall(pattern, log.read_text()) if log.exists() else []

    with serving(cluster="gpu=1x2", min_run="0s") as served:
        broken = submit("broken", "--preemptible", "--signal", signal, pause_s=0.1)
        eventually(lambda: said("broken", "began"), patience_s=PATIENCE_S)
        served.client.hold(broken)
        whole = submit("whole", pause_s=0)
        eventually(lambda: served.client.status(broken)["state"] == "held")
        served.client.release(broken)
        assert [served.client.wait(job, PATIENCE_S)["exit_code"] for job in (whole, broken)] == [
            0,
            0,
        ]
        first, second = map(int, said("broken", r"began at step (\d+)"))
        assert first == 1 < second
        (weights,) = said("whole", r"weights (\w+)")
        assert said("broken", r"weights (\w+)") == [weights]
