"""Every routing over load, on 512 and 2,048 GPUs."""

import resource
import time
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import product
from random import Random
from statistics import fmean, pstdev
from typing import NamedTuple

from benchmarks.harness import PHILLY, in_parallel, leaf_spine, table
from shunter.formats.traces.reader import read_trace
from shunter.model.fabric import Routing
from shunter.model.settings import Settings
from shunter.model.trace import Trace, TraceRow
from shunter.report.metrics import Summary, percentile, summarise
from shunter.sim.generate import PRESETS, generate
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario

SIZES, LOADS, SEEDS, DETAIL_LOAD = (512, 2048), (0.6, 0.8, 0.9), range(5), 0.8


class Network(NamedTuple):
    routing: Routing
    spines: int = 32
    """Each leaf has 32 uplinks, so with 8 spines there are 4 links to each."""
    is_optical: bool = False

    def __str__(self) -> str:
        return (
            f"`{self.routing}`" + ", optical" * self.is_optical + ", 8 spines" * (self.spines == 8)
        )


IDEAL = Network(Routing.IDEAL)
NETWORKS = [
    IDEAL,
    *map(Network, (Routing.ECMP, Routing.BALANCED, Routing.SOURCE, Routing.VCLOS, Routing.AUTO)),
    *(Network(Routing.OCS_VCLOS, spines) for spines in (32, 8)),
    *(Network(Routing.AUTO, spines, True) for spines in (32, 8)),
]


class Result(NamedTuple):
    summary: Summary
    tenant_p99s: list[float]
    tenant_spreads: list[float]
    cpu_s: float
    peak_mib: float


@cache
def philly_durations_s() -> list[float]:
    return [min(max(row.duration_s, 1000), 100_000) for row in read_trace(PHILLY).rows]


def measure(case: tuple[int, float, int, Network]) -> Result:
    gpus, load, seed, (routing, spines, is_optical) = case

    def draw(chance: Random, user: int) -> TraceRow:
        row = PRESETS["vclos"].draw(chance, user)
        return row._replace(duration_s=chance.choice(philly_durations_s()))

    preset = replace(PRESETS["vclos"], nodes={"gpu": (gpus // 4, 4)}, draw=draw)
    trace = Trace(
        "generated", "native", generate(preset, preset.jobs, preset.users, load, seed), []
    )
    scenario = Scenario(Settings(routing=routing, interleave=routing is Routing.AUTO), seed=seed)
    cluster = leaf_spine(
        gpus // 4, 4, gpus // 32, spines, parallel=32 // spines, is_optical=is_optical
    )
    began_s = time.process_time()
    replay = Simulation(trace, cluster, "fifo", scenario).run()
    cpu_s, by_tenant = time.process_time() - began_s, defaultdict(list)
    for outcome in replay.jobs:
        if len(outcome.job.configs[0].parts) > 1:
            by_tenant[outcome.job.user].append(outcome.on_devices_s / outcome.alone_s)
    p99s = [percentile(slowdowns, 0.99) for slowdowns in by_tenant.values()]
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Result(summarise(replay), p99s, list(map(pstdev, by_tenant.values())), cpu_s, peak_mib)


def report() -> str:
    results = in_parallel(measure, list(product(SIZES, LOADS, SEEDS, NETWORKS)))

    def runs(gpus: int, load: float, routing: Network) -> list[Result]:
        return [results[gpus, load, seed, routing] for seed in SEEDS]

    def jct(gpus: int, load: float, routing: Network) -> str:
        own_s, ideal_s = (
            fmean(run.summary.mean_jct_s for run in runs(gpus, load, each))
            for each in (routing, IDEAL)
        )
        return f"{own_s:,.0f}" + f" ({own_s / ideal_s - 1:+.1%})" * (routing != IDEAL)

    def details(gpus: int, routing: Network) -> list[object]:
        seeds = runs(gpus, DETAIL_LOAD, routing)
        networks = [(run.summary.network, run.summary.makespan_s) for run in seeds]
        p99s = [p99 for run in seeds for p99 in run.tenant_p99s]
        return [
            gpus,
            str(routing),
            fmean(run.summary.mean_run_s for run in seeds),
            fmean(run.summary.mean_wait_s for run in seeds),
            f"{min(p99s):.2f} to {max(p99s):.2f}",
            f"{fmean(spread for run in seeds for spread in run.tenant_spreads):.3f}",
            f"{fmean(n.shape_fragmentation_s / span_s for n, span_s in networks):.1%}",
            f"{fmean(n.link_fragmentation_s / span_s for n, span_s in networks):.1%}",
            max(run.cpu_s for run in seeds),
        ]

    points = list(product(SIZES, LOADS))
    curve = table(
        ["Routing", *(f"{gpus:,} GPUs, load {load}" for gpus, load in points)],
        ([str(routing), *(jct(*point, routing) for point in points)] for routing in NETWORKS),
    )
    header = "GPUs|Routing|Run s|Wait s|Tenants' p99 slowdown|Its deviation|Shape|Links|CPU s"
    detail = table(header.split("|"), (details(*each) for each in product(SIZES, NETWORKS)))
    peak_mib = max(result.peak_mib for result in results.values())
    return (
        f"{curve}\n\nAt load {DETAIL_LOAD}:\n\n{detail}\n\nNo process passed {peak_mib:,.0f} MiB."
    )
