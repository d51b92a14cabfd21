"""The default policy with each of its rules switched off in turn."""

from collections.abc import Callable
from contextlib import ExitStack
from math import inf
from statistics import geometric_mean
from unittest.mock import patch

from benchmarks import allox_paper, sites
from benchmarks.contests import ARENAS, contest, gangs_among_small_jobs, worst_gang
from benchmarks.harness import in_parallel, table
from benchmarks.queues import ITP, ITP_COLUMNS
from benchmarks.workloads import GAVEL, GAVEL_SMALL, Workload
from shunter.formats.clusters.reader import read_cluster
from shunter.model.trace import Trace
from shunter.policy import tuning
from shunter.report.metrics import jct_s
from shunter.sim.generate import PRESETS, generate
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario

ALL_ON, UNNAMED = "Nothing", "Forecasts by script"
OFF: dict[str, dict[str, float]] = {
    ALL_ON: {},
    UNNAMED: {},
    "Urgency": {"BEARABLE_WAIT": 1e12},
    "The bound on waiting": {"OVERDUE_S": inf},
    "Backfilling that overruns": {"BACKFILL_DOUBT": 0.0},
    "Preempting equals": {"PREEMPTION_MARGIN": 1e12},
    "The margin for preempting": {"PREEMPTION_MARGIN": 1.0},
    "Fairness in preemption": {"OVER_SHARE": 1.0},
    "AlloX's matching": {"JOBS_MATCHED": 0},
    "Waiting for a faster kind": {"ALIKE": inf},
    "Samples": {"UNFAMILIAR_SPREAD": inf, "UNFAMILIAR_SPREAD_IF_MOVABLE": inf},
}
SITES = sites.SEEDS[:30]
Figures = tuple[float, ...]


def _means(cases: list[Figures]) -> Figures:
    return tuple(geometric_mean(column) for column in zip(*cases, strict=True))


def _sites(rule: str) -> Figures:
    return _means([sites.play(seed, "shunter", rule != UNNAMED)[:2] for seed in SITES])


def _itp(rule: str) -> Figures:
    logs = [Workload(*ITP[name], None) for name in ("ITP 01", "ITP 03", "ITP 05")]
    summaries = [log.replay("shunter", columns=ITP_COLUMNS) for log in logs]
    return _means([(each.mean_wait_s, each.max_wait_s) for each in summaries])


def _gavel(rule: str) -> Figures:
    traces = (GAVEL | GAVEL_SMALL).values()
    summaries = [each.replay("shunter", packing=False) for each in traces]
    return _means([(each.mean_jct_s, each.worst_slowdown) for each in summaries])


def _example(rule: str) -> Figures:
    preset, cases = PRESETS["example"], []
    for seed in range(3):
        trace = Trace("generated", "native", generate(preset, 400, preset.users, 0.9, seed), [])
        replay = Simulation(trace, read_cluster(preset.cluster), "shunter", Scenario()).run()
        cases.append((sum(map(jct_s, replay.jobs)), float(replay.preemptions)))
    return _means(cases)


def _allox(rule: str) -> Figures:
    return (allox_paper.measure(("shunter", allox_paper.ALPHAS[0])).mean_jct_s,)


def _gaming(rule: str) -> Figures:
    return (contest(ARENAS["two kinds"], "splits in time", "shunter", 0, 30)["honest"].share,)


def _gangs(rule: str) -> Figures:
    """The arrivals go on for a month, so that their end does not stand in for the bound."""
    arena = ARENAS["no preemption"]
    traces = (gangs_among_small_jobs(arena, 6, seed, days=30) for seed in range(3))
    return _means([worst_gang(arena.replay(rows, "shunter"))[:1] for rows in traces])


WORK: dict[str, Callable[[str], Figures]] = {
    "Sites: JCT / slowdown": _sites,
    "ITP: mean / longest wait": _itp,
    "Gavel: JCT / slowdown": _gavel,
    "Example: JCT / preemptions": _example,
    "AlloX: JCT": _allox,
    "Honest share": _gaming,
    "Gangs' wait": _gangs,
}


def measure(case: tuple[str, str]) -> Figures:
    rule, work = case
    with ExitStack() as stack:
        for name, value in OFF[rule].items():
            stack.enter_context(patch.object(tuning, name, value))
        return WORK[work](rule)


def report() -> str:
    results = in_parallel(measure, [(rule, work) for rule in OFF for work in WORK])

    def cell(rule: str, work: str) -> str:
        pairs = zip(results[rule, work], results[ALL_ON, work], strict=True)
        return " / ".join(f"{off / on:.2f}" for off, on in pairs)

    rows = ([rule, *(cell(rule, work) for work in WORK)] for rule in OFF if rule != ALL_ON)
    return table(["Switched off", *WORK], rows)
