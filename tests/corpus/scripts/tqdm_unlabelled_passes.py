from tqdm import tqdm
from work import work

for _ in range(6):
    for _ in tqdm(range(30)):
        work(0.15)
    for _ in tqdm(range(6)):
        work(0.05, is_training=False)
