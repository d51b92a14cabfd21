"""How long a few large gangs wait among many small jobs, on a small cluster."""

from statistics import fmean

from benchmarks.contests import ARENAS, HOUR_S, Arena, gangs_among_small_jobs, worst_gang
from benchmarks.harness import table
from shunter.report.metrics import summarise

POLICIES = ("shunter", "fairshare", "allox", "tiresias")
SEEDS = range(2)
DAYS = 10


def cell(arena: Arena, owners: int, policy: str) -> str:
    traces = (gangs_among_small_jobs(arena, owners, seed, DAYS) for seed in SEEDS)
    replays = [arena.replay(rows, policy) for rows in traces]
    gang_s = max(worst_gang(replay)[0] for replay in replays)
    mean_s = fmean(summarise(replay).mean_wait_s for replay in replays)
    return f"{gang_s / HOUR_S:.0f} / {mean_s / HOUR_S:.1f}"


def report() -> str:
    rows = [
        [name, owners, *(cell(arena, owners, policy) for policy in POLICIES)]
        for name, arena in ARENAS.items()
        for owners in (1, 6)
    ]
    return table(["Cluster", "Owners", *(f"`{policy}`" for policy in POLICIES)], rows)
