"""Checkpoints of several ranks."""

import os
import subprocess
import sys

import pytest

from shunter.client import Checkpoint
from tests.pytorch import needs_torch

GATHERED = """
import gc, os, signal, torch
from torch import distributed
from torch.distributed.tensor import Shard, distribute_tensor
from shunter import client
rank = int(not os.fork())
signal.alarm(120)
distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
mesh = distributed.init_device_mesh("cpu", (2,))
weights = distribute_tensor(torch.arange(4096.0), mesh, [Shard(0)])
whole = weights.full_tensor()
states = {"gathered": whole if rank == 0 else None, "everywhere": whole}
states["local"] = weights.to_local().clone()
for name, state in states.items():
    checkpoint, told = client.Checkpoint(name), False if name == "gathered" else None
    for _ in range(2):
        checkpoint.save(lambda file: torch.save(state.cpu(), file), sharded=told)
    assert torch.equal(torch.load(checkpoint.path), state if name == "local" else whole)
del weights, mesh
model = torch.nn.Linear(4, 4)
def write(file):
    distributed.barrier()
    torch.save(model.state_dict(), file)
torch.nn.init.constant_(model.weight, rank)
(checkpoint := client.Checkpoint("stage")).save(write)
assert torch.equal(torch.load(checkpoint.path)["weight"], model.weight)
distributed.broadcast(model.weight.data, 0), distributed.broadcast(model.bias.data, 0)
client.Checkpoint("replica").save(lambda file: os._exit(3) if rank else file.write(b"first"))
table = torch.nn.Embedding.from_pretrained(torch.ones(100, 64))
table.weight[-1, -1] = rank
client.Checkpoint("rows").save(lambda file: torch.save(table.weight, file))
gc.freeze()
client.Checkpoint("frozen").save(lambda file: torch.save(table.weight, file))
client.Checkpoint("asked").save(lambda file: file.write(b"same"), sharded=True)
distributed.barrier()
os._exit(0 if rank else os.waitstatus_to_exitcode(os.wait()[1]))
"""


@needs_torch
def test_ranks_have_files_of_their_own_only_for_sharded_state(tmp_path):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, "-c", GATHERED], cwd=tmp_path, env=env, check=True)
    shards = sorted(str(each.relative_to(tmp_path)) for each in tmp_path.glob("*.shards/*"))
    saves = (
        "asked.shards/save-1",
        "frozen.shards/save-1",
        "local.shards/save-2",
        "rows.shards/save-1",
        "stage.shards/save-1",
    )
    assert shards == [f"{save}-rank-{rank}" for save in saves for rank in (0, 1)]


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
