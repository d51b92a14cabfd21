"""The cost of ten times the jobs, on a cluster that is offered three times what it can do."""

import gc
import time

from benchmarks.harness import in_parallel, table
from shunter.formats.clusters.reader import read_cluster
from shunter.model.trace import Trace
from shunter.policy.registry import POLICIES
from shunter.sim.generate import PRESETS, generate
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario

SIZES = (600, 6000)
PRESET = PRESETS["example"]


def cpu_s(policy: str, jobs: int) -> float:
    trace = Trace("generated", "native", generate(PRESET, jobs, PRESET.users, 3.0, seed=0), [])
    gc.collect()
    began_s = time.process_time()
    Simulation(trace, read_cluster(PRESET.cluster), policy, Scenario()).run()
    return time.process_time() - began_s


def measure(policy: str) -> list[float]:
    cpu_s(policy, 300)  # Imports would flatter the ratio.
    return [cpu_s(policy, jobs) for jobs in SIZES]


def report() -> str:
    header = ["Policy", *(f"{jobs:,} jobs, CPU s" for jobs in SIZES), "Ratio", "Over `backfill`"]
    results = in_parallel(measure, list(POLICIES))
    rows = (
        [
            f"`{policy}`",
            f"{small_s:.2f}",
            large_s,
            large_s / small_s,
            large_s / results["backfill"][1],
        ]
        for policy, (small_s, large_s) in results.items()
    )
    return table(header, rows)
