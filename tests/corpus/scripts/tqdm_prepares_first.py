from tqdm import tqdm
from work import work

for _ in tqdm(range(40)):
    work(0.05, is_training=False)
for _ in tqdm(range(180)):
    work(0.15)
for _ in tqdm(range(20)):
    work(0.05, is_training=False)
