from tqdm import tqdm
from work import work

with tqdm(total=50_000_000, unit="B", unit_scale=True, desc="model.safetensors") as download:
    for _ in range(10):
        work(0.03, is_training=False)
        download.update(5_000_000)
for _ in tqdm(range(10), desc="Tokenizing"):
    work(0.03, is_training=False)
for step in (bar := tqdm(range(200))):
    work(0.15)
    bar.set_description(f"loss {1 / (step + 1):.3f}")
    if step % 50 == 49:
        for _ in tqdm(range(5), leave=False):
            work(0.05, is_training=False)
