"""Pollux's workloads, and the measurements that they are replayed from."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shunter.formats.references.cells import parse_unbounded, stem
from shunter.formats.text.durations import parse_duration
from shunter.formats.text.table import Column, Table, number_column, read_table
from shunter.formats.text.values import parse_number, parse_positive_count, quoted
from shunter.model.errors import InputError
from shunter.model.job import Elastic
from shunter.model.speeds import Epoch, Timing, TrainingCurve
from shunter.model.trace import TraceRow

REQUIRED = ("name", "time", "application", "num_replicas", "batch_size")

KIND = "t4"
_MOST_DEVICES = 64
_MOST_DEVICE_BATCH = {"yolov3": 8}
"""Pollux's own rule, below what was measured."""


def _above_zero(text: str) -> float:
    if not (value := parse_number(text)):
        raise ValueError("it must be above zero")
    return value


def _gradient_statistic(text: str) -> float:
    """These run far past the limit on ordinary numbers, and down to zero."""
    return max(parse_unbounded(text), 1e-30)


_TIMING = (
    number_column("local_bsz", parse_positive_count),
    number_column("step_time", _above_zero),
    number_column("sync_time", parse_number),
)


def read_rows(table: Table) -> Iterator[tuple[int, TraceRow]]:
    columns = (
        Column("name"),
        number_column("time", parse_duration),
        Column("application"),
        number_column("num_replicas", parse_positive_count),
        number_column("batch_size", parse_positive_count),
    )
    for line, (name, submit_s, model, devices, batch_size) in table.rows(columns):
        row = TraceRow(name, submit_s, devices, model=model, batch_size=batch_size)
        yield line, row._replace(preemptible=True, resizable=True)


def curve_folders(path: Path) -> list[Path]:
    """The models' folders at or under a path."""
    patterns = ("placements.csv", "*/placements.csv", "traces/*/placements.csv")
    return sorted(file.parent for pattern in patterns for file in path.glob(pattern))


def read_curve(folder: Path) -> TrainingCurve:
    by_placement: dict[tuple[int, ...], list[Timing]] = {}
    by_scale: dict[int, dict[int, list[Timing]]] = {}
    where = Column("placement", parse_placement)
    for (placement,), timing in _timings(folder / "placements.csv", where):
        by_placement.setdefault(placement, []).append(timing)
    scale = (
        number_column("num_nodes", parse_positive_count),
        number_column("num_replicas", parse_positive_count),
    )
    for (nodes, devices), timing in _timings(folder / "scalability.csv", *scale):
        by_scale.setdefault(nodes, {}).setdefault(devices, []).append(timing)
    epochs = _read_epochs(folder)
    batches = [timing.device_batch for timings in by_placement.values() for timing in timings]
    most_batch = _MOST_DEVICE_BATCH.get(folder.name, max(batches))
    elastic = Elastic(1, _MOST_DEVICES, min(epochs), max(epochs), min(batches), most_batch)
    return TrainingCurve(KIND, elastic, by_placement, by_scale, epochs)


def _timings(path: Path, *keys: Column) -> Iterator[tuple[list[Any], Timing]]:
    for line, values in _rows(path, *keys, *_TIMING):
        timing = Timing(*values[len(keys) :])
        if timing.sync_s > timing.step_s:
            raise InputError("sync_time is part of step_time, so it cannot be longer", path, line)
        yield values[: len(keys)], timing


def _read_epochs(folder: Path) -> dict[int, list[Epoch]]:
    columns = [number_column("progress", _above_zero)]
    columns += [number_column(name, _gradient_statistic) for name in ("grad_sqr", "grad_var")]
    epochs = {
        size: [Epoch(*values) for _, values in _rows(file, *columns)]
        for file in folder.glob("validation-*.csv")
        if (size := validation_batch_size(file))
    }
    if len({len(rows) for rows in epochs.values()}) != 1:
        raise InputError("it needs validation-BATCH.csv files, all with as many epochs", folder)
    return dict(sorted(epochs.items()))


def validation_batch_size(path: Path) -> int | None:
    match = re.fullmatch(r"validation-([1-9]\d{0,8})", stem(path))
    return int(match[1]) if match else None


def parse_placement(text: str) -> tuple[int, ...]:
    """The devices on each node."""
    if not re.fullmatch(r"[1-9]+", text):
        raise ValueError(f"{quoted(text)} must have one digit a node, such as 124")
    return tuple(map(int, text))


def _rows(path: Path, *columns: Column) -> list[tuple[int, list[Any]]]:
    table = read_table(path, [column.name for column in columns])
    rows = list(table.rows(columns))
    if not rows:
        raise InputError("the table has no rows", path)
    return rows
