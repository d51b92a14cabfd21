"""Checkpoints of several ranks. The real ones are started by torchrun, inside a pipe."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from shunter.client import Checkpoint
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


GATHERED = """
import os, signal, torch
from torch import distributed
from torch.distributed.tensor import Shard, distribute_tensor
from shunter import client
rank = int(not os.fork())
signal.alarm(120)
distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
mesh = distributed.init_device_mesh("cpu", (2,))
weights = distribute_tensor(torch.arange(4096.0), mesh, [Shard(0)])
whole = weights.full_tensor()
for name, state in {
    "everywhere": whole, "first": whole if rank == 0 else {}, "local": weights.to_local().clone()
}.items():
    checkpoint = client.Checkpoint(name)
    for _ in range(2):
        checkpoint.save(lambda file: torch.save(state, file))
    assert torch.equal(torch.load(checkpoint.path), state if name == "local" else whole)
distributed.barrier()
os._exit(0 if rank else os.waitstatus_to_exitcode(os.wait()[1]))
"""


@needs_torch
def test_ranks_have_files_of_their_own_only_where_what_they_save_differs(tmp_path):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, "-c", GATHERED], cwd=tmp_path, env=env, check=True)
    shards = sorted(str(each.relative_to(tmp_path)) for each in tmp_path.glob("*.shards/*"))
    assert shards == ["local.shards/save-2-rank-0", "local.shards/save-2-rank-1"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"shunter shards 3 4\n", "saved in 4 shards"),
        (b"PK\3\4 ctorch.distributed.tensor\nDTensor\n", "only the first rank's part"),
    ],
)
def test_what_would_load_the_wrong_weights_is_refused(tmp_path, monkeypatch, content, cause):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("SHUNTER_STOP_SIGNAL", "9")
    (tmp_path / "state").write_bytes(content)
    with pytest.raises(RuntimeError, match=cause):
        _ = Checkpoint(tmp_path / "state").path
