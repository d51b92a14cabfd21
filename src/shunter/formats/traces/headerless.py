"""Traces with no header, and a job on each line: SWF's and Gavel's."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from shunter.formats.references.gavel import split_job_type
from shunter.formats.text.durations import parse_duration, parse_recorded_wait
from shunter.formats.text.text_file import lines_of
from shunter.formats.text.values import parse_count, parse_number, parse_positive_count
from shunter.model.errors import InputError
from shunter.model.trace import SkippedRow, TraceRow

T = TypeVar("T")

_SWF_FIELDS = 18
_JOB, _SUBMIT, _WAIT, _RUN_TIME, _PROCESSORS = 0, 1, 2, 3, 4
_REQUESTED_PROCESSORS, _REQUESTED_TIME, _USER, _GROUP = 7, 8, 11, 12
_UNKNOWN = re.compile(r"-1(\.0*)?")
_SWF = re.compile(rf"(-?[\d.]+\s+){{{_SWF_FIELDS - 1}}}-?[\d.]+\s*(;.*)?")
# The command may hold tabs, so the fields after it are found from the step flag on.
_GAVEL = re.compile(r"([^\t]+)\t.*\t *-[^\t]*\t *[01] *\t([^\t]*)\t([^\t]*)\t([^\t]*)")


class LineFormat(NamedTuple):
    """What a format's lines look like, and how one of them becomes a row."""

    record: re.Pattern[str]
    comment: re.Pattern[str]
    parse: Callable[[str, int], TraceRow | SkippedRow]
    """Takes the record, and its number among the records."""

    def read_rows(self, text: str, source: Path) -> Iterator[tuple[int, TraceRow | SkippedRow]]:
        records = (
            (line, record)
            for line, content in enumerate(lines_of(text), 1)
            if (record := content.strip()) and not self.comment.match(content)
        )
        for number, (line, record) in enumerate(records, 1):
            try:
                yield line, self.parse(record, number)
            except ValueError as error:
                raise InputError(str(error), source, line) from None


def _swf_row(record: str, _: int) -> TraceRow | SkippedRow:
    """The Standard Workload Format of the Parallel Workloads Archive."""
    fields = record.partition(";")[0].split()
    if len(fields) != _SWF_FIELDS:
        raise ValueError(f"an SWF record has {_SWF_FIELDS} fields, but this line has {len(fields)}")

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


def _gavel_row(record: str, number: int) -> TraceRow:
    """The seven-field form of Gavel's Philly-derived set."""
    if not (match := _GAVEL.fullmatch(record)):
        raise ValueError(
            "a Gavel job has seven fields between tabs: job type, command, step flag,"
            " needs-data flag, steps, arrival and GPUs"
        )
    job_type, steps, arrival, gpus = map(str.strip, match.groups())
    model, batch_size = split_job_type(job_type)
    return TraceRow(
        str(number),
        parse_duration(arrival),
        parse_positive_count(gpus),
        preemptible=True,
        model=model,
        batch_size=batch_size,
        steps=parse_number(steps),
    )


HEADERLESS = {
    "swf": LineFormat(_SWF, re.compile(r"\s*;"), _swf_row),
    "gavel": LineFormat(_GAVEL, re.compile("#"), _gavel_row),
}
