"""The default policy beside a model of Gavel's max-min fairness, on cases drawn at random."""

import random
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.harness import DATA, in_parallel, table
from benchmarks.max_min import completion_times_s
from benchmarks.peers import PEERS
from benchmarks.workloads import GAVEL, GAVEL_SMALL
from shunter.formats.clusters import read_cluster
from shunter.model.job import Config, Way
from shunter.model.metrics import SHORTEST_FOR_SLOWDOWN_S
from shunter.model.trace import TraceRow
from shunter.report.metrics import summarise
from shunter.sim.replay import Simulation
from shunter.sim.truth import Truth
from shunter.study.inputs import read_inputs
from shunter.study.options import Options

KINDS = ("v100", "p100", "k80")
JOBS = 300


class Case(NamedTuple):
    trace: str
    gpus_a_kind: int
    start: float = 0.0
    """How far through the trace its jobs begin."""


def draw(seed: int) -> Case:
    chance, traces = random.Random(seed), sorted((DATA / "gavel/msr").iterdir())
    return Case(chance.choice(traces).name, chance.choice((8, 8, 12, 16, 24)), chance.random())


def measure(case: Case) -> list[str]:
    options = Options(profiles=[DATA / "gavel/simulation_throughputs.json.gz"], packing=False)
    inputs = read_inputs(DATA / "gavel/msr" / case.trace, options)

    def runs_s(row: TraceRow) -> list[float]:
        ways = (Way(Config(kind, (row.devices,)), row.batch_size) for kind in KINDS)
        paces = map(Truth(row, inputs.speeds, {}).pace, ways)
        return [pace.times_s[-1] if pace else np.inf for pace in paces]

    usable = [row for row in inputs.trace.rows if min(runs_s(row)) < np.inf]
    first = int(case.start * max(len(usable) - JOBS, 0))
    rows = usable[first : first + JOBS]
    cluster = read_cluster(",".join(f"{kind}=1x{case.gpus_a_kind}" for kind in KINDS))
    trace = replace(inputs.trace, rows=rows)
    own = summarise(Simulation(trace, cluster, "shunter", inputs.scenario(options)).run())
    run_s = np.array([runs_s(row) for row in rows])
    submit_s, gpus = np.array([(row.submit_s, row.devices) for row in rows], float).T
    jcts_s = completion_times_s(submit_s, gpus, run_s, np.full(3, float(case.gpus_a_kind)))
    slowdowns = jcts_s / np.maximum(run_s.min(axis=1), SHORTEST_FOR_SLOWDOWN_S)
    return [
        f"`{case.trace.partition('.')[0]}` from job {first + 1:,}",
        str(case.gpus_a_kind),
        f"{jcts_s.mean():,.0f} ({slowdowns.max():.1f})",
        f"{own.mean_jct_s:,.0f} ({own.worst_slowdown:.1f})",
    ]


def report() -> str:
    known = {
        Case(each.trace.name, int(each.cluster.rpartition("x")[2])): PEERS[name, False]
        for name, each in (GAVEL | GAVEL_SMALL).items()
    }
    results = in_parallel(measure, [*known, *map(draw, range(16))])
    rows = ([*row[:2], known.get(case, ""), *row[2:]] for case, row in results.items())
    return table(["Trace", "GPUs a kind", "Gavel's simulator", "The model", "`shunter`"], rows)
