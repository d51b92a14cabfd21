"""Small, ordinary sites: people rerun a few unchanged scripts, in sweeps, and some runs crash."""

from math import ceil, log
from random import Random
from statistics import fmean, geometric_mean
from typing import NamedTuple

from benchmarks.harness import in_parallel, table
from shunter.formats.clusters.reader import read_cluster
from shunter.formats.references.built_in import built_in_references
from shunter.model.trace import Trace, TraceRow
from shunter.report.metrics import jct_s, slowdown
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario

SPEEDS = {"h100": 1.0, "a100": 0.55, "l40s": 0.45, "v100": 0.25, "t4": 0.1}
CLUSTERS = ("a100=1x4", "h100=1x8", "a100=3x8", "h100=1x8,l40s=2x8", "a100=1x4,v100=2x4,t4=2x4")
PLAIN = ("backfill", "fairshare", "tiresias")
SEEDS = range(50)
_JOBS = 300
_SERVER = "server"


class Outcome(NamedTuple):
    mean_jct_s: float
    worst_slowdown: float
    preemptions: int


def _script(chance: Random, user: int, most: int, has_limits: bool, resuming: float) -> TraceRow:
    """A typical run of it, on the fastest kind there is."""
    typical_s = min(chance.lognormvariate(log(3600), 1.4), 3 * 86400)
    return TraceRow(
        "",
        0.0,
        min(chance.choices((1, 2, 4, 8), (13, 3, 3, 1))[0], most),
        typical_s,
        user=f"user-{user}",
        name=f"script-{chance.getrandbits(24)}",
        time_limit_s=86400.0 * ceil(40 * typical_s / 86400) if has_limits else None,
        preemptible=chance.random() < resuming,
    )


def draw(seed: int) -> tuple[list[TraceRow], str]:
    chance, spec = Random(f"site {seed}"), CLUSTERS[seed % len(CLUSTERS)]
    devices = read_cluster(spec).devices
    habits = max(devices.values()), chance.random() < 0.5, chance.choice((0, 0, 0.5, 1))
    users = chance.choice((2, 6, 15))
    scripts = [_script(chance, user, *habits) for user in range(users) for _ in range(2)]
    rows: list[TraceRow] = []
    while len(rows) < _JOBS:
        [script] = chance.choices(scripts, [1 / (2 + place) for place in range(len(scripts))])
        at = (rows[-1].submit_s if rows else 0.0) + chance.expovariate(1)
        for _ in range(chance.randint(5, 20) if chance.random() < 0.1 / script.devices else 1):
            run_s = (script.duration_s or 0) * chance.lognormvariate(0, 0.6)
            run_s = chance.uniform(5, 180) if chance.random() < 0.15 else run_s
            rows.append(script._replace(id=str(len(rows)), submit_s=at, duration_s=run_s))
    speed = sum(SPEEDS[kind] * count for kind, count in devices.items())
    work_s = sum(row.devices * (row.duration_s or 0) for row in rows)
    span_s = work_s / speed / chance.choice((0.5, 0.7, 0.85))
    rows = [row._replace(submit_s=1 + row.submit_s * span_s / at) for row in rows]
    if chance.random() < 0.25:
        rows.insert(0, TraceRow(_SERVER, 0.0, 1, span_s, user="service"))
    return rows, spec


def play(seed: int, policy: str, named: bool = True) -> Outcome:
    """The server, which outlives the others, counts in no figure."""
    rows, spec = draw(seed)
    trace = Trace("made up", "native", rows if named else [r._replace(name="") for r in rows], [])
    scenario = Scenario(kind_speeds=SPEEDS, references=built_in_references)
    replay = Simulation(trace, read_cluster(spec), policy, scenario).run()
    jobs = [each for each in replay.jobs if each.job.id != _SERVER]
    return Outcome(fmean(map(jct_s, jobs)), max(map(slowdown, jobs)), replay.preemptions)


def measure(seed: int) -> tuple[float, float]:
    own, plain = play(seed, "shunter"), [play(seed, policy) for policy in PLAIN]
    return (
        own.mean_jct_s / min(each.mean_jct_s for each in plain),
        own.worst_slowdown / min(each.worst_slowdown for each in plain[:2]),
    )


def report() -> str:
    results = in_parallel(measure, SEEDS)

    def row(label: str, seeds: range) -> list[object]:
        jcts, tails = zip(*(results[seed] for seed in seeds), strict=True)
        figures = geometric_mean(jcts), max(jcts), geometric_mean(tails)
        over = f"{sum(ratio > 1.1 for ratio in jcts)} of {len(jcts)}"
        return [label, f"{figures[0]:.2f}", f"{figures[1]:.2f}", over, f"{figures[2]:.2f}"]

    rows = [row(f"`{spec}`", SEEDS[at :: len(CLUSTERS)]) for at, spec in enumerate(CLUSTERS)]
    header = ["Cluster", "Mean JCT", "At the worst site", "Sites over 1.10", "Worst slowdown"]
    return table(header, [*rows, row("All", SEEDS)])
