"""Every policy on AAIC, with an audit of runs.csv for devices that were given out twice."""

import csv
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import AAIC, in_parallel, simulate, table
from shunter.policy.registry import POLICIES

CASES = [(policy, "declared") for policy in POLICIES] + [("tiresias", "all"), ("srpt", "all")]


def overlaps(runs_csv: Path) -> int:
    runs = defaultdict(list)
    with runs_csv.open() as file:
        for run in csv.DictReader(file):
            for device in run["devices"].split():
                runs[device].append((float(run["start_s"]), float(run["end_s"])))
    return sum(b[0] < a[1] for each in runs.values() for a, b in pairwise(sorted(each)))


def measure(case: tuple[str, str]) -> list[object]:
    policy, preemptible = case
    with TemporaryDirectory() as out:
        run = simulate(AAIC, "gpu=40x8", policy, "--preemptible", preemptible, "--out", out)
        twice = overlaps(Path(out, "runs.csv"))
    label = f"`{policy}`" + " (oracle)" * (run.figures["estimates"] == "oracle")
    keys = ("jobs_finished", "mean_wait_s", "max_wait_s", "mean_jct_s", "preemptions")
    return [label, preemptible, *(run.figures[key] for key in keys), twice]


def report() -> str:
    header = (
        "Policy|Preemptible|Finished|Mean wait s|Longest wait s|Mean JCT s|Preemptions|Overlaps"
    )
    return table(header.split("|"), in_parallel(measure, CASES).values())
