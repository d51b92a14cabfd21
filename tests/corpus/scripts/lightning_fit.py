import sys

import lightning
import torch
from lightning.pytorch.callbacks import TQDMProgressBar
from work import work


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1000, 1000)

    def training_step(self, batch):
        work(0.15)
        self.log("loss", loss := self.layer(batch).square().mean(), prog_bar=True)
        return loss

    def validation_step(self, batch):
        work(0.05, is_training=False)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def loader(rows):
    return torch.utils.data.DataLoader(torch.randn(rows, 1000), 4)


bars = [TQDMProgressBar()] if "--tqdm" in sys.argv else []
lightning.Trainer(max_epochs=5, callbacks=bars).fit(Model(), loader(160), loader(24))
