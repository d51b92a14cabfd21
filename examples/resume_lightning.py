"""Lightning, made preemptible by one line.

It starts its own ranks: shunter submit --preemptible --gpus 2 -- python resume_lightning.py OUT
"""

import argparse
import hashlib
import time

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from shunter import client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--pause", type=float, default=0.0, help="idle seconds in each step")
args = parser.parse_args()


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 4))

    def training_step(self, batch):
        inputs, labels = batch
        return nn.functional.cross_entropy(self.layers(inputs), labels)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

    def on_before_optimizer_step(self, optimizer):
        if self.trainer.is_global_zero:
            print(f"trained step {self.global_step + 1}")
        time.sleep(args.pause)


torch.manual_seed(0)
model, inputs = Classifier(), torch.randn(160, 32)
loader = DataLoader(TensorDataset(inputs, (inputs @ torch.randn(32, 4)).argmax(1)), batch_size=4)
trainer = lightning.Trainer(
    default_root_dir=args.folder,
    max_epochs=3,
    accumulate_grad_batches=2,
    devices=client.devices(),
    enable_progress_bar=False,
)

client.resume(trainer)
trainer.fit(model, loader)

if trainer.is_global_zero:
    flat = nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
    print(f"weights {hashlib.sha256(flat.tobytes()).hexdigest()}")
