"""The Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from shunter.formats.text.durations import parse_duration, parse_recorded_wait
from shunter.formats.text.text_file import lines_of
from shunter.formats.text.values import parse_count
from shunter.model.errors import InputError
from shunter.model.trace import SkippedRow, TraceRow

T = TypeVar("T")

_FIELDS = 18
_JOB, _SUBMIT, _WAIT, _RUN_TIME, _PROCESSORS = 0, 1, 2, 3, 4
_REQUESTED_PROCESSORS, _REQUESTED_TIME, _USER, _GROUP = 7, 8, 11, 12
_UNKNOWN = re.compile(r"-1(\.0*)?")
_RECORD = re.compile(rf"\s*(-?[\d.]+\s+){{{_FIELDS - 1}}}-?[\d.]+\s*(;|$)")


def is_record(line: str) -> bool:
    return bool(_RECORD.match(line))


def read_rows(text: str, source: Path) -> Iterator[tuple[int, TraceRow | SkippedRow]]:
    for line, content in enumerate(lines_of(text), 1):
        if fields := content.partition(";")[0].split():
            try:
                row = _row(fields)
            except ValueError as error:
                raise InputError(str(error), source, line) from None
            yield line, row


def _row(fields: list[str]) -> TraceRow | SkippedRow:
    if len(fields) != _FIELDS:
        raise ValueError(f"an SWF record has {_FIELDS} fields, but this line has {len(fields)}")

    def known(place: int, name: str, parse: Callable[[str], T]) -> T | None:
        try:
            return None if _UNKNOWN.fullmatch(fields[place]) else parse(fields[place])
        except ValueError as error:
            raise ValueError(f"{name} (field {place + 1}): {error}") from None

    id = fields[_JOB]
    user = known(_USER, "user", str) or ""
    submit_s = known(_SUBMIT, "submit time", parse_duration)
    duration_s = known(_RUN_TIME, "run time", parse_duration)
    processors = known(_PROCESSORS, "processors", parse_count) or known(
        _REQUESTED_PROCESSORS, "requested processors", parse_count
    )
    if submit_s is None:
        return SkippedRow(id, "unknown submit time", user)
    if duration_s is None:
        return SkippedRow(id, "unknown run time", user, submit_s)
    if not processors:
        return SkippedRow(id, "unknown processor count", user, submit_s)
    return TraceRow(
        id,
        submit_s,
        processors,
        duration_s,
        user=user,
        team=known(_GROUP, "group", str) or "",
        time_limit_s=known(_REQUESTED_TIME, "requested time", parse_duration) or None,
        recorded_wait_s=known(_WAIT, "wait", parse_recorded_wait),
    )
