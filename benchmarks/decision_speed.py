"""The CPU time of one decision, with 10,000 GPUs and 10,000 waiting jobs of 200 owners."""

import gc
from collections import deque
from collections.abc import Iterator
from itertools import count
from random import Random
from time import process_time
from typing import NamedTuple

import numpy as np

from benchmarks.harness import table
from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.formats.clusters.reader import read_cluster
from shunter.model.commands import Start, Stop
from shunter.model.events import Event, JobSubmitted, Outcome, RunEnded
from shunter.model.job import Config, Job
from shunter.model.settings import Settings
from shunter.policy.registry import POLICIES

CLUSTERS = {"one kind": "a100=1250x8", "three kinds": "a100=417x8,v100=417x8,t4=416x8"}
WAITING = 10_000
OWNERS = 200
SHAPES = {(1,): 70, (2,): 10, (4,): 10, (8,): 7, (8, 8): 2, (8, 8, 8, 8): 1}
"""Devices on each node, and the percentage of jobs."""

STEPS = 200
GAP_S = 10.0
"""So the steps span several rounds, minimum run times and reviews of whom to displace."""


class Timing(NamedTuple):
    filling_s: float
    steps_s: list[float]
    starts: int
    stops: int


class Site:
    """Jobs obey at once, and a stopped job's exit is the next step's news."""

    def __init__(self, spec: str, preemptible: bool, policy: str) -> None:
        cluster = self._cluster = read_cluster(spec)
        self._engine = Engine(cluster, POLICIES[policy], Estimator(cluster, Settings()))
        self._preemptible = preemptible
        self._arrivals, self._exits, self._ids = Random(0), Random(1), count()
        self._running: dict[int, None] = {}
        self._leaving: deque[int] = deque()
        self._now_s = 0.0
        self._starts = self._stops = 0

    def measure(self) -> Timing:
        filling_s = self.fill()
        self._starts = self._stops = 0
        steps_s = [self._step(self._news()) for _ in range(STEPS)]
        return Timing(filling_s, steps_s, self._starts, self._stops)

    def fill(self) -> float:
        spent_s = 0.0
        while (short := WAITING - len(self._engine.ledger.waiting)) > 0:
            spent_s += self._step(self._submissions(short))
        return spent_s

    def _news(self) -> list[Event]:
        if self._leaving:
            return [RunEnded(self._leaving.pop(), Outcome.STOPPED) for _ in list(self._leaving)]
        self._now_s += GAP_S
        ended = self._exits.sample(list(self._running), 2)
        for run_id in ended:
            del self._running[run_id]
        exits = [RunEnded(run_id, Outcome.COMPLETED) for run_id in ended]
        return [*exits, *self._submissions(max(WAITING - len(self._engine.ledger.waiting), 1))]

    def _submissions(self, jobs: int) -> list[Event]:
        return [JobSubmitted(job) for job in self._jobs(jobs)]

    def _jobs(self, jobs: int) -> Iterator[Job]:
        chance = self._arrivals
        for parts in chance.choices(list(SHAPES), list(SHAPES.values()), k=jobs):
            yield Job(
                str(next(self._ids)),
                self._now_s,
                tuple(Config(kind, parts) for kind in self._cluster.devices),
                user=f"u{chance.randrange(OWNERS)}",
                time_limit_s=3600.0 * chance.choice((1, 4, 12, 24, 72)),
                preemptible=self._preemptible,
            )

    def _step(self, events: list[Event]) -> float:
        began_s = process_time()
        commands = self._engine.step(self._now_s, events).commands
        spent_s = process_time() - began_s
        for command in commands:
            if isinstance(command, Start):
                self._running[command.run_id] = None
                self._starts += 1
            elif isinstance(command, Stop):
                del self._running[command.run_id]
                self._leaving.append(command.run_id)
                self._stops += 1
        return spent_s


def row(cluster: str, preemptible: bool, policy: str) -> list[object]:
    gc.collect()
    timing = Site(CLUSTERS[cluster], preemptible, policy).measure()
    times_ms = 1000 * np.percentile(timing.steps_s, (50, 99, 100))
    case = cluster, "all" if preemptible else "none", f"`{policy}`"
    return [*case, *times_ms.tolist(), timing.starts, timing.stops, timing.filling_s]


def report() -> str:
    gc.set_threshold(50_000)  # As the `shunter` command does.
    header = ["Cluster", "Preemptible", "Policy", "p50 ms", "p99 ms", "Longest ms"]
    rows = [
        row(cluster, preemptible, policy)
        for cluster in CLUSTERS
        for preemptible in (False, True)
        for policy in ("shunter", "fairshare")
    ]
    return table([*header, "Starts", "Stops", "Filling s"], rows)
