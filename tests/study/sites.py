"""Accounting logs of made-up sites, whose waits come from a plain queue that is written here."""

from random import Random

HEADER = (
    "JobID|User|Account|Partition|Submit|Start|End|TimelimitRaw|State|NodeList|ReqTRES|AllocTRES"
)
CLUSTER = """
nodes:
  - {names: "h[1-2]", kind: h100, devices: 4}
  - {names: "l[1-2]", kind: l40s, devices: 4}
"""
START_S = 1_790_000_000


def sacct_log(path, jobs=240, gpus=8, cap=None, down_s=0, typed=False):
    """Jobs of one GPU, of which those in `h100` queue. Its second node may never have run one."""
    chance, lines, now_s = Random(3), [HEADER], START_S
    free_s = {"h100": [0] * gpus, "l40s": [0] * 8}
    own_free_s = {user: [0] * (cap or 99) for user in ("ann", "bo")}
    for number in range(1, jobs + 1):
        now_s += chance.randint(1, 640 if cap or down_s else 560)
        kind, user = chance.choices(["h100", "l40s"], [4, 1])[0], chance.choice(["ann", "bo"])
        slots, own = free_s[kind], own_free_s[user] if kind == "h100" else [0]
        at, mine = slots.index(min(slots)), own.index(min(own))
        start_s = max(now_s, own[mine] if cap else slots[at], START_S + down_s * (kind == "h100"))
        slots[at] = own[mine] = end_s = start_s + chance.randint(
            600, 3000 if cap or down_s else 5400
        )
        asked, got = f"gres/gpu{f':{kind}' * typed}=1", f"gres/gpu=1,gres/gpu:{kind}=1"
        cells = number, user, "lab", kind, now_s, start_s, end_s, 120, "COMPLETED"
        lines.append("|".join(map(str, (*cells, f"{kind[0]}{1 + at // 4}", asked, got))))
    path.write_text("\n".join(lines) + "\n")
    return path
