"""A replay's jobs and stays as columns, which pass quickly between processes."""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shunter.model.links import LinkLog
from shunter.model.metrics import SHORTEST_FOR_SLOWDOWN_S
from shunter.model.replay import Replay
from shunter.report.metrics import wait_s

Floats = NDArray[np.float64]
Indexes = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Stays(NamedTuple):
    """In order of start."""

    job: Indexes
    start_s: Floats
    end_s: Floats
    kind: list[str]
    size: Floats
    """In devices; below 1 for a share of one."""
    counts: Indexes
    """How many entries of `devices` belong to each stay."""
    devices: Indexes
    """Numbered through the whole cluster, node by node."""


class Details(NamedTuple):
    """In submit order, which is the same in all replays of a study. NaN: it never ran."""

    ids: list[str]
    submit_s: Floats
    start_s: Floats
    end_s: Floats
    wait_s: Floats
    alone_s: Floats
    size: Floats
    """The devices that it asked for here. On a site without GPUs they are its cores."""
    stays: Stays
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
        _stays(replay, {job_id: at for at, job_id in enumerate(ids)}),
        replay.links,
    )


def floats(values: Iterable[float | None]) -> Floats:
    return np.array(list(values), dtype=np.float64)


def _stays(replay: Replay, positions: dict[str, int]) -> Stays:
    stays = replay.stays
    first = list(accumulate((len(node.devices) for node in replay.cluster.nodes), initial=0))
    held = [first[node] + each for stay in stays for node, own in stay.placement for each in own]
    return Stays(
        np.array([positions[stay.job_id] for stay in stays], dtype=np.int64),
        floats(stay.start_s for stay in stays),
        floats(stay.end_s for stay in stays),
        [stay.config.kind for stay in stays],
        floats(stay.config.size for stay in stays),
        np.array([stay.config.devices for stay in stays], dtype=np.int64),
        np.array(held, dtype=np.int64),
    )
