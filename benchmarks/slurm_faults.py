"""A steering service is killed for good at random moments. It needs what `slurm` needs."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.harness import table
from tests.engines.slurm.abandonment import Outcome, abandon, abandon_submitted, quick_slurm
from tests.engines.slurm.site import Site

KILLS, SITES = 100, 4

Trial = Callable[[Site, int], Outcome]


def on_one_site(trial: Trial, seeds: range) -> list[Outcome]:
    outcomes = []
    with quick_slurm() as daemons:
        for seed in seeds:
            with Site(daemons) as site:
                outcomes.append(trial(site, seed))
                print(seed, outcomes[-1], flush=True)
    return outcomes


def measure(trial: Trial) -> dict[str, float]:
    with ProcessPoolExecutor(SITES) as pool:
        parts = pool.map(
            partial(on_one_site, trial), [range(at, KILLS, SITES) for at in range(SITES)]
        )
        outcomes = [each for part in parts for each in part]
    return {
        "Kills": len(outcomes),
        "Amid a placement": sum("placed" in each.notes for each in outcomes),
        "Amid a signal": sum("signalled" in each.notes for each in outcomes),
        "Jobs": sum(each.jobs for each in outcomes),
        "Lost, run twice or left placed": sum(len(each.wrong) for each in outcomes),
        "Longest time to the last end, s": max(each.settled_s for each in outcomes),
    }


def report() -> str:
    rows = {"`sbatch`": measure(abandon), "`shunter submit`": measure(abandon_submitted)}
    names = ["Submitted by", *rows["`sbatch`"]]
    return table(names, [[how, *figures.values()] for how, figures in rows.items()])
