"""Jobs that send much, on CASSINI's oversubscribed testbed: what each scheduler loses to links."""

from itertools import product
from random import Random
from statistics import fmean
from typing import Any

from benchmarks.harness import in_parallel, leaf_spine, table
from shunter.model.fabric import Routing
from shunter.model.settings import Settings
from shunter.model.trace import Trace, TraceRow
from shunter.model.traffic import Phase, Traffic
from shunter.report.metrics import Summary, summarise
from shunter.sim.generate import Preset, generate
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario, WhichJobs

SERVERS, LEAVES, GBPS, JOBS, USERS, LOAD, SEEDS = 24, 12, 50, 150, 5, 0.85, range(100, 120)
SIZES = (1, 2, 3, 3, 3, 4, 5, 5, 7)
PROFILES = ((255, 114), (255, 114), (200, 80), (300, 135), (400, 150))
"""An iteration and its Up phase in ms. The first is the paper's VGG16."""
SCHEDULERS = {
    "`fairshare --routing ideal`": ("fairshare", Routing.IDEAL),
    "`fairshare --routing ecmp`": ("fairshare", Routing.ECMP),
    "`shunter --routing ecmp --no-interleave`": ("shunter", Routing.ECMP),
    "`shunter`": ("shunter", Routing.AUTO),
    "`shunter --routing ideal`": ("shunter", Routing.IDEAL),
}
SCRIPTS: dict[str, dict[str, Any]] = {
    "Unchanged": {"silent": True},
    "With hooks": {},
    "They also resume": {"preemptible": WhichJobs.ALL},
}


def heavy_traffic(chance: Random) -> Traffic:
    iteration_ms, up_ms = chance.choice(PROFILES)
    return Traffic(iteration_ms, (Phase(iteration_ms - up_ms, up_ms),))


def drawn(seed: int) -> Trace:
    def draw(chance: Random, user: int) -> TraceRow:
        row = TraceRow("", 0.0, chance.choice(SIZES), chance.uniform(600, 3600), user=str(user))
        return row._replace(traffic=heavy_traffic(chance))

    preset = Preset({"gpu": (SERVERS, 1)}, JOBS, USERS, draw)
    return Trace("generated", "native", generate(preset, JOBS, USERS, LOAD, seed), [])


def measure(case: tuple[str, str, int]) -> Summary:
    name, scripts, seed = case
    policy, routing = SCHEDULERS[name]
    settings = Settings(routing=routing, interleave=None if routing is Routing.AUTO else False)
    scenario = Scenario(settings, seed=seed, **SCRIPTS[scripts])
    cluster = leaf_spine(SERVERS, 1, LEAVES, 1, GBPS)
    return summarise(Simulation(drawn(seed), cluster, policy, scenario).run())


def report() -> str:
    results = in_parallel(measure, list(product(SCHEDULERS, SCRIPTS, SEEDS)))
    ideal, plain, *_ = SCHEDULERS

    def row(scripts: str, name: str) -> list[object]:
        own, base, best = ([results[it, scripts, s] for s in SEEDS] for it in (name, plain, ideal))
        times_ms = [[run.network.mean_iteration_ms for run in runs] for runs in (own, base, best)]
        removed = [(b - o) / (b - i) for o, b, i in zip(*times_ms, strict=True)]
        own_ms, base_ms, best_ms = map(fmean, times_ms)
        pooled = (base_ms - own_ms) / (base_ms - best_ms)
        ratios = [o.mean_jct_s / b.mean_jct_s for o, b in zip(own, base, strict=True)]
        return [
            scripts,
            name,
            own_ms,
            f"{pooled:.0%} ({min(removed):.0%} to {max(removed):.0%})",
            fmean(run.mean_jct_s for run in own),
            f"{fmean(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        ]

    header = "Scripts|Scheduler|Iteration, ms|Slowdown removed|Mean JCT, s|Over `fairshare`'s"
    return table(header.split("|"), (row(*each) for each in product(SCRIPTS, SCHEDULERS)))
