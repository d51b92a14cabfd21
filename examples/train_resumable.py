"""A PyTorch training that can be preempted at any step, and still ends with the same weights.

It runs alone or under torchrun: shunter submit --preemptible -- python train_resumable.py OUT
"""

import argparse
import hashlib
import os
import time
from functools import partial
from pathlib import Path

import torch
from torch import distributed, nn

from shunter import client


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the checkpoint and the final weights")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--input-wait", type=float, default=0.0, help="idle seconds in each step")
    args = parser.parse_args()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 4))
    optimizer = torch.optim.Adam(model.parameters())
    teacher, rank, ranks = torch.randn(32, 4), 0, int(os.environ.get("WORLD_SIZE", 1))
    network = model
    if ranks > 1:
        distributed.init_process_group("gloo")
        rank, network = distributed.get_rank(), nn.parallel.DistributedDataParallel(model)

    checkpoint, done = client.Checkpoint(args.folder / "checkpoint.pt", every_s=600), 0
    if checkpoint.exists():
        done, weights, moments = torch.load(checkpoint.path)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    print(f"from step {done}")

    for step in range(done + 1, args.steps + 1):
        time.sleep(args.input_wait)
        # Batches and dropout follow from the step, so no generator's state needs saving.
        torch.manual_seed(step * ranks + rank)
        inputs = torch.randn(64, 32)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(inputs), (inputs @ teacher).argmax(1)).backward()
        optimizer.step()
        if rank == 0:
            client.progress(step / args.steps, samples=64 * ranks)
        if checkpoint.due():
            checkpoint.save(partial(torch.save, (step, model.state_dict(), optimizer.state_dict())))

    if rank == 0:
        args.folder.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), args.folder / "weights.pt")
        flat = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
        print(f"weights {hashlib.sha256(flat.tobytes()).hexdigest()}")
    if ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
