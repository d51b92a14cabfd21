"""One seeded workload, as a trace and as batch scripts, with Gavel's speeds and mix of sizes."""

import math
import random
from typing import NamedTuple

from benchmarks.harness import DATA
from shunter.formats.references.profiles import read_profiles
from shunter.sim.generate import log_uniform
from tests.engines.slurm.config import GPUS_A_NODE, RACK_OF

KINDS = ("v100", "p100")
SIZES = {1: 70, 2: 10, 4: 15, 8: 5}
SLOWEST_S = (10, 100)
LOAD = 1.0
"""Work arrives as fast as type-blind placement could finish it."""


class Work(NamedTuple):
    submit_s: float
    gpus: int
    model: str
    batch_size: int
    steps: int
    durations_s: dict[str, float]
    limit_min: int
    """Slurm has no finer unit."""

    @property
    def nodes(self) -> int:
        return math.ceil(self.gpus / GPUS_A_NODE)


def workload(count: int, seed: int = 0) -> list[Work]:
    speeds = read_profiles([DATA / "gavel/simulation_throughputs.json.gz"])[0].alone
    by_size: dict[int, dict[tuple[str, int], dict[str, float]]] = {}
    for setup, speed in speeds.items():
        if setup.batch_size and speed and setup.spread == (setup.devices > GPUS_A_NODE):
            models = by_size.setdefault(setup.devices, {})
            models.setdefault((setup.model, setup.batch_size), {})[setup.kind] = speed
    chance, jobs = random.Random(seed), []
    for gpus in chance.choices(list(SIZES), list(SIZES.values()), k=count):
        (model, batch_size), speed = chance.choice(sorted(by_size[gpus].items()))
        steps = math.ceil(log_uniform(chance, *SLOWEST_S) * min(speed[kind] for kind in KINDS))
        durations_s = {kind: round(steps / speed[kind], 2) for kind in KINDS}
        limit_min = math.ceil(max(durations_s.values()) * chance.uniform(1.1, 2) / 60)
        jobs.append(Work(0.0, gpus, model, batch_size, steps, durations_s, limit_min))
    gpus_a_kind = GPUS_A_NODE * len(RACK_OF) / len(KINDS)
    jobs_per_s = sum(
        gpus_a_kind * count / sum(job.gpus * job.durations_s[kind] for job in jobs)
        for kind in KINDS
    )
    submit_s = 0.0
    for index, job in enumerate(jobs):
        jobs[index] = job._replace(submit_s=round(submit_s, 2))
        submit_s += chance.expovariate(LOAD * jobs_per_s)
    return jobs


def as_trace(jobs: list[Work]) -> str:
    header = ["id", "submit", "gpus", "time_limit", *(f"duration@{kind}" for kind in KINDS)]
    rows = [
        [index, job.submit_s, job.gpus, 60 * job.limit_min, *job.durations_s.values()]
        for index, job in enumerate(jobs)
    ]
    return "".join(",".join(map(str, row)) + "\n" for row in (header, *rows))


def as_script(job: Work) -> str:
    """It prints its start, sleeps for its time on the GPUs that it got, and prints its end."""
    sleeps = " ".join(
        f"{node}) sleep {job.durations_s[KINDS[rack]]};;" for node, rack in RACK_OF.items()
    )
    return (
        "#!/bin/sh\n"
        f"#SBATCH --job-name={job.model.replace(' ', '')}-bs{job.batch_size}\n"
        f"#SBATCH --nodes={job.nodes} --gres=gpu:{job.gpus // job.nodes} --time={job.limit_min}\n"
        f"date +%s.%N; case $SLURMD_NODENAME in {sleeps} esac; date +%s.%N\n"
    )
