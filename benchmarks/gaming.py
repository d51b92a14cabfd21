"""What a user gains by flooding the queue, splitting jobs or overstating needs."""

from benchmarks.contests import ARENAS, HOUR_S, TRICKS, contest
from benchmarks.harness import table

POLICIES = ("shunter", "fairshare")


def cells(arena: str, trick: str, policy: str) -> list[str]:
    fates = contest(ARENAS[arena], trick, policy, seed=0, tasks=30).values()
    return [f"{fate.mean_jct_s / HOUR_S:.1f} h, {fate.share:.0%}" for fate in fates]


def report() -> str:
    header = [f"`{policy}`: {user}" for policy in POLICIES for user in ("honest", "gamer")]
    rows = [
        [arena, trick, *(cell for policy in POLICIES for cell in cells(arena, trick, policy))]
        for arena in ARENAS
        for trick in TRICKS
    ]
    return table(["Cluster", "Trick", *header], rows)
