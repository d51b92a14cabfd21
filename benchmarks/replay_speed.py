"""Philly under FIFO, beside a calculation that can do nothing else."""

from benchmarks.harness import PHILLY, simulate, table, timed


def report() -> str:
    runs = {
        "`shunter simulate`, `fifo`": simulate(PHILLY, "gpu=1x640", "fifo"),
        "The default policy, on `gpu=80x8`": simulate(PHILLY, "gpu=80x8", "shunter"),
        "`plain_fifo.py`": timed("-m", "benchmarks.plain_fifo", PHILLY, 640),
    }
    plain_s = runs["`plain_fifo.py`"].cpu_s
    return table(
        ["Program", "Jobs finished", "Mean wait s", "CPU s", "Ratio", "Peak MiB"],
        (
            [name, figures["jobs_finished"], wait, cpu_s, cpu_s / plain_s, peak_mib]
            for name, (figures, cpu_s, peak_mib) in runs.items()
            for wait in [f"{figures['mean_wait_s']:,.1f}"]
        ),
    )
