from tqdm import tqdm
from work import work

for epoch in range(1, 7):
    for _ in tqdm(range(30), desc=f"Epoch {epoch}/6"):
        work(0.15)
    for _ in tqdm(range(6)):
        work(0.05, is_training=False)
