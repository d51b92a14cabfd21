"""AIST's AAIC workload log."""

from collections.abc import Iterator

from shunter.formats.text.durations import parse_duration, parse_recorded_wait
from shunter.formats.text.table import Column, Table, number_column
from shunter.formats.text.values import parse_count, parse_node_count
from shunter.model.trace import TraceRow

REQUIRED = ("time_submit", "walltime", "nodes", "gpus")


def read_rows(table: Table) -> Iterator[tuple[int, TraceRow]]:
    columns = (
        Column("id", default=""),
        number_column("time_submit", table.instant_parser().parse),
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
