"""Alibaba's 2023 GPU trace: pod lists and the node list."""

from collections.abc import Iterator

from shunter.formats.clusters.builder import ClusterBuilder
from shunter.formats.text.table import Column, Table, number_column
from shunter.formats.text.values import parse_count, parse_kinds, parse_memory_mib
from shunter.model.errors import InputError
from shunter.model.job import WHOLE
from shunter.model.trace import SkippedRow, TraceRow

REQUIRED = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
REQUIRED_FOR_NODES = ("sn", "cpu_milli", "memory_mib", "gpu", "model")
_TIMES = ("creation_time", "scheduled_time", "deletion_time")


def read_rows(table: Table) -> Iterator[tuple[int, TraceRow | SkippedRow]]:
    if missing := [name for name in _TIMES if name not in table]:
        raise table.header_error(
            f"this pod list cannot be replayed, as it lacks the times {', '.join(missing)};"
            " use one with times, such as openb_pod_list_default.csv"
        )
    parse_instant = table.instant_parser().parse
    columns = (
        Column("name"),
        number_column("creation_time", parse_instant),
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
        if cause := _why_unusable(scheduled, deleted):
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


def add_nodes(table: Table, cluster: ClusterBuilder) -> None:
    columns = (
        Column("sn"),
        Column("model", default="gpu"),
        number_column("gpu", parse_count),
        number_column("cpu_milli", parse_count),
        number_column("memory_mib", parse_memory_mib),
    )
    for line, (name, kind, gpus, cpu_milli, memory_mib) in table.rows(columns):
        with table.blaming(line):
            cluster.add([name], [(kind, gpus)], cpu_milli, memory_mib)
