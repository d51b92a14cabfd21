"""A steering service is killed for good at random moments. It needs what `slurm` needs."""

from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import table
from tests.engines.slurm.abandonment import Outcome, abandon, quick_slurm
from tests.engines.slurm.site import Site

KILLS, SITES = 100, 4


def on_one_site(seeds: range) -> list[Outcome]:
    outcomes = []
    with quick_slurm() as daemons:
        for seed in seeds:
            with Site(daemons) as site:
                outcomes.append(abandon(site, seed))
                print(seed, outcomes[-1], flush=True)
    return outcomes


def report() -> str:
    with ProcessPoolExecutor(SITES) as pool:
        parts = pool.map(on_one_site, [range(at, KILLS, SITES) for at in range(SITES)])
        outcomes = [each for part in parts for each in part]
    figures = {
        "Kills": len(outcomes),
        "Amid a placement": sum("placed" in each.notes for each in outcomes),
        "Amid a signal": sum("signalled" in each.notes for each in outcomes),
        "Jobs": sum(each.jobs for each in outcomes),
        "Lost, run twice or left placed": sum(len(each.wrong) for each in outcomes),
        "Longest time to the last end, s": max(each.settled_s for each in outcomes),
    }
    return table([*figures], [[*figures.values()]])
