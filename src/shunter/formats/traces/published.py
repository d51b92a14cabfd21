"""Published traces that are CSV files."""

from collections.abc import Iterator
from math import isclose

from shunter.formats.text.durations import parse_duration, parse_recorded_wait
from shunter.formats.text.table import Column, Table, number_column
from shunter.formats.text.values import (
    parse_count,
    parse_kinds,
    parse_memory_mib,
    parse_node_count,
    parse_number,
    parse_positive_count,
)
from shunter.formats.traces.native import submit_column
from shunter.formats.traffic import parse_traffic
from shunter.model.errors import InputError, quoted
from shunter.model.job import WHOLE
from shunter.model.limits import MAX_SECONDS
from shunter.model.trace import NO_SUBMIT_TIME, SkippedRow, TraceRow

Rows = Iterator[tuple[int, TraceRow | SkippedRow]]
"""Each with its line."""

_NETWORK_STAGE = "resource_time_2"
"""Muri does not label the stages. This is the one that is zero on one GPU."""


def _aaic(table: Table) -> Rows:
    """AIST's AAIC workload log."""
    columns = (
        Column("id", default=""),
        submit_column("time_submit", table.instant_parser().parse),
        number_column("walltime", parse_duration),
        number_column("walltime_req", parse_duration, None),
        number_column("nodes", parse_node_count),
        number_column("gpus", parse_count),
        Column("user", default=""),
        Column("group", default=""),
        number_column("waittime", parse_recorded_wait, None),
    )
    for number, (line, values) in enumerate(table.rows(columns), 1):
        id, submit_s, duration_s, limit_s, nodes, gpus_per_node, user, group, wait_s = values
        if submit_s is None:
            yield line, SkippedRow(id or str(number), NO_SUBMIT_TIME, user)
            continue
        row = TraceRow(
            id or str(number),
            submit_s,
            nodes * gpus_per_node,
            duration_s,
            user=user,
            team=group,
            nodes=nodes,
            time_limit_s=limit_s or None,
            recorded_wait_s=wait_s,
        )
        yield line, row


def _philly(table: Table) -> Rows:
    """Microsoft's Philly trace, in its reduced form."""
    columns = (
        submit_column("timestamp", table.instant_parser().parse),
        number_column("duration", parse_duration),
        number_column("num_gpus", parse_count),
        Column("cluster", default=""),
    )
    for number, (line, (submit_s, duration_s, gpus, tenant)) in enumerate(table.rows(columns), 1):
        if submit_s is None:
            yield line, SkippedRow(str(number), NO_SUBMIT_TIME, tenant)
        else:
            yield line, TraceRow(str(number), submit_s, gpus, duration_s, user=tenant, team=tenant)


def _alibaba(table: Table) -> Rows:
    """The pod lists of Alibaba's 2023 GPU trace."""
    times = "creation_time", "scheduled_time", "deletion_time"
    if missing := [name for name in times if name not in table]:
        raise table.header_error(
            f"this pod list cannot be replayed, as it lacks the times {', '.join(missing)};"
            " use one with times, such as openb_pod_list_default.csv"
        )
    parse_instant = table.instant_parser().parse
    columns = (
        Column("name"),
        submit_column("creation_time", parse_instant),
        number_column("scheduled_time", parse_instant, None),
        number_column("deletion_time", parse_instant, None),
        number_column("num_gpu", parse_count),
        number_column("gpu_milli", parse_count),
        Column("gpu_spec", parse_kinds, ()),
        number_column("cpu_milli", parse_count),
        number_column("memory_mib", parse_memory_mib),
    )
    for line, values in table.rows(columns):
        name, created, scheduled, deleted, gpus, gpu_milli, kinds, cpu_milli, memory_mib = values
        if gpus == 1 and not 0 < gpu_milli <= WHOLE:
            raise InputError(f"gpu_milli: must be from 1 to {WHOLE}", table.source, line)
        if cause := NO_SUBMIT_TIME if created is None else _why_unusable(scheduled, deleted):
            yield line, SkippedRow(name, cause, submit_s=created)
            continue
        row = TraceRow(
            name,
            created,
            gpus,
            deleted - scheduled,
            kinds=kinds if gpus else (),
            share=gpu_milli if gpus == 1 else WHOLE,
            cpu_milli=cpu_milli,
            memory_mib=memory_mib,
            recorded_wait_s=scheduled - created if scheduled >= created else None,
        )
        yield line, row


def _why_unusable(scheduled_s: float | None, deleted_s: float | None) -> str | None:
    if scheduled_s is None:
        return "never scheduled"
    if deleted_s is None:
        return "no deletion time"
    return "no positive lifetime" if deleted_s <= scheduled_s else None


def _parse_seconds(milliseconds: str) -> float:
    if (seconds := parse_number(milliseconds) / 1000) > MAX_SECONDS:
        raise ValueError(f"{quoted(milliseconds)} ms is above the limit of {MAX_SECONDS:,.0f} s")
    return seconds


def _muri(table: Table) -> Rows:
    """Muri's traces. All their times are milliseconds."""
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


def _pollux(table: Table) -> Rows:
    """Pollux's workloads, whose work is that of their models' training curves."""
    columns = (
        Column("name"),
        number_column("time", parse_duration),
        Column("application"),
        number_column("num_replicas", parse_positive_count),
        number_column("batch_size", parse_positive_count),
        number_column("restart_cost", parse_duration, None),
    )
    for line, (name, submit_s, model, devices, batch_size, restart_s) in table.rows(columns):
        row = TraceRow(name, submit_s, devices, model=model, batch_size=batch_size)
        yield line, row._replace(preemptible=True, resizable=True, restart_cost_s=restart_s)


_MURI = "num_gpu", "submit_time", "duration", "model_name", "iterations", "iteration_time"
TABLES = {
    "aaic": (("time_submit", "walltime", "nodes", "gpus"), _aaic),
    "philly": (("timestamp", "duration", "num_gpus"), _philly),
    "alibaba": (("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"), _alibaba),
    "pollux": (("name", "time", "application", "num_replicas", "batch_size"), _pollux),
    "muri": ((*_MURI, _NETWORK_STAGE), _muri),
}
"""By name: the columns by which each is recognised, and its reader."""
