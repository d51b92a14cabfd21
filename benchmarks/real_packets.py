"""Iteration times on real packets, beside a replay of the same jobs. It needs root."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.harness import simulate, table
from tests.engines.leaf_spine import KINDS, LeafSpine, leaf_spine, ring_job

MBIT = 100
ITERATION_MS = 200
WARM_UP = 20
"""Even on a link of its own, TCP takes some 15 iterations to settle. The model has no such time."""
PAYLOAD_SHARE = 1448 / 1514
"""Of a full Ethernet frame that carries TCP with timestamps."""
HASH_SEEDS = 12


class Case(NamedTuple):
    name: str
    spines: int
    routing: str
    interleave: bool
    runs: int
    up_ms: int = 80
    iterations: int = 50

    @property
    def options(self) -> list[str]:
        return ["--routing", self.routing, "--interleave" if self.interleave else "--no-interleave"]


CASES = (
    Case("ECMP", 2, "ecmp", False, runs=4),
    Case("Isolated (`vclos`)", 2, "vclos", False, runs=5, iterations=300),
    Case("Sharing freely", 1, "ecmp", False, runs=2),
    Case("Shifted (`--interleave`)", 1, "ecmp", True, runs=5, iterations=300),
    Case("Sharing freely", 1, "ecmp", False, runs=1, up_ms=160),
)


def measure(case: Case, fabric: LeafSpine, folder: Path) -> list[list[float]]:
    """When each job began each iteration, in one run."""
    jobs = [
        ring_job(
            kind,
            iterations=case.iterations,
            compute_ms=ITERATION_MS - case.up_ms,
            bytes=round(case.up_ms * MBIT * 125 * PAYLOAD_SHARE),
            times=folder / kind,
        )
        | {"iteration_ms": ITERATION_MS, "comm_ms": case.up_ms}
        for kind in KINDS
    ]
    command = fabric.run_command(folder, jobs, fabric.route_command) + case.options
    env = os.environ | {"SHUNTER_PROFILES": str(folder / "profiles.db")}
    subprocess.run(command, env=env, check=True, capture_output=True)
    return [json.loads((folder / kind).read_text()) for kind in KINDS]


def times_ms(starts_s: list[list[float]], skipped: int) -> list[float]:
    """Of the iterations in which both jobs are running, and past their first `skipped`."""
    first_s, last_s = max(own[skipped] for own in starts_s), min(own[-1] for own in starts_s)
    spans_s = [span for own in starts_s for span in pairwise(own)]
    return [1000 * (end - start) for start, end in spans_s if first_s <= start and end <= last_s]


def predict(case: Case, fabric: LeafSpine, folder: Path) -> tuple[float, float]:
    """Where a hash picks the paths, the mean over seeds and the highest of their p99s."""
    trace, cluster = folder / "trace.csv", fabric.write_cluster(folder)
    rows = [f"{kind},0,1h,2,{kind},{ITERATION_MS},{case.up_ms}" for kind in KINDS]
    trace.write_text("\n".join(["id,submit,duration,gpus,kind,iteration_ms,comm_ms", *rows]))
    seeds = HASH_SEEDS if case.routing == "ecmp" and case.spines > 1 else 1
    replays = [
        simulate(trace, str(cluster), "shunter", *case.options, "--seed", seed).figures
        for seed in range(seeds)
    ]
    return (
        fmean(replay["mean_iteration_ms"] for replay in replays),
        max(replay["p99_iteration_ms"] for replay in replays),
    )


def row(case: Case) -> list[object]:
    with leaf_spine(case.spines, mbit=MBIT) as fabric, TemporaryDirectory() as folder:
        simulated = predict(case, fabric, Path(folder))
        runs = [measure(case, fabric, Path(folder)) for _ in range(case.runs)]
    settled = [times_ms(run, WARM_UP) for run in runs]
    live = _mean_and_p99(settled)
    return [
        case.name,
        case.spines,
        case.up_ms,
        _pair(live),
        _pair(simulated),
        " / ".join(f"{ours / real - 1:+.0%}" for ours, real in zip(simulated, live, strict=True)),
        ", ".join(f"{mean:.0f}" for mean in sorted(map(fmean, settled))),
        _pair(_mean_and_p99([times_ms(run, 0) for run in runs])),
        _pair(_mean_and_p99([times_ms(run, case.iterations // 2) for run in runs])),
    ]


def _mean_and_p99(runs: list[list[float]]) -> tuple[float, float]:
    pooled = np.concatenate(runs)
    return float(pooled.mean()), float(np.percentile(pooled, 99))


def _pair(figures: tuple[float, float]) -> str:
    return " / ".join(f"{each:.0f}" for each in figures)


def report() -> str:
    header = ["Case", "Spines", "Up", "Live", "Simulated", "Error"]
    header += ["Live mean of each run", "Live, from the start", "Live, second half"]
    # Each has a fabric of its own, and its jobs mostly sleep.
    with ThreadPoolExecutor(2) as pool:
        return table(header, pool.map(row, CASES))
