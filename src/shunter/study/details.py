"""A replay's jobs and runs as columns, which pass quickly between processes."""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shunter.model.links import LinkLog
from shunter.model.metrics import SHORTEST_FOR_SLOWDOWN_S
from shunter.model.replay import Replay
from shunter.report.metrics import held_from_s, wait_s

Floats = NDArray[np.float64]
Indexes = NDArray[np.int64]
Mask = NDArray[np.bool_]


class PastRuns(NamedTuple):
    """A replay's runs as columns, in order of start."""

    job: Indexes
    start_s: Floats
    held_from_s: Floats
    """As `start_s`, unless another job was packed on its device before it."""
    end_s: Floats
    kind: list[str]
    size: Floats
    """In devices; below 1 for a share of one."""
    counts: Indexes
    """How many entries of `devices` belong to each run."""
    devices: Indexes
    """Numbered through the whole cluster, node by node."""


class Details(NamedTuple):
    """A replay's jobs as columns, in submit order. NaN stands for a job that never ran."""

    ids: list[str]
    """The same in all replays of a study."""
    submit_s: Floats
    start_s: Floats
    end_s: Floats
    wait_s: Floats
    alone_s: Floats
    size: Floats
    """The devices that it asked for here. On a site without GPUs they are its cores."""
    runs: PastRuns
    links: LinkLog | None

    @property
    def finished(self) -> Mask:
        return ~np.isnan(self.end_s)

    @property
    def jct_s(self) -> Floats:
        return self.end_s - self.submit_s

    @property
    def slowdown(self) -> Floats:
        return self.jct_s / np.maximum(self.alone_s, SHORTEST_FOR_SLOWDOWN_S)


def details_of(replay: Replay) -> Details:
    jobs = replay.jobs
    ids = [each.job.id for each in jobs]
    return Details(
        ids,
        floats(each.job.submit_s for each in jobs),
        floats(each.start_s for each in jobs),
        floats(each.end_s for each in jobs),
        floats(None if each.end_s is None else wait_s(each) for each in jobs),
        floats(each.alone_s for each in jobs),
        floats(each.job.configs[0].size if each.job.configs else None for each in jobs),
        _runs(replay, {job_id: at for at, job_id in enumerate(ids)}),
        replay.links,
    )


def floats(values: Iterable[float | None]) -> Floats:
    return np.array(list(values), dtype=np.float64)


def _runs(replay: Replay, positions: dict[str, int]) -> PastRuns:
    runs = replay.runs
    first = list(accumulate((len(node.devices) for node in replay.cluster.nodes), initial=0))
    held = [first[node] + each for run in runs for node, own in run.placement for each in own]
    return PastRuns(
        np.array([positions[run.job_id] for run in runs], dtype=np.int64),
        floats(run.start_s for run in runs),
        floats(held_from_s(replay)),
        floats(run.end_s for run in runs),
        [run.config.kind for run in runs],
        floats(run.config.size for run in runs),
        np.array([run.config.devices for run in runs], dtype=np.int64),
        np.array(held, dtype=np.int64),
    )
