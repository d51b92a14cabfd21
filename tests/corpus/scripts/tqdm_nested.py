from tqdm import tqdm, trange
from work import work

for _ in trange(30, desc="Epoch"):
    for _ in tqdm(range(6), desc="Iteration", leave=False):
        work(0.15)
