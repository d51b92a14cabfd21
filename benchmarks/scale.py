"""What the default policy costs on Philly, beside FIFO, and how that grows with the jobs."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import PHILLY, simulate, table
from shunter.formats.traces.reader import read_trace

COPIES = 10


def write_copies(path: Path, copies: int) -> None:
    """One after another, so that the load stays as it was."""
    rows = read_trace(PHILLY).rows
    first_s = min(row.submit_s for row in rows)
    span_s = max(row.submit_s for row in rows) - first_s
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "submit", "duration", "gpus", "user", "team"])
        for copy in range(copies):
            for row in rows:
                submit_s = row.submit_s - first_s + copy * span_s
                request = row.duration_s, row.devices, row.user, row.team
                writer.writerow([f"{copy}-{row.id}", submit_s, *request])


def report() -> str:
    runs = {("Philly", name): simulate(PHILLY, "gpu=80x8", name) for name in ("fifo", "shunter")}
    with TemporaryDirectory() as folder:
        write_copies(path := Path(folder, "copies.csv"), COPIES)
        runs[f"Philly, {COPIES} times in a row", "shunter"] = simulate(path, "gpu=80x8", "shunter")
    return table(
        ["Log", "Policy", "Jobs finished", "CPU s", "Peak MiB"],
        (
            [log, f"`{policy}`", run.figures["jobs_finished"], run.cpu_s, run.peak_mib]
            for (log, policy), run in runs.items()
        ),
    )
