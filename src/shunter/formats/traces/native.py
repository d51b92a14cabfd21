"""Shunter's own CSV trace."""

import csv
import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import TextIO

from shunter.formats.text import values
from shunter.formats.text.durations import parse_duration, parse_recorded_wait
from shunter.formats.text.table import Column, Table, column_key, number_column
from shunter.formats.text.values import number_text
from shunter.formats.traffic import check_groups, parse_collective, parse_traffic, phases_text
from shunter.model.errors import InputError, quoted
from shunter.model.job import WHOLE
from shunter.model.spelling import closest
from shunter.model.trace import NO_SUBMIT_TIME, SkippedRow, TraceRow
from shunter.model.traffic import Collective

REQUIRED = ("submit", "gpus")
PER_KIND = "duration@"

_NOT_MISSPELLINGS = (
    "note",
    "notes",
    "mode",
    "codes",
    "meta",
    "restarts",
    "restartcount",
    "restartcnt",
)
"""Ordinary column names that happen to resemble ours."""

_NO_TIME = frozenset(("unknown", "none", "null", "n/a", "na", "nat", "-"))


def submit_column(name: str, parse_instant: Callable[[str], float]) -> Column:
    """A row without one gets None. The column itself is among those that tell the format."""
    return number_column(name, partial(_instant, parse_instant), None)


def _instant(parse: Callable[[str], float], text: str) -> float | None:
    return None if text.lower() in _NO_TIME else parse(text)


def _parse_gpus(text: str) -> tuple[int, int]:
    """Devices, and the share of each."""
    gpus = values.parse_number(text)
    if gpus.is_integer():
        return int(gpus), WHOLE
    if gpus > 1:
        raise ValueError(f"{quoted(text)} is neither whole nor a fraction of one device")
    return 1, max(1, round(gpus * WHOLE))


def _parse_time_limit(text: str) -> float | None:
    """As in Slurm, 0 and UNLIMITED mean no limit."""
    return None if text.lower() == "unlimited" else parse_duration(text) or None


# In the order of TraceRow's fields, on either side of `share`, so that rows are built by position.
_BEFORE_SHARE = (
    Column("user", default=""),
    Column("team", default=""),
    Column("kind", values.parse_kinds, ()),
    number_column("nodes", values.parse_node_count, None),
)
_AFTER_SHARE = (
    number_column("cpus", values.parse_cpu_milli, 0),
    number_column("memory", values.parse_memory_mib, 0),
    number_column("time_limit", _parse_time_limit, None),
    number_column("priority", values.parse_integer, 0),
    Column("preemptible", values.parse_truth, False),
    Column("model", default=None),
    number_column("batch_size", values.parse_positive_count, None),
    number_column("steps", values.parse_number, None),
    Column("name", default=""),
)
_NETWORK = (
    number_column("iteration_ms", values.parse_milliseconds, None),
    number_column("comm_ms", str, ""),
    Column("collective", parse_collective, Collective.RING),
    number_column("parameters", values.parse_number, None),
)
_SITE = tuple(Column(name, default="") for name in ("partition", "qos", "constraint"))
_RESTART = number_column("restart_cost", parse_duration, None)
COLUMNS = (
    *("id", "submit", "gpus", "duration", "start", "end", "wait", "restart_cost"),
    *(column.name for column in (*_BEFORE_SHARE, *_AFTER_SHARE, *_NETWORK, *_SITE)),
)
_parse_repeated_traffic = lru_cache(maxsize=1024)(parse_traffic)


def read_rows(table: Table) -> Iterator[tuple[int, TraceRow | SkippedRow]]:
    parse_instant = table.instant_parser().parse
    kinds = _kinds_with_a_column(table)
    columns = (
        Column("id") if "id" in table else Column("id", default=""),
        submit_column("submit", parse_instant),
        number_column("gpus", _parse_gpus),
        number_column("duration", parse_duration, None),
        *_BEFORE_SHARE,
        *_AFTER_SHARE,
    )
    has_durations = bool(kinds) or "duration" in table or ("model" in table and "steps" in table)
    if not table.has_own_names:
        known = [column.name for column in (*columns, *_NETWORK, _RESTART)]
        _refuse_near_misses(table, known if has_durations else [*known, "start", "end"])
    times = _run_time_columns(table, parse_instant, has_durations)
    if not has_durations and len(times) < 2:
        raise table.header_error(
            "the header needs 'duration', or 'start' and 'end', or 'duration@KIND' columns, or"
            " 'model' and 'steps'; --columns maps other names, as in duration=Elapsed"
        )
    per_kind = [number_column(PER_KIND + kind, parse_duration, math.inf) for kind in kinds]
    # Other logs use `parameters` for a job's arguments, and a size is of no use without a period.
    network = _NETWORK if "iteration_ms" in table else _NETWORK[:2] if "comm_ms" in table else ()
    wait = [number_column("wait", parse_recorded_wait, None)] if "wait" in table else []
    restart = [_RESTART] if _RESTART.name in table else []
    site = _SITE if any(column.name in table for column in _SITE) else ()
    after_kinds = len(columns) + len(kinds)
    prefers_times = len(times) > 1 and not table.is_renamed("duration")
    starts_show_waits = not wait and not table.are_one("start", "submit")
    rows = table.rows([*columns, *per_kind, *network, *restart, *site, *wait, *times])
    for number, (line, cells) in enumerate(rows, 1):
        id, submit_s, (devices, share), duration_s, *optional = cells[: len(columns)]
        optional.insert(len(_BEFORE_SHARE), share)
        durations_s = dict(zip(kinds, cells[len(columns) :], strict=False)) if kinds else None
        row = TraceRow(id or str(number), submit_s, devices, duration_s, durations_s, *optional)
        if submit_s is None:
            yield line, SkippedRow(row.id, NO_SUBMIT_TIME, row.user)
            continue
        if times:
            row = row._replace(duration_s=None) if prefers_times else row
            timed = _with_run_times(row, cells[-len(times) :], starts_show_waits)
            if isinstance(timed, SkippedRow):
                yield line, timed
                continue
            row, cells = timed, cells[: -len(times)]
        if cause := _contradiction(row):
            raise InputError(cause, table.source, line)
        if wait:
            row = row._replace(recorded_wait_s=cells.pop())
        if site:
            row = row._replace(constraint=cells.pop(), qos=cells.pop(), partition=cells.pop())
        if restart:
            row = row._replace(restart_cost_s=cells.pop())
        if network:
            try:
                row = _with_traffic(row, *cells[after_kinds:])
            except ValueError as error:
                raise InputError(f"comm_ms: {error}", table.source, line) from None
        yield line, row


def _run_time_columns(
    table: Table, parse_instant: Callable[[str], float], has_durations: bool
) -> list[Column]:
    """`start` and perhaps `end`. Beside durations they are read only if `--columns` names them."""
    names = []
    if table.is_renamed("end") or (not has_durations and "start" in table and "end" in table):
        names = ["start", "end"]
        if "start" not in table:
            raise table.header_error("'end' needs 'start'; name it in --columns")
    elif table.is_renamed("start"):
        names = ["start"]
    return [number_column(name, partial(_instant, parse_instant), None) for name in names]


def _with_run_times(
    row: TraceRow, times_s: list[float | None], shows_waits: bool
) -> TraceRow | SkippedRow:
    start_s, end_s = times_s[0], times_s[-1]
    # Databases write a Unix time of 0 for what never happened.
    if start_s is None or start_s == 0 < row.submit_s:
        return SkippedRow(row.id, "it never started", row.user, row.submit_s)
    if len(times_s) > 1 and row.duration_s is None:
        if end_s is None or end_s < start_s:
            cause = "it ends before it starts" if end_s else "it had not ended"
            return SkippedRow(row.id, cause, row.user, row.submit_s)
        row = row._replace(duration_s=end_s - start_s)
    if row.nodes and row.nodes > max(row.devices, 1):
        # It really ran, so its nodes without a device are left out.
        row = row._replace(nodes=max(row.devices, 1))
    if shows_waits and start_s >= row.submit_s:
        row = row._replace(recorded_wait_s=start_s - row.submit_s)
    return row


def _with_traffic(
    row: TraceRow,
    iteration_ms: float | None,
    comm: str,
    collective: Collective = Collective.RING,
    parameters: float | None = None,
) -> TraceRow:
    if traffic := _parse_repeated_traffic(iteration_ms or 0.0, comm, collective):
        check_groups(traffic, row.devices)
        return row._replace(traffic=traffic, parameters=parameters)
    return row._replace(
        sends_nothing=bool(comm),
        iteration_ms=iteration_ms or None,
        collective=collective,
        parameters=parameters,
    )


def _kinds_with_a_column(table: Table) -> list[str]:
    kinds = [key.removeprefix(PER_KIND) for key in table.keys if key.startswith(PER_KIND)]
    if "" in kinds:
        raise table.header_error(f"the column {PER_KIND!r} names no kind")
    return kinds


def _refuse_near_misses(table: Table, known: list[str]) -> None:
    """A misspelt optional column would otherwise be dropped without a word."""
    known_keys = set(map(column_key, known))
    # Too many ordinary columns resemble `name`: uname, fname, names.
    absent = [name for name in known if name not in table and name != "name"]
    for name in table.names:
        stem, at, kind = name.partition("@")
        if column_key(stem) in known_keys or column_key(stem) in _NOT_MISSPELLINGS:
            continue
        if like := closest(stem.strip(), ["duration"] if at else absent, cutoff=0.8):
            raise table.header_error(
                f"unknown column {quoted(name)}; did you mean {like + at + kind!r}?"
                f" If not, give --columns {like + at + kind}= to leave it unread"
            )


def _contradiction(row: TraceRow) -> str | None:
    if row.duration_s is None and not row.durations_s and (not row.model or row.steps is None):
        return "the job has no duration, nor a model and steps to give one"
    if row.nodes and row.nodes > max(row.devices, 1):
        return f"{row.devices} devices cannot be spread over {row.nodes} nodes"
    return None


def _comm_cell(row: TraceRow) -> str:
    if row.traffic:
        return phases_text(row.traffic)
    return "0" if row.sends_nothing else ""


def _collective_cell(row: TraceRow) -> str:
    if row.traffic and row.traffic.phases:
        return row.traffic.phases[0].collective
    return "" if row.collective is Collective.RING else row.collective


_CELLS: dict[str, Callable[[TraceRow], str]] = {
    "id": lambda row: row.id,
    "submit": lambda row: number_text(row.submit_s),
    "duration": lambda row: number_text(row.duration_s),
    "gpus": lambda row: number_text(row.devices * row.share / WHOLE),
    "user": lambda row: row.user,
    "team": lambda row: row.team,
    "name": lambda row: row.name,
    "kind": lambda row: "|".join(row.kinds),
    "nodes": lambda row: number_text(row.nodes),
    "cpus": lambda row: number_text(row.cpu_milli / 1000 or None),
    "memory": lambda row: number_text(row.memory_mib or None),
    "time_limit": lambda row: number_text(row.time_limit_s),
    "priority": lambda row: number_text(row.priority or None),
    "preemptible": lambda row: "true" if row.preemptible else "",
    "model": lambda row: row.model or "",
    "batch_size": lambda row: number_text(row.batch_size),
    "steps": lambda row: number_text(row.steps),
    "iteration_ms": lambda row: number_text((row.traffic or row).iteration_ms),
    "comm_ms": _comm_cell,
    "collective": _collective_cell,
    "parameters": lambda row: number_text(row.parameters),
    "restart_cost": lambda row: number_text(row.restart_cost_s),
    "partition": lambda row: row.partition,
    "qos": lambda row: row.qos,
    "constraint": lambda row: row.constraint,
    "wait": lambda row: number_text(row.recorded_wait_s),
}


def write_native(rows: Iterable[TraceRow], file: TextIO) -> None:
    """Write the columns in use, so that reading the file gives the same jobs."""
    jobs = list(rows)
    used = {*REQUIRED, *(name for name, cell in _CELLS.items() if any(map(cell, jobs)))}
    if used & {"collective", "parameters"}:
        used.add("iteration_ms")  # They are read only beside it.
    cells = {name: cell for name, cell in _CELLS.items() if name in used}
    kinds = list(dict.fromkeys(kind for job in jobs for kind in job.durations_s or ()))
    if kinds and any(job.duration_s is None and not job.durations_s for job in jobs):
        raise ValueError("one file cannot hold both per-kind durations and jobs timed by steps")
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow([*cells, *(PER_KIND + kind for kind in kinds)])
    for job in jobs:
        # An empty cell would forbid the kind, so the general duration stands in where it applies.
        per_kind = (
            number_text((job.durations_s or {}).get(kind, job.duration_s)) for kind in kinds
        )
        writer.writerow([*(cell(job) for cell in cells.values()), *per_kind])
