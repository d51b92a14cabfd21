"""The training of train.py, with the hooks that let Shunter learn, resize and resume it."""

import argparse
import time
from pathlib import Path

import numpy as np
from train import CLASSES, EXAMPLES, FEATURES, make_data, make_layers, train_step

from shunter import client


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=64, help="units in each hidden layer")
    parser.add_argument("--samples", type=int, default=64_000, help="the whole job's work")
    parser.add_argument("--input-wait", type=float, default=0.0, help="idle seconds in each step")
    parser.add_argument("--checkpoint", type=Path, help="save here on TERM, and resume from here")
    args = parser.parse_args()

    checkpoint = args.checkpoint and client.Checkpoint(args.checkpoint)
    rng = np.random.default_rng(0)
    inputs, labels = make_data(rng)
    seen, layers = 0, make_layers(rng, [FEATURES, args.width, args.width, CLASSES])
    if checkpoint and checkpoint.exists():
        seen, *layers = np.load(args.checkpoint).values()
    # Shunter has already told NumPy how many cores to use.
    batch_size = client.batch_size(64)
    print(f"from sample {seen}, on {client.devices()} devices with batch size {batch_size}")

    # Work is counted in samples, so that it stays the same whatever the batch size.
    while seen < args.samples:
        time.sleep(args.input_wait)
        batch = rng.integers(EXAMPLES, size=batch_size)
        loss = train_step(layers, inputs[batch], labels[batch], rate=0.05)
        seen = seen + batch_size
        client.progress(min(seen / args.samples, 1), samples=batch_size)
        if checkpoint and seen < args.samples and checkpoint.due():
            checkpoint.save(lambda file, seen=seen: np.savez(file, seen, *layers))
    print(f"loss {loss:.4f}")
    if args.checkpoint:
        args.checkpoint.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
