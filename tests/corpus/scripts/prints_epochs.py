from work import work

for epoch in range(1, 41):
    for _ in range(5):
        work(0.15)
    print(f"epoch {epoch}/40, loss: {1 / epoch:.4f}")
