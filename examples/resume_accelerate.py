"""A loop under Accelerate, made preemptible by changing one line.

It runs alone or under torchrun: shunter submit --preemptible -- python resume_accelerate.py OUT
"""

import argparse
import hashlib
import time

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from shunter import client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--pause", type=float, default=0.0, help="idle seconds in each step")
args = parser.parse_args()

torch.manual_seed(0)
accelerator = Accelerator(cpu=not torch.cuda.is_available(), gradient_accumulation_steps=2)
model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 4))
optimizer, points = torch.optim.Adam(model.parameters()), torch.randn(160, 32)
data = TensorDataset(points, (points @ torch.randn(32, 4)).argmax(1))
loader = DataLoader(data, batch_size=4, shuffle=True)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

for epoch, batches in client.epochs(accelerator, loader, 3, args.folder):
    for inputs, labels in batches:
        with accelerator.accumulate(model):
            accelerator.backward(nn.functional.cross_entropy(model(inputs), labels))
            optimizer.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients:
            step = int(optimizer.state_dict()["state"][0]["step"])
            accelerator.print(f"trained step {step} in epoch {epoch}")
            time.sleep(args.pause)

flat = nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
accelerator.print(f"weights {hashlib.sha256(flat.tobytes()).hexdigest()}")
accelerator.end_training()
