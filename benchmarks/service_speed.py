"""A real service's speed and memory, beside task-spooler on the same short jobs.

Task-spooler is `tsp` on the PATH. `python -m benchmarks.service_speed 0.1` is a tenth the size.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import psutil

from benchmarks.harness import table
from shunter.remote import Client, Unreachable

SHORT_QUEUE = 500
"""Task-spooler keeps a process and a connection for each job, and takes fewer than 1,000."""
LONG_QUEUE = 10_000
MEMORY_JOBS = 100_000
BATCH = 1000
RUN_IN_A_BATCH = 10
HANDOVERS = 100
COMMANDS = 20
CLIENTS = 4
REPEATS = 5
SHUNTER = (sys.executable, "-m", "shunter")
BLOCKER = ("sleep", "3600")
STAMP = ("sh", "-c", "date +%s.%N >> stamps")


class Place(NamedTuple):
    """A folder, and the environment that leads a client command to the queue in it."""

    folder: Path
    env: dict[str, str]

    def run(self, *command: str) -> None:
        subprocess.run(
            command, cwd=self.folder, env=self.env, stdout=subprocess.DEVNULL, check=True
        )

    def command_ms(self, *command: str) -> float:
        return 1000 * median(took_s(lambda: self.run(*command), 1) for _ in range(REPEATS))

    def handover_ms(self) -> str:
        """From one job's last act to the next job's first, on a single slot."""
        stamps = map(float, (self.folder / "stamps").read_text().split())
        gaps_ms = [1000 * (later - earlier) for earlier, later in pairwise(stamps)]
        return f"{median(gaps_ms):.0f} ({quantiles(gaps_ms, n=20)[-1]:.0f})"


def took_s(work: Callable[[], object], times: int) -> float:
    began_s = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - began_s) / times


@contextmanager
def service() -> Iterator[tuple[Place, Client, psutil.Process]]:
    with tempfile.TemporaryDirectory() as folder:
        state = f"{folder}/state"
        own = {"SHUNTER_STATE": state, "SHUNTER_URL": "", "SHUNTER_PROFILES": f"{folder}/own.db"}
        place = Place(Path(folder), os.environ | own)
        command = [*SHUNTER, "serve", "--cluster", "cpu=1x1"]
        with (
            subprocess.Popen(command, env=place.env, stderr=subprocess.DEVNULL) as process,
            Client(state) as client,
        ):
            try:
                while not _answers(client):
                    if process.poll() is not None:
                        sys.exit(f"failed: {' '.join(command)}")
                yield place, client, psutil.Process(process.pid)
            finally:
                process.terminate()


def _answers(client: Client) -> bool:
    try:
        return bool(client.nodes())
    except Unreachable:
        time.sleep(0.1)
        return False


@contextmanager
def blocked(client: Client) -> Iterator[None]:
    """Holds the one slot, so that jobs queue. On leaving they start."""
    blocker = client.submit(BLOCKER)["id"]
    try:
        yield
    finally:
        client.cancel(blocker)
        client.wait(blocker)


def submit_many(place: Place, jobs: int) -> None:
    with Client(place.env["SHUNTER_STATE"]) as client:
        for _ in range(jobs):
            client.submit(["true"])


def shunter_figures(long_queue: int) -> dict[str, object]:
    figures: dict[str, object] = {}
    with service() as (place, client, _):
        with blocked(client):
            jobs = [client.submit(STAMP, workdir=place.folder)["id"] for _ in range(HANDOVERS)]
        for job in jobs:
            client.wait(job)
        figures["handover"] = place.handover_ms()
        figures["shell"] = place.command_ms(*SHUNTER, "shell", "true")
        grid = "--param", f"n={','.join(map(str, range(BATCH)))}", "true", "{n}"
        with blocked(client):
            figures["grid"] = place.command_ms(*SHUNTER, "submit", *grid)
            for job in {it["id"].partition("_")[0] for it in client.queue()["jobs"][1:]}:
                client.cancel(job)
        with blocked(client):
            submit = (*SHUNTER, "submit", "true")
            figures["command"] = 1 / took_s(lambda: place.run(*submit), COMMANDS)
            submit_many(place, SHORT_QUEUE - COMMANDS)
            figures["short"] = place.command_ms(*SHUNTER, "queue", "--all")
            share = (long_queue - SHORT_QUEUE) // (CLIENTS + 1)
            alone = long_queue - SHORT_QUEUE - CLIENTS * share
            figures["api"] = alone / took_s(lambda: submit_many(place, alone), 1)
            with ThreadPoolExecutor(CLIENTS) as pool:
                loads = [place] * CLIENTS, [share] * CLIENTS
                together_s = took_s(lambda: [*pool.map(submit_many, *loads)], 1)
            figures["together"] = CLIENTS * share / together_s
            figures["long"] = place.command_ms(*SHUNTER, "queue")
            figures["all"] = place.command_ms(*SHUNTER, "queue", "--all")
            figures["json"] = place.command_ms(*SHUNTER, "queue", "--json")
            # So that none of them starts.
            client.drain(client.nodes()["nodes"][0]["name"])
    return figures


def spooler_figures() -> dict[str, object]:
    figures: dict[str, object] = {}
    with tempfile.TemporaryDirectory() as folder:
        own = {"TS_SOCKET": f"{folder}/socket", "TMPDIR": folder, "TS_SLOTS": "1"}
        place = Place(Path(folder), os.environ | own)
        try:
            place.run("tsp", *BLOCKER)
            figures["command"] = 1 / took_s(lambda: place.run("tsp", *STAMP), HANDOVERS)
            took_s(lambda: place.run("tsp", "true"), SHORT_QUEUE - HANDOVERS)
            figures["short"] = place.command_ms("tsp", "-l")
            place.run("tsp", "-k", "0")
            place.run("tsp", "-w")
            figures["handover"] = place.handover_ms()
        finally:
            place.run("tsp", "-K")
    return figures


def memory_mib(batches: int) -> list[float]:
    """After each batch. Most of a batch is cancelled while it waits, as processes cost the most."""
    sizes = []
    with service() as (_, client, process):
        for _ in range(batches):
            with blocked(client):
                waiting = client.submit(["true"], array=[*range(BATCH - RUN_IN_A_BATCH)])
                client.queue(limit=1, forecast=False)
                client.cancel(waiting["id"])
            client.wait(client.submit(["true"], array=[*range(RUN_IN_A_BATCH - 1)])["id"])
            sizes.append(process.memory_info().rss / 2**20)
    return sizes


def report(scale: float = 1.0) -> str:
    if not shutil.which("tsp"):
        sys.exit("task-spooler is needed: `tsp` is not on the PATH")
    long_queue = max(round(LONG_QUEUE * scale), 2 * SHORT_QUEUE)
    ours, theirs = shunter_figures(long_queue), spooler_figures()
    batches = max(round(MEMORY_JOBS * scale / BATCH), 10)
    sizes = memory_mib(batches)
    marks = (batches // 10, batches // 2, batches)
    ours["memory"] = ", ".join(f"{sizes[mark - 1]:.0f}" for mark in marks)
    after = " / ".join(f"{mark * BATCH:,}" for mark in marks)
    rows = {
        "api": ("Submissions a second, over the API, each after the last is on disk", "200"),
        "together": (f"The same from {CLIENTS} clients at once", "200"),
        "command": ("Submissions a second, a command for each", ""),
        "handover": ("From one job's end to the next start, ms: median (95th centile)", "100"),
        "shell": ("`shell true` on a free slot, from the command's start to its end, ms", "500"),
        "grid": (f"Submitting a grid of {BATCH:,} tasks, whole command, ms", "1,000"),
        "short": (f"Listing {SHORT_QUEUE} jobs, whole command, ms", ""),
        "long": (
            f"`queue` with {long_queue:,} jobs (its first 200 rows), whole command, ms",
            "500",
        ),
        "all": ("`queue --all`, ms", "500"),
        "json": ("`queue --json`, every job, ms", "500"),
        "memory": (f"The service's resident MiB after {after} jobs", "flat"),
    }
    return table(
        ["Measured live", "Target", "Shunter", "task-spooler"],
        ([*labels, ours[key], theirs.get(key, "")] for key, labels in rows.items()),
    )


if __name__ == "__main__":
    print(report(*map(float, sys.argv[1:])))
