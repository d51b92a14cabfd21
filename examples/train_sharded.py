"""A PyTorch training on several ranks that resumes exactly where it was stopped.

    torchrun train_sharded.py [--ddp]

It shards its model with FSDP2, or copies it with --ddp, and loads its data in worker processes.
"""

import argparse
import hashlib
import time
from functools import partial

import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.utils.data import DataLoader, Dataset

from shunter import client

BATCH = 16


class Samples(Dataset):
    """Each depends only on its index, so a resumed run reads what an unbroken one would."""

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = torch.randn(32, generator=torch.Generator().manual_seed(index))
        return inputs, inputs[:1].sin()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ddp", action="store_true")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--pause", type=float, default=0.0, help="seconds to sleep in each step")
    parser.add_argument("--checkpoint", default="sharded.pt")
    options = parser.parse_args()

    distributed.init_process_group("gloo")
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    torch.manual_seed(0)
    model: nn.Module = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 1))
    if options.ddp:
        model = nn.parallel.DistributedDataParallel(model)
    else:
        fully_shard(model, mesh=distributed.init_device_mesh("cpu", (ranks,)))
    optimiser = torch.optim.Adam(model.parameters())

    checkpoint, done = client.Checkpoint(options.checkpoint, every_s=600), 0
    if checkpoint.exists():
        done, weights, moments = torch.load(checkpoint.path)
        model.load_state_dict(weights)
        optimiser.load_state_dict(moments)
    own = range(done * BATCH * ranks + rank, options.steps * BATCH * ranks, ranks)
    loader = DataLoader(Samples(), BATCH, sampler=own, num_workers=1)

    for step, (inputs, targets) in enumerate(loader, done + 1):
        optimiser.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimiser.step()
        time.sleep(options.pause)
        client.progress(step / options.steps)
        if rank == 0 and step == done + 1:
            print(f"began at step {step}")
        if checkpoint.due():
            state = step, model.state_dict(), optimiser.state_dict()
            checkpoint.save(partial(torch.save, state))

    whole = [it.full_tensor() if isinstance(it, DTensor) else it for it in model.parameters()]
    if rank == 0:
        numbers = b"".join(each.detach().numpy().tobytes() for each in whole)
        print(f"weights {hashlib.sha256(numbers).hexdigest()}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
