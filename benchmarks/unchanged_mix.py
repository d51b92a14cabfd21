"""Recurring, unchanged scripts through a real service and through the simulator.

Each job sleeps for its time on the kind that it was given, so its length does not depend on how
busy the machine is. `python -m benchmarks.unchanged_mix SEED...` draws other workloads.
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

FAST, SLOW = KINDS = "h100", "rtx3090"
CLUSTER = f"{FAST}=1x2,{SLOW}=1x2"
POLICIES = ("fairshare", "shunter")
JOBS, LOAD = 120, 0.9
"""The load is of what the devices would get through if jobs were dealt to them blindly."""


class Script(NamedTuple):
    name: str
    fast_s: float
    slowdown: float
    prints_progress: bool


SCRIPTS = (
    Script("pretrain", 4.0, 5.0, True),
    Script("finetune", 2.0, 3.0, True),
    Script("reinforce", 6.0, 1.2, False),
    Script("evaluate", 2.0, 1.0, False),
)


class Submission(NamedTuple):
    submit_s: float
    script: Script
    length: float
    """Runs of a script differ by about a tenth, for reasons that no policy is told."""


def draw(seed: int) -> list[Submission]:
    chance = random.Random(seed)
    fast_s, slow_s = (mean(it.fast_s * it.slowdown**power for it in SCRIPTS) for power in (0, 1))
    span_s = JOBS / (LOAD * (2 / fast_s + 2 / slow_s))
    times_s = sorted([0.0] + [chance.uniform(0, span_s) for _ in range(JOBS - 1)])
    return [
        Submission(each, chance.choice(SCRIPTS), chance.lognormvariate(0, 0.1)) for each in times_s
    ]


def _text(script: Script) -> str:
    say = 'echo "step $step/10 loss 0.1"' if script.prints_progress else ":"
    return (
        f"[ $SHUNTER_KIND = {FAST} ] && times=1 || times={script.slowdown}\n"
        f'pause=$(awk "BEGIN {{ print $(cat length-$2) * $times * {script.fast_s} / 10 }}")\n'
        f"for step in 1 2 3 4 5 6 7 8 9 10; do sleep $pause; {say}; done\n"
    )


def live(jobs: list[Submission], policy: str) -> tuple[float, list[Submission]]:
    """The mean JCT, and the jobs with the times at which they really arrived."""
    with serving(cluster=CLUSTER, policy=policy) as served:
        for script in SCRIPTS:
            (served.folder / f"{script.name}.sh").write_text(_text(script))
        began_s, ids = time.monotonic(), []
        for seed, job in enumerate(jobs):
            (served.folder / f"length-{seed}").write_text(str(job.length))
            time.sleep(max(began_s + job.submit_s - time.monotonic(), 0))
            command = ["sh", f"{job.script.name}.sh", "--seed", str(seed), f"--out=runs/{seed}"]
            ids.append(served.client.submit(command, workdir=served.folder)["id"])
        ends = [served.client.wait(each) for each in ids]
    if failed := [end["error"] for end in ends if end["exit_code"]]:
        sys.exit(f"a job failed under {policy}: {failed[0]}")
    arrived = [job._replace(submit_s=end["submit_s"]) for job, end in zip(jobs, ends, strict=True)]
    return mean(end["end_s"] - end["submit_s"] for end in ends), arrived


def simulated(jobs: list[Submission], policy: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "mix.csv")
        with trace.open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["id", "submit", "gpus", "name", *(f"duration@{it}" for it in KINDS)])
            for number, (submit_s, script, length) in enumerate(jobs):
                fast_s = script.fast_s * length
                rows.writerow([number, submit_s, 1, script.name, fast_s, fast_s * script.slowdown])
        return simulate(trace, CLUSTER, policy, "--silent").figures["mean_jct_s"]


def report(*seeds: int) -> str:
    cases = [(seed, policy) for seed in seeds or range(3) for policy in POLICIES]
    with ThreadPoolExecutor(len(cases)) as pool:
        runs = pool.map(lambda case: live(draw(case[0]), case[1]), cases)
        measured = dict(zip(cases, runs, strict=True))
    rows = []
    for (seed, policy), (live_s, arrived) in measured.items():
        model_s, change = simulated(arrived, policy), live_s / measured[seed, POLICIES[0]][0] - 1
        shown = f"{change:+.0%}" if change else ""
        rows.append([seed, f"`{policy}`", live_s, shown, model_s, f"{model_s / live_s - 1:+.1%}"])
    return table(
        ["Seed", "Policy", "Mean JCT live, s", "Change", "Simulated, s", "Its error"], rows
    )


if __name__ == "__main__":
    print(report(*map(int, sys.argv[1:])))
