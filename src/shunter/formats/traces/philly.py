"""Microsoft's Philly trace and machine list, in their reduced CSV forms."""

from collections.abc import Iterator

from shunter.formats.clusters.builder import ClusterBuilder
from shunter.formats.text.durations import parse_duration
from shunter.formats.text.table import Column, Table, number_column
from shunter.formats.text.values import parse_count
from shunter.model.trace import TraceRow

REQUIRED = ("timestamp", "duration", "num_gpus")
REQUIRED_FOR_NODES = ("machineId", "number of GPUs")


def read_rows(table: Table) -> Iterator[tuple[int, TraceRow]]:
    columns = (
        number_column("timestamp", table.instant_parser().parse),
        number_column("duration", parse_duration),
        number_column("num_gpus", parse_count),
        Column("cluster", default=""),
    )
    for number, (line, (submit_s, duration_s, gpus, tenant)) in enumerate(table.rows(columns), 1):
        yield line, TraceRow(str(number), submit_s, gpus, duration_s, user=tenant, team=tenant)


def add_nodes(table: Table, cluster: ClusterBuilder) -> None:
    columns = (Column("machineId"), number_column("number of GPUs", parse_count))
    for line, (name, gpus) in table.rows(columns):
        with table.blaming(line):
            cluster.add([name], [("gpu", gpus)])
