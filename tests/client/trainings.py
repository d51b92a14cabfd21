"""A tiny training for each library, of 2 epochs with 3 steps each, the last of them a short one.

Each calls `mark("batch")` in every pass, and `mark("evaluation")` in every evaluation.
"""

from importlib import import_module

import torch
from torch import nn
from torch.utils.data import DataLoader

from shunter import client

BATCHES = 10


class Net(nn.Module):
    def __init__(self, mark):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, 1))
        self.mark = mark

    def forward(self, x, labels=None):
        self.mark("batch" if self.training else "evaluation")
        return {"loss": self.layers(x).square().mean()}


def points():
    return torch.randn(10, 4, generator=torch.Generator().manual_seed(1))


def weights(model):
    return nn.utils.parameters_to_vector(model.parameters()).tolist()


def trainer(folder, mark, every_s=None, **settings):
    from transformers import Trainer, TrainingArguments

    model, data = Net(mark), [{"x": each, "labels": 0} for each in points()]
    usual = {"num_train_epochs": 2, "eval_strategy": "epoch", "save_strategy": "epoch"}
    arguments = TrainingArguments(
        str(folder),
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        learning_rate=0.01,
        use_cpu=True,
        disable_tqdm=True,
        **usual | settings,
    )
    it = Trainer(model, arguments, train_dataset=data, eval_dataset=data[:2])
    client.resume(it, every_s=every_s)
    steps = it.train().global_step
    mark("test")
    return steps, weights(model), it.state.best_model_checkpoint


class KeepsItsPlace:
    """A loader that Lightning can resume."""

    place = 0

    def __len__(self):
        return 5

    def __iter__(self):
        self.place %= 5
        while self.place < 5:
            self.place += 1
            yield points().split(2)[self.place - 1]

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


def lightning(folder, mark, every_s=None, package="lightning.pytorch", patience=9, **settings):
    library = import_module(package)

    class Module(library.LightningModule):
        def __init__(self):
            super().__init__()
            # Lightning saves no generator's state, so there is no dropout.
            self.net = Net(mark)
            self.net.layers[1].p = 0
            self.register_buffer("batches_ended", torch.tensor(0))

        def training_step(self, batch):
            return self.net(batch)["loss"]

        def on_train_batch_end(self, *_):
            self.batches_ended += 1

        def validation_step(self, batch):
            self.log("loss", self.net(batch)["loss"])

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 0.01)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    model = Module()
    it = library.Trainer(
        default_root_dir=folder,
        accelerator="cpu",
        accumulate_grad_batches=2,
        num_sanity_val_steps=0,
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
        callbacks=library.callbacks.EarlyStopping("loss", min_delta=9, patience=patience),
        **{"max_epochs": 2} | settings,
    )
    client.resume(it, every_s=every_s)
    it.fit(model, KeepsItsPlace(), [points()])
    mark("test")
    return it.global_step, weights(model), int(model.batches_ended), it.callback_metrics["loss"]


def accelerate(folder, mark, every_s=None, by_hand=False):
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState, GradientState

    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=1 if by_hand else 2)
    model = Net(mark)
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.Adam(model.parameters()), DataLoader(points(), 2, shuffle=True)
    )
    for _, batches in client.epochs(accelerator, loader, 2, folder, every_s=every_s):
        for index, batch in enumerate(batches):
            with accelerator.accumulate(model):
                accelerator.backward(model(batch)["loss"])
                if not by_hand or index % 2 or accelerator.gradient_state.end_of_dataloader:
                    optimizer.step()
                    optimizer.zero_grad()
        mark("evaluation")
    mark("test")
    return weights(model)
