"""What the log itself says of the jobs that were replayed."""

from functools import cached_property
from math import ceil, log2
from typing import NamedTuple

import numpy as np

from shunter.model.trace import Trace
from shunter.study.details import Details, Floats, Indexes, floats


class Grouping(NamedTuple):
    names: list[str]
    of_job: Indexes
    """Each job's place in `names`."""


class Facts:
    """Its columns are in the order of a replay's details."""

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
    def sizes(self) -> Grouping:
        classes = list(map(_size_class, self.size.tolist()))
        return _grouping([name for _, name in classes], [name for _, name in sorted(set(classes))])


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
