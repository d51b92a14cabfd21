from work import work

for step in range(1, 201):
    work(0.15)
    if step % 5 == 0:
        print(f"step {step}/200 | loss {1 / step:.4f} | lr 3.0e-04")
    for check in range(1, 4) if step % 50 == 0 else ():
        print(f"eval step {check}/3")
