"""What the log says of the replayed jobs: their groups, their work and their recorded waits."""

from functools import cached_property
from math import ceil, log2
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from shunter.model.trace import Trace
from shunter.study.details import Details, Floats, Indexes, floats

_NOTICED_S = 60.0
_NOTICED_SHARE = 0.05
_WHOLE_BELOW = 4000
_SHARE_OF_A_LONG_LOG = 0.03


class Grouping(NamedTuple):
    """A division of the jobs into named groups."""

    names: list[str]
    of_job: Indexes
    """Each job's place in `names`."""


class Facts:
    """What the log says of each job, as columns in the order of a replay's details."""

    def __init__(self, trace: Trace, baseline: Details) -> None:
        by_id = {row.id: row for row in trace.rows}
        self.rows = [by_id[job_id] for job_id in baseline.ids]
        asked = floats(row.devices for row in self.rows)
        self.size = np.where(np.isnan(baseline.size), asked, baseline.size)
        self.work_s = np.nan_to_num(baseline.alone_s, posinf=0.0) * self.size

    @cached_property
    def recorded_wait_s(self) -> Floats:
        """NaN where the log has none."""
        return floats(row.recorded_wait_s for row in self.rows)

    @cached_property
    def owner_word(self) -> str:
        return "team" if len({row.team for row in self.rows}) > 1 else "user"

    @cached_property
    def owners(self) -> Grouping:
        """Teams, or users where the log has no teams to tell apart."""
        names = [getattr(row, self.owner_word) or f"(no {self.owner_word})" for row in self.rows]
        return _grouping(names, sorted(set(names)))

    @cached_property
    def partitions(self) -> Grouping:
        names = [row.partition or "(no partition)" for row in self.rows]
        return _grouping(names, sorted(set(names)))

    @cached_property
    def sizes(self) -> Grouping:
        classes = list(map(_size_class, self.size.tolist()))
        return _grouping([name for _, name in classes], [name for _, name in sorted(set(classes))])

    def busiest_window(self, trace: Trace) -> range | None:
        """The consecutive jobs with the most work, as rows in submit order. None for a short log.

        It is chosen by demand alone, so it favours no policy.
        """
        if len(self.rows) <= _WHOLE_BELOW:
            return None
        length = max(_WHOLE_BELOW // 2, round(_SHARE_OF_A_LONG_LOG * len(self.rows)))
        sums = np.concatenate(([0.0], self.work_s.cumsum()))
        at = int(np.argmax(sums[length:] - sums[:-length]))
        ids = [row.id for row in sorted(trace.rows, key=attrgetter("submit_s"))]
        return range(ids.index(self.rows[at].id), ids.index(self.rows[at + length - 1].id) + 1)


def _grouping(of_jobs: list[str], names: list[str]) -> Grouping:
    places = {name: at for at, name in enumerate(names)}
    return Grouping(names, np.array([places[name] for name in of_jobs], dtype=np.int64))


def _size_class(size: float) -> tuple[int, str]:
    if not size:
        return -1, "no device"
    if size < 1:
        return 0, "part of a device"
    top = 1 << ceil(log2(size))
    return top, {1: "1 device", 2: "2 devices"}.get(top) or f"{top // 2 + 1} to {top} devices"


class GroupFigures(NamedTuple):
    """A group's means, over those of its jobs that finished both here and in the baseline."""

    name: str
    jobs: int
    mean_wait_s: float
    baseline_wait_s: float
    mean_jct_s: float
    baseline_jct_s: float
    mean_slowdown: float

    @property
    def loses(self) -> bool:
        """Whether its jobs end later by enough to be noticed: a minute, and 5% of their wait."""
        least_s = max(_NOTICED_S, _NOTICED_SHARE * self.baseline_wait_s)
        return self.mean_jct_s - self.baseline_jct_s > least_s


def groups_of(grouping: Grouping, own: Details, baseline: Details) -> list[GroupFigures]:
    both = own.finished & baseline.finished
    members, size = grouping.of_job[both], len(grouping.names)
    counts = np.bincount(members, minlength=size)

    def means(values: Floats) -> Floats:
        return np.bincount(members, values[both], size) / np.maximum(counts, 1)

    columns = own.wait_s, baseline.wait_s, own.jct_s, baseline.jct_s, np.maximum(own.slowdown, 1)
    rows = zip(grouping.names, counts.tolist(), *(means(c).tolist() for c in columns), strict=True)
    return [GroupFigures(*row) for row in rows if row[1]]


def evenness(groups: list[GroupFigures]) -> float:
    """Jain's index of the groups' mean slowdowns: 1 when all are slowed alike, 1/n at worst."""
    slowdowns = np.array([group.mean_slowdown for group in groups])
    return float(slowdowns.sum() ** 2 / (len(groups) * slowdowns @ slowdowns)) if groups else 1.0
