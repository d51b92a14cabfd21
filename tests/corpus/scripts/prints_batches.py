from work import work

for epoch in range(1, 6):
    for step in range(1, 41):
        work(0.15)
        if step % 4 == 0:
            print(f"Epoch [{epoch}/5], Step [{step}/40], Loss: {1 / step:.4f}")
