from rich.progress import track
from work import work

for _ in track(range(10), "Loading data"):
    work(0.03, is_training=False)
for _ in track(range(200), "Training"):
    work(0.15)
