"""What a user gains by flooding the queue, splitting jobs or overstating needs."""

from itertools import product
from statistics import fmean

from benchmarks.contests import ARENAS, HOUR_S, TRICKS, contest
from benchmarks.harness import in_parallel, table

POLICIES = ("shunter", "fairshare")
SEEDS = range(8)


def cells(case: tuple[str, str]) -> list[str]:
    (arena, trick), found = case, []
    for policy in POLICIES:
        contests = [contest(ARENAS[arena], trick, policy, seed, tasks=30) for seed in SEEDS]
        for user in contests[0]:
            jct_s, share = map(fmean, zip(*(fates[user] for fates in contests), strict=True))
            found.append(f"{jct_s / HOUR_S:.1f} h, {share:.0%}")
    return found


def report() -> str:
    header = [f"`{policy}`: {user}" for policy in POLICIES for user in ("honest", "gamer")]
    results = in_parallel(cells, list(product(ARENAS, TRICKS)))
    return table(["Cluster", "Trick", *header], ([*case, *row] for case, row in results.items()))
