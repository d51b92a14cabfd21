"""Gavel's job traces, in the seven-field form of its Philly-derived set."""

import re
from collections.abc import Iterator
from pathlib import Path

from shunter.formats.text.durations import parse_duration
from shunter.formats.text.text_file import lines_of
from shunter.formats.text.values import parse_number, parse_positive_count
from shunter.model.errors import InputError
from shunter.model.trace import TraceRow

_JOB_TYPE = re.compile(r"(.*) \(batch size (\d{1,9})\)")
# The command may hold tabs, so the fields after it are found from the step flag on.
_RECORD = re.compile(r"([^\t]+)\t.*\t *-[^\t]*\t *[01] *\t([^\t]*)\t([^\t]*)\t([^\t]*)")


def split_job_type(job_type: str) -> tuple[str, int | None]:
    """The model and the batch size in `ResNet-18 (batch size 32)`."""
    match = _JOB_TYPE.fullmatch(" ".join(job_type.split()))
    return (match[1], int(match[2])) if match else (job_type, None)


def is_record(line: str) -> bool:
    return bool(_RECORD.fullmatch(line.strip()))


def read_rows(text: str, source: Path) -> Iterator[tuple[int, TraceRow]]:
    records = (
        (line, content.strip())
        for line, content in enumerate(lines_of(text), 1)
        if content.strip() and not content.startswith("#")
    )
    for number, (line, record) in enumerate(records, 1):
        try:
            row = _row(str(number), record)
        except ValueError as error:
            raise InputError(str(error), source, line) from None
        yield line, row


def _row(id: str, record: str) -> TraceRow:
    if not (match := _RECORD.fullmatch(record)):
        raise ValueError(
            "a Gavel job has seven fields between tabs: job type, command, step flag,"
            " needs-data flag, steps, arrival and GPUs"
        )
    job_type, steps, arrival, gpus = map(str.strip, match.groups())
    model, batch_size = split_job_type(job_type)
    return TraceRow(
        id,
        parse_duration(arrival),
        parse_positive_count(gpus),
        preemptible=True,
        model=model,
        batch_size=batch_size,
        steps=parse_number(steps),
    )
