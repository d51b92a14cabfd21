"""The whole process that replays Gavel A, beside `fifo` and Gavel's own simulator."""

from statistics import median

from benchmarks.harness import Timed, simulate, table
from benchmarks.workloads import GAVEL

REPEATS = 3
CASES = {("fifo", False): "38", ("shunter", False): "29", ("shunter", True): "327"}
"""With the CPU-seconds of Gavel's simulator for FIFO, and for max-min fairness."""


def measure(policy: str, packing: bool) -> Timed:
    trace, cluster, profiles, limit, _ = GAVEL["Gavel A"]
    flag = "--packing" if packing else "--no-packing"
    return simulate(trace, cluster, policy, "--profiles", profiles, "--limit", limit, flag)


def report() -> str:
    # In turn, so that a busy spell on the machine falls on every case alike.
    repeats = [[measure(*case) for case in CASES] for _ in range(REPEATS)]
    return table(
        ["Policy", "CPU s", "Peak MiB", "Gavel's simulator, CPU s"],
        (
            [
                f"`{policy}`" + ", packing" * packing,
                median(run.cpu_s for run in runs),
                max(run.peak_mib for run in runs),
                CASES[policy, packing],
            ]
            for (policy, packing), *runs in zip(CASES, *repeats, strict=True)
        ),
    )
