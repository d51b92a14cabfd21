"""Hugging Face's Trainer, made preemptible by one line.

It runs alone or under torchrun: shunter submit --preemptible -- python resume_trainer.py OUT
"""

import argparse
import hashlib
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

from shunter import client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--pause", type=float, default=0.0, help="idle seconds in each step")
args = parser.parse_args()


class Marks(TrainerCallback):
    def on_step_end(self, _, state, control, **kwargs):
        if state.is_world_process_zero:
            print(f"trained step {state.global_step}")
        time.sleep(args.pause)


torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=1, n_head=2))
texts = [{"input_ids": each, "labels": each} for each in torch.randint(64, (160, 16))]
settings = TrainingArguments(
    args.folder,
    num_train_epochs=3,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    use_cpu=not torch.cuda.is_available(),
    disable_tqdm=True,
)
trainer = Trainer(model, settings, train_dataset=texts, callbacks=[Marks()])

client.resume(trainer)
trainer.train()

if trainer.is_world_process_zero():
    flat = torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
    print(f"weights {hashlib.sha256(flat.tobytes()).hexdigest()}")
