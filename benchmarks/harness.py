"""What the benchmarks share: the public data, timed commands and Markdown tables."""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from shunter.model.cluster import Cluster, Node
from shunter.model.fabric import Fabric

DATA = Path(os.environ.get("SHUNTER_DATA", Path(__file__).parents[2] / "shared" / "data"))
PHILLY = DATA / "philly/philly.csv.gz"
AAIC = DATA / "aaic/aaicwl-2018Q1.csv.gz"

Case = TypeVar("Case")
Result = TypeVar("Result")


class Timed(NamedTuple):
    figures: dict[str, Any]
    cpu_s: float
    peak_mib: float


def timed(*command: object) -> Timed:
    """Run a Python command that prints JSON, and measure its whole process."""
    words = [sys.executable, *map(str, command)]
    child = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert child.stdout
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(words)}")
    return Timed(json.loads(output), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def simulate(trace: Path, cluster: str, policy: str, *options: object) -> Timed:
    arguments = (trace, "--cluster", cluster, "--policy", policy, *options)
    return timed("-m", "shunter", "simulate", *arguments, "--json")


def in_parallel(work: Callable[[Case], Result], cases: Sequence[Case]) -> dict[Case, Result]:
    """For figures that are simulated, and so do not depend on how busy the machine is."""
    with ProcessPoolExecutor(initializer=gc.set_threshold, initargs=(200_000, 50, 100)) as pool:
        return dict(zip(cases, pool.map(work, cases), strict=True))


def leaf_spine(
    nodes: int, devices: int, leaves: int, spines: int, gbps: float = 100, **more: Any
) -> Cluster:
    leaf_of = tuple(node * leaves // nodes for node in range(nodes))
    fabric = Fabric(leaf_of, tuple(map(str, range(leaves))), spines, gbps, gbps, **more)
    return Cluster(tuple(Node(f"n{n}", ("gpu",) * devices) for n in range(nodes)), fabric=fabric)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([_cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
