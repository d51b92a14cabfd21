"""Completion time, makespan and cost of one made-up batch of jobs under each objective."""

from collections.abc import Callable
from dataclasses import replace
from random import Random
from statistics import fmean

from benchmarks.harness import table
from shunter.formats.clusters.reader import read_cluster
from shunter.model.settings import Objective, Settings
from shunter.model.trace import Trace, TraceRow
from shunter.report.metrics import Summary, summarise
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Estimates, Scenario

PRICES = {"a100": 3.0, "t4": 0.6}
SEEDS = range(3)
MEASURES: dict[Objective, Callable[[Summary], float]] = {
    Objective.COMPLETION: lambda summary: summary.mean_jct_s,
    Objective.MAKESPAN: lambda summary: summary.makespan_s,
    Objective.COST: lambda summary: summary.cost or 0.0,
}


def outcome(
    objective: Objective, preemptible: bool, estimates: Estimates, seed: int, jobs: int = 80
) -> Summary:
    chance, rows = Random(seed), []
    for n in range(jobs):
        run_s = 3600 * chance.lognormvariate(0, 1)
        times_s = {"a100": run_s, "t4": run_s * chance.uniform(1.5, 8)}
        rows.append(TraceRow(str(n), 0.0, 1, durations_s=times_s, preemptible=preemptible))
    cluster = replace(read_cluster("a100=1x8,t4=1x8"), prices=PRICES)
    scenario = Scenario(Settings(objective=objective), estimates=estimates, seed=seed)
    trace = Trace("made up", "native", rows, [])
    return summarise(Simulation(trace, cluster, "shunter", scenario).run())


def row(objective: Objective, preemptible: bool) -> list[object]:
    summaries = [outcome(objective, preemptible, Estimates.LEARNED, seed) for seed in SEEDS]
    means = (fmean(map(measure, summaries)) for measure in MEASURES.values())
    return ["all" if preemptible else "none", f"`{objective}`", *means]


def report() -> str:
    rows = [row(objective, preemptible) for preemptible in (False, True) for objective in Objective]
    return table(["Preemptible", "Objective", "Mean JCT s", "Makespan s", "Cost"], rows)
