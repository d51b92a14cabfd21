"""A workload on a real Slurm beside its replay, and a purchase beside its prediction.

It needs what `slurm` needs, and takes 45 minutes, in which it mostly waits.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from math import ceil
from pathlib import Path
from random import Random
from shutil import copytree
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.harness import table
from shunter import whatif
from shunter.formats.traces.reader import read_trace
from shunter.sim.generate import log_uniform
from tests.engines.slurm.config import GPUS_A_NODE, KINDS, RACK_OF
from tests.engines.slurm.partitioned import ACCOUNT_OF, partitioned_site

SEEDS = (4, 5, 6)
ARRIVALS_S, LOAD = 900, 1.1
PARTITIONS = {"a100": 45, "v100": 25, "any": 30}
SIZES = {1: 50, 2: 30, 4: 17, 8: 3}


class Work(NamedTuple):
    submit_s: float
    user: str
    seconds: int
    partition: str
    qos: str
    nodes: int
    gpus_a_node: int
    limit_minutes: int

    @property
    def cpus_a_node(self) -> int:
        return 2 * self.gpus_a_node

    @property
    def flags(self) -> list[str]:
        return [
            f"--partition={self.partition}",
            f"--qos={self.qos}",
            f"--nodes={self.nodes}",
            f"--gres=gpu:{self.gpus_a_node}",
            f"--cpus-per-task={self.cpus_a_node}",
            f"--time={self.limit_minutes}",
        ]


def workload(seed: int) -> list[Work]:
    """Poisson arrivals. A third of the jobs take a QOS that has a higher priority and a cap."""
    chance, jobs, submit_s = Random(seed), [], 0.0
    mean_work_s = 65 * sum(size * weight for size, weight in SIZES.items()) / sum(SIZES.values())
    while (
        submit_s := submit_s + chance.expovariate(LOAD * GPUS_A_NODE * len(RACK_OF) / mean_work_s)
    ) < ARRIVALS_S:
        [gpus] = chance.choices([*SIZES], [*SIZES.values()])
        [partition] = chance.choices([*PARTITIONS], [*PARTITIONS.values()])
        seconds, each = round(log_uniform(chance, 20, 150)), min(gpus, GPUS_A_NODE)
        qos = "capped" if chance.random() < 1 / 3 and gpus == each else "normal"
        minutes = ceil(seconds * chance.uniform(1.2, 3) / 60)
        user = chance.choice([*ACCOUNT_OF])
        jobs.append(Work(submit_s, user, seconds, partition, qos, gpus // each, each, minutes))
    return jobs


def run_and_import(seed: int, bought: str | None, out: Path) -> Path:
    with partitioned_site(bought) as site:
        began_s = time.monotonic()
        for job in workload(seed):
            time.sleep(max(began_s + job.submit_s - time.monotonic(), 0))
            site.sbatch(f"sleep {job.seconds}", *job.flags, user=job.user)
        while site.queue():
            time.sleep(5)
        # The database hears of an end a little later.
        time.sleep(10)
        site.shunter("import", "slurm", "--since=2h", "--out=site", user="bin")
        return copytree(site.folder / "site", out)


def mean_jct_s(folder: Path) -> float:
    rows = read_trace(folder / "jobs.sacct").rows
    return fmean(row.recorded_wait_s + row.duration_s for row in rows)


def measure(seed: int, folder: Path) -> tuple[whatif.Table, list[object]]:
    today = run_and_import(seed, None, folder / f"today-{seed}")
    offers = [whatif.Offer(kind, GPUS_A_NODE, 1) for kind in KINDS]
    plan = whatif.plan(today / "jobs.sacct", today / "cluster.yaml", offers, budget=1, workers=1)
    if 1 not in plan.nodes:
        return plan.check, [seed, "nothing", *[""] * 4]
    kind, jcts_s = KINDS[plan.nodes.index(1)], plan.purchases["mean_jct_s"]
    predicted_s = jcts_s[plan.purchases["nodes"].index(plan.nodes)] - jcts_s[0]
    real_s = mean_jct_s(run_and_import(seed, kind, folder / f"bought-{seed}")) - mean_jct_s(today)
    return plan.check, [
        seed,
        kind,
        mean_jct_s(today),
        real_s,
        predicted_s,
        f"{predicted_s / real_s - 1:+.0%}",
    ]


def waits_table(checks: dict[int, whatif.Table]) -> str:
    rows, sums = [], {}
    for seed, check in checks.items():
        keys = "partition", "jobs", "recorded_mean_wait_s", "replayed_mean_wait_s"
        for partition, jobs, *waits_s in zip(*map(check.get, keys), strict=True):
            rows.append([seed, partition or "all", jobs, *waits_s])
            before = sums.get(partition or "all", [0, 0, 0])
            added = jobs, *(jobs * each for each in waits_s)
            sums[partition or "all"] = [old + new for old, new in zip(before, added, strict=True)]
    rows += [
        ["all", name, jobs, *(it / jobs for it in rest)] for name, (jobs, *rest) in sums.items()
    ]
    header = "Seed", "Partition", "Jobs", "Mean wait, live, s", "Replayed, s", "Error"
    return table(header, [[*row, f"{row[4] / row[3] - 1:+.1%}"] for row in rows])


def report(keep: Path | None = None) -> str:
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(len(SEEDS)) as pool:
        folders = [keep or Path(scratch)] * len(SEEDS)
        checks, purchases = zip(*pool.map(measure, SEEDS, folders), strict=True)
    header = "Seed", "Bought", "Mean JCT before, s", "Change, live, s", "Predicted, s", "Error"
    return f"{waits_table(dict(zip(SEEDS, checks, strict=True)))}\n\n{table(header, purchases)}"


if __name__ == "__main__":
    print(report(Path(sys.argv[1])))
