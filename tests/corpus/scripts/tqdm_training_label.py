import argparse

from tqdm import tqdm
from work import work

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=6)
for epoch in range(parser.parse_args().epochs):
    for _ in tqdm(range(30), desc="Training", leave=False):
        work(0.15)
    for _ in tqdm(range(6), desc="Validating", leave=False):
        work(0.05, is_training=False)
    print(f"Epoch {epoch + 1} train_loss: {1 / (epoch + 1):.3f} val_acc: 0.{epoch + 3}")
