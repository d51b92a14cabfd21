"""Muri's job traces. All their times are milliseconds."""

from collections.abc import Iterator
from math import isclose

from shunter.formats.text.table import Column, Table, number_column
from shunter.formats.text.values import parse_number, parse_positive_count, quoted
from shunter.formats.traffic import parse_traffic
from shunter.model.errors import InputError
from shunter.model.limits import MAX_SECONDS
from shunter.model.trace import TraceRow

_NETWORK_STAGE = "resource_time_2"
"""Its authors do not label the stages. This is the one that is zero on one GPU."""
REQUIRED = (
    "num_gpu",
    "submit_time",
    "duration",
    "model_name",
    "iterations",
    "iteration_time",
    _NETWORK_STAGE,
)


def _parse_seconds(milliseconds: str) -> float:
    if (seconds := parse_number(milliseconds) / 1000) > MAX_SECONDS:
        raise ValueError(f"{quoted(milliseconds)} ms is above the limit of {MAX_SECONDS:,.0f} s")
    return seconds


def read_rows(table: Table) -> Iterator[tuple[int, TraceRow]]:
    columns = (
        Column("job_id", default=""),
        number_column("submit_time", _parse_seconds),
        number_column("num_gpu", parse_positive_count),
        number_column("duration", _parse_seconds),
        Column("model_name"),
        number_column("batch_size", parse_positive_count, None),
        number_column("iterations", parse_number),
        number_column("iteration_time", parse_number),
        number_column(_NETWORK_STAGE, parse_number),
    )
    for number, (line, cells) in enumerate(table.rows(columns), 1):
        id, submit_s, gpus, duration_s, model, batch_size, steps, iteration_ms, network_ms = cells
        try:
            traffic = parse_traffic(iteration_ms, str(network_ms), None)
        except ValueError as error:
            raise InputError(f"{_NETWORK_STAGE}: {error}", table.source, line) from None
        # Short jobs last up to twice their iterations, and would teach a false speed.
        agrees = isclose(steps * iteration_ms / 1000, duration_s, rel_tol=0.01)
        row = TraceRow(
            id or str(number),
            submit_s,
            gpus,
            duration_s,
            model=model,
            batch_size=batch_size,
            steps=steps if agrees else None,
            traffic=traffic,
        )
        yield line, row
