"""One workload through real Slurm's backfill, the simulator's, and Slurm steered by Shunter.

It needs root, and the programs that `make test-engines` installs.
"""

import random
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.harness import table
from benchmarks.slurm_workload import KINDS, Work, as_script, as_trace, workload
from shunter import whatif
from shunter.backends.slurm.comments import WATCHDOG
from tests.backends.processes import eventually
from tests.engines.slurm.daemons import Daemons, real_slurm
from tests.engines.slurm.site import Site, opt_in

JOBS, SEEDS = 100, 3
CLUSTER = ",".join(f"{kind}=2x4" for kind in KINDS)
INTERVALS = (
    "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1,bf_resolution=1"
)
ONE_RESERVATION = "bf_job_part_count_reserve=1"
"""That is EASY. By default Slurm reserves whole nodes for every blocked job."""
PATIENCE_S = 900
JITTERED_REPLAYS = 20
FIDELITY = ("Live mean JCT, s", "Simulated", "Error", "Simulated, arrivals up to 1 s late")
FIGURES = (
    *("Slurm: mean JCT, s", "Longest wait, s", "Steered: mean JCT", "Longest wait"),
    *("`srpt`, simulated: mean JCT", "Longest wait"),
)


class Times(NamedTuple):
    submit_s: float
    start_s: float
    end_s: float


def left_to_slurm(job: Work) -> list[str]:
    """A job on several nodes gets one type of GPU, as it does from Shunter."""
    return [f"--constraint=[{'|'.join(KINDS)}]"] if job.nodes > 1 else []


def opted_in(job: Work) -> list[str]:
    return [*opt_in()]


def submit_and_time(
    jobs: list[Work], folder: Path, flags: Callable[[Work], list[str]]
) -> list[Times]:
    began_s, submitted_s = time.time(), []
    for index, job in enumerate(jobs):
        time.sleep(max(began_s + job.submit_s - time.time(), 0))
        submitted_s.append(time.time())
        command = ["sbatch", "--quiet", f"--output={index}.times", *flags(job)]
        subprocess.run(command, input=as_script(job), text=True, cwd=folder, check=True)
    names = ["squeue", "--noheader", "--format=%j"]
    eventually(
        lambda: {*subprocess.check_output(names, text=True).split()} <= {WATCHDOG}, 1, PATIENCE_S
    )
    printed = [(folder / f"{index}.times").read_text().split() for index in range(len(jobs))]
    return [
        Times(submit_s, float(start), float(end))
        for submit_s, (start, end) in zip(submitted_s, printed, strict=True)
    ]


def new_slurm(*parameters: str) -> AbstractContextManager[Daemons]:
    settings = {
        "PriorityType": "priority/basic",
        "SchedulerType": "sched/backfill",
        "SchedulerParameters": ",".join((INTERVALS, "bf_window=120", *parameters)),
    }
    return real_slurm(kinds=KINDS, settings=settings)


def slurm_alone(jobs: list[Work], *parameters: str) -> list[Times]:
    with new_slurm(*parameters) as daemons:
        return submit_and_time(jobs, daemons.folder, left_to_slurm)


def steered(jobs: list[Work]) -> list[Times]:
    with new_slurm() as daemons, Site(daemons) as site:
        site.serve("--no-shadow", "--poll=1s")
        times = submit_and_time(jobs, site.folder, opted_in)
        comments = site.run("squeue", "--noheader", "--states=all", "--format=%k").splitlines()
        assert not any("; left" in comment for comment in comments), "a job was left to Slurm"
        return times


def jittered(jobs: list[Work], seed: int) -> list[Work]:
    """Each arrives up to one of Slurm's intervals later."""
    chance = random.Random(seed)
    return [job._replace(submit_s=round(job.submit_s + chance.random(), 2)) for job in jobs]


def simulated(jobs: list[Work], reservations: str, policy: str = "backfill") -> list[Times]:
    with TemporaryDirectory() as folder:
        trace = Path(folder, "trace.csv")
        trace.write_text(as_trace(jobs))
        options = whatif.Options(reservations=reservations)
        replayed = whatif.compare(trace, CLUSTER, policy, options, seeds=1).jobs
    return list(map(Times, *(replayed[name] for name in Times._fields)))


def mean_jct_s(jobs: list[Times]) -> float:
    return mean(job.end_s - job.submit_s for job in jobs)


def figures(jobs: list[Times]) -> list[float]:
    return [mean_jct_s(jobs), max(job.start_s - job.submit_s for job in jobs)]


def modelled(jobs: list[Work], live: list[Times], reservations: str) -> list[object]:
    """The replay beside the live run, and what a little chance does to it."""
    live_s, model_s = mean_jct_s(live), mean_jct_s(simulated(jobs, reservations))
    spread = [
        mean_jct_s(simulated(jittered(jobs, seed), reservations))
        for seed in range(JITTERED_REPLAYS)
    ]
    span = f"{min(spread):.1f} to {max(spread):.1f}"
    return [live_s, model_s, f"{model_s / live_s - 1:+.1%}", span]


def report() -> str:
    workloads = [workload(JOBS, seed) for seed in range(SEEDS)]
    with ProcessPoolExecutor(2 * SEEDS + 1) as pool:
        easy = pool.submit(slurm_alone, workloads[0], ONE_RESERVATION)
        pending = pool.map(slurm_alone, workloads), pool.map(steered, workloads)
        alone, by_shunter = map(list, pending)
    pairs = [
        ("0", "one", workloads[0], easy.result(), "first"),
        *(
            (str(seed), "default", workloads[seed], alone[seed], own)
            for seed in range(SEEDS)
            for own in ("first", "all")
        ),
    ]
    fidelity = table(
        ["Seed", "Slurm's reservations", "`--reservations`", *FIDELITY],
        (
            [name, setting, f"`{own}`", *modelled(work, live, own)]
            for name, setting, work, live, own in pairs
        ),
    )
    oracle = [simulated(jobs, "first", "srpt") for jobs in workloads]
    by_seed = [
        [*figures(a), *figures(b), *figures(c)]
        for a, b, c in zip(alone, by_shunter, oracle, strict=True)
    ]
    rows = [*enumerate(by_seed), ("Mean", [mean(column) for column in zip(*by_seed, strict=True)])]
    cells = (
        [seed, *own[:2], *(f"{it:.0f} ({it / own[at % 2]:.2f})" for at, it in enumerate(own[2:]))]
        for seed, own in rows
    )
    return f"{fidelity}\n\nBeside Slurm's own scheduler:\n\n{table(['Seed', *FIGURES], cells)}"
