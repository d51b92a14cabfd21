"""A job's duration and wait, in a log that says when it started and ended."""

from collections.abc import Callable

from shunter.formats.text.table import Column, Table, number_column
from shunter.model.trace import SkippedRow, TraceRow

_NO_TIME = frozenset(("unknown", "none", "null", "n/a", "na", "nat", "-"))


def run_time_columns(
    table: Table, parse_instant: Callable[[str], float], has_durations: bool
) -> list[Column]:
    """`start` and perhaps `end`. Beside durations they are read only if `--columns` names them."""

    def parse(text: str) -> float | None:
        return None if text.lower() in _NO_TIME else parse_instant(text)

    names = []
    if table.is_renamed("end") or (not has_durations and "start" in table and "end" in table):
        names = ["start", "end"]
        if "start" not in table:
            raise table.header_error("'end' needs 'start'; name it in --columns")
    elif table.is_renamed("start"):
        names = ["start"]
    return [number_column(name, parse, None) for name in names]


def with_run_times(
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
    if shows_waits and start_s >= row.submit_s:
        row = row._replace(recorded_wait_s=start_s - row.submit_s)
    return row
