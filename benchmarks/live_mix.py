"""One mixed workload through a real service and through the simulator, under two policies.

Each job is a process that sleeps for its time on the kind it was given, so its length does not
depend on how busy the machine is. That also lets both services run at once.
`python -m benchmarks.live_mix SEED` draws another workload.
"""

import csv
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from benchmarks.harness import simulate, table
from tests.api.served import serving

KINDS = ("a100", "t4")
CLUSTER = "a100=3x4,t4=3x4"
POLICIES = ("fifo", "shunter")
JOBS = 180
ARRIVALS_S = 90.0
SLEEP = ("awk", 'BEGIN { exit system("sleep " ARGV[1] * ARGV[2]) }')
"""For its first argument times its second. An interpreter's start would outlast a sample."""


class MixedJob(NamedTuple):
    submit_s: float
    devices: int
    durations_s: dict[str, float]
    """On the kinds that can run it. No policy is told."""


def draw(seed: int) -> list[MixedJob]:
    rng, jobs = random.Random(seed), []
    for submit_s in sorted([0.0] + [rng.uniform(0, ARRIVALS_S) for _ in range(JOBS - 1)]):
        fast_s = min(max(rng.lognormvariate(1.5, 0.9), 1.0), 20.0)
        durations_s = {"a100": fast_s, "t4": fast_s * rng.uniform(1.1, 3.5)}
        if rng.random() < 0.15:
            del durations_s["t4"]
        jobs.append(MixedJob(submit_s, rng.choices((1, 2, 4), (6, 3, 1))[0], durations_s))
    return jobs


def live(jobs: list[MixedJob], policy: str) -> tuple[dict[str, float], list[MixedJob]]:
    """The figures, and the jobs with the times at which they really arrived."""
    with serving(cluster=CLUSTER, policy=policy, restart_cost="0s") as served:
        began_s, ids = time.monotonic(), []
        for job in jobs:
            kinds = {
                kind: {"command": [*SLEEP, str(s), "1"], "sample": [*SLEEP, str(s), "{fraction}"]}
                for kind, s in job.durations_s.items()
            }
            time.sleep(max(began_s + job.submit_s - time.monotonic(), 0))
            ids.append(served.client.submit(["false"], kinds=kinds, devices=job.devices)["id"])
        ends = [served.client.wait(each) for each in ids]
    if failed := [end["error"] for end in ends if end["exit_code"]]:
        sys.exit(f"a job failed under {policy}: {failed[0]}")
    origin_s, pairs = ends[0]["submit_s"], zip(jobs, ends, strict=True)
    figures = {
        "mean_jct_s": mean(end["end_s"] - end["submit_s"] for end in ends),
        "makespan_s": max(end["end_s"] for end in ends) - origin_s,
    }
    return figures, [job._replace(submit_s=end["submit_s"] - origin_s) for job, end in pairs]


def simulated(jobs: list[MixedJob], policy: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "mix.csv")
        with trace.open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["id", "submit", "gpus", *(f"duration@{kind}" for kind in KINDS)])
            for number, job in enumerate(jobs):
                rows.writerow([number, job.submit_s, job.devices, *map(job.durations_s.get, KINDS)])
        return simulate(trace, CLUSTER, policy, "--restart-cost", "0s").figures


def report(seed: int = 0) -> str:
    jobs, rows = draw(seed), []
    with ThreadPoolExecutor() as pool:
        measured = list(pool.map(live, [jobs] * len(POLICIES), POLICIES))
    for policy, (real, arrived) in zip(POLICIES, measured, strict=True):
        model = simulated(arrived, policy)
        gap = real["mean_jct_s"] / model["mean_jct_s"] - 1
        jcts = real["mean_jct_s"], model["mean_jct_s"], f"{gap:+.1%}"
        rows.append([f"`{policy}`", *jcts, real["makespan_s"], model["makespan_s"]])
    header = ["Mean JCT live, s", "Simulated, s", "Gap", "Makespan live, s", "Simulated, s"]
    return table(["Policy", *header], rows)


if __name__ == "__main__":
    print(report(*map(int, sys.argv[1:])))
