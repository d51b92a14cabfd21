"""Holds, dependencies and throttles, in a log that counts them as waiting."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from shunter.model.trace import Trace, TraceRow

_AT_ONCE_S = 30.0
"""A scheduler may take this long to start a job for which it has room."""

_like = attrgetter("devices", "nodes", "kinds", "partition", "share", "cpu_milli", "memory_mib")


def held_s(rows: Sequence[TraceRow]) -> Iterator[float]:
    """For each row, the time until a later job of its size last started at once while it waited.

    There was room for it then, so something else must have kept it.
    """
    prompt_s = defaultdict[object, list[float]](list)
    for row in rows:
        if row.recorded_wait_s is not None and row.recorded_wait_s <= _AT_ONCE_S:
            prompt_s[_like(row)].append(row.submit_s + row.recorded_wait_s)
    for starts_s in prompt_s.values():
        starts_s.sort()
    for row in rows:
        wait_s, since_s = row.recorded_wait_s or 0.0, 0.0
        if wait_s > 2 * _AT_ONCE_S and (starts_s := prompt_s[_like(row)]):
            at = bisect_left(starts_s, row.submit_s + wait_s - _AT_ONCE_S)
            since_s = starts_s[at - 1] - row.submit_s if at else 0.0
        yield since_s if since_s > _AT_ONCE_S else 0.0


def without_holds(trace: Trace) -> Trace:
    """Such a job arrives when its hold ends, as one of Slurm's does when it is eligible."""
    holds_s = list(held_s(trace.rows))
    rows = [
        row._replace(submit_s=row.submit_s + it, recorded_wait_s=(row.recorded_wait_s or 0) - it)
        if it
        else row
        for row, it in zip(trace.rows, holds_s, strict=True)
    ]
    part = sum(holds_s) / (sum(row.recorded_wait_s or 0 for row in trace.rows) or 1)
    note = (
        f"{sum(map(bool, holds_s)):,} jobs are taken to have been held while later ones of their"
        f" size started at once; that is {part:.0%} of the recorded waiting, and is left out"
    )
    return replace(trace, rows=rows, notes=[*trace.notes, note])
