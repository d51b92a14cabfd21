"""What a user gains by flooding the queue, splitting jobs or overstating needs."""

from statistics import fmean

from benchmarks.contests import ARENAS, HOUR_S, TRICKS, contest
from benchmarks.harness import table

POLICIES = ("shunter", "fairshare")
SEEDS = range(2)


def cells(arena: str, trick: str, policy: str) -> list[str]:
    fates = [contest(ARENAS[arena], trick, policy, seed) for seed in SEEDS]
    return [
        f"{fmean(each[user].mean_jct_s for each in fates) / HOUR_S:.1f} h, "
        f"{fmean(each[user].share for each in fates):.0%}"
        for user in ("honest", "gamer")
    ]


def report() -> str:
    header = [f"`{policy}`: {user}" for policy in POLICIES for user in ("honest", "gamer")]
    rows = [
        [arena, trick, *(cell for policy in POLICIES for cell in cells(arena, trick, policy))]
        for arena in ARENAS
        for trick in TRICKS
    ]
    return table(["Cluster", "Trick", *header], rows)
