"""Reading a trace in any of the known formats."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from shunter.formats.limits import MAX_LINES_ABOVE_HEADER
from shunter.formats.slurm.sacct.history import read_history
from shunter.formats.slurm.sacct.records import is_sacct, opening_text, refuse_if_reworded
from shunter.formats.text.instants import are_spreadsheet_days
from shunter.formats.text.notation import INSTANT_UNITS, Notation
from shunter.formats.text.table import (
    OWN_COLUMNS_ADVICE,
    Table,
    find_header,
    find_table,
    incomplete_header,
)
from shunter.formats.text.text_file import check_rows, lines_of, read_chunks, text_of
from shunter.formats.traces import native
from shunter.formats.traces.headerless import HEADERLESS
from shunter.formats.traces.published import TABLES, Rows
from shunter.model.errors import InputError, quoted
from shunter.model.spelling import suggestion
from shunter.model.trace import Trace, TraceRow

_TABLES = {"native": (native.REQUIRED, native.read_rows), **TABLES}
FORMATS = (*_TABLES, *HEADERLESS, "sacct")


def read_trace(
    path: Path,
    format: str | None = None,
    columns: Mapping[str, str] | None = None,
    notation: Notation = frozenset(),
) -> Trace:
    """Read the whole trace. Without `format`, its header or content says which it is.

    `columns` gives the file's own names for native columns.
    """
    if columns and format not in (None, "native"):
        raise InputError("--columns maps a file to the native format; leave out --format")
    if format is not None and format not in FORMATS:
        raise InputError(f"unknown trace format {quoted(format)}; {suggestion(format, FORMATS)}")
    with _garbage_collector_paused():
        trace = _read(path, "native" if columns else format, columns or {}, notation)
    if not trace.rows and not trace.skipped:
        raise InputError("the trace has no jobs", path)
    if notation.isdisjoint(INSTANT_UNITS) and are_spreadsheet_days(
        [row.submit_s for row in trace.rows]
    ):
        raise InputError(
            "the submit times look like a spreadsheet's day numbers; save them as"
            f" YYYY-MM-DD HH:MM:SS, or give --notation {' or '.join(INSTANT_UNITS)}",
            path,
        )
    return trace


def _read(path: Path, format: str | None, columns: Mapping[str, str], notation: Notation) -> Trace:
    rest = read_chunks(path)
    head = next(rest, b"")
    chunks = chain([head], rest)
    if format == "sacct" or (format is None and _is_sacct(head)):
        return read_history(chunks, path, notation)
    text = text_of(chunks, path)
    check_rows(text, path)
    if format is None and not find_header(text, [each for each, _ in _TABLES.values()]):
        refuse_if_reworded(opening_text(head), path)
    if columns:
        format, rows = "native", native.read_rows(_mapped_table(text, path, columns, notation))
    else:
        format, rows = _open(text, path, format, notation)
    trace = Trace(str(path), format, [], [], nodes_are_advice=format == "aaic")
    first_lines: dict[str, int] = {}
    for line, row in rows:
        if (first := first_lines.setdefault(row.id, line)) != line:
            cause = f"the id {quoted(row.id)} is already used on line {first}"
            raise InputError(cause, trace.source, line)
        if isinstance(row, TraceRow):
            trace.rows.append(row)
        else:
            trace.skipped.append(row)
    return trace


def _is_sacct(head: bytes) -> bool:
    """A native trace may have columns that are named as sacct's are."""
    text = opening_text(head)
    return is_sacct(text) and not find_header(text, [native.REQUIRED])


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """Rows hold no cycles, and looking for some among them takes a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _mapped_table(text: str, path: Path, columns: Mapping[str, str], notation: Notation) -> Table:
    own_names = filter(None, ({name: name for name in native.REQUIRED} | dict(columns)).values())
    required = tuple(dict.fromkeys(own_names))
    if header := find_header(text, [required]):
        return Table(text, path, header[1], notation, columns)
    raise incomplete_header(text, path, [required], least_share=0) or InputError(
        f"no header names the columns of --columns: {', '.join(required)}", path
    )


def _open(text: str, path: Path, format: str | None, notation: Notation) -> tuple[str, Rows]:
    names = {required: name for name, (required, _) in _TABLES.items() if format in (None, name)}
    if found := find_table(text, path, names, notation):
        name = names[found[0]]
        return name, _TABLES[name][1](found[1])
    first_lines = [line.strip() for line in islice(lines_of(text), MAX_LINES_ABOVE_HEADER + 1)]
    for name, each in HEADERLESS.items():
        if format == name or (format is None and any(map(each.record.fullmatch, first_lines))):
            return name, each.read_rows(text, path)
    advice = f" ({OWN_COLUMNS_ADVICE})" if native.REQUIRED in names else ""
    if error := incomplete_header(text, path, names, advice):
        raise error
    if format:
        raise InputError(f"no header names the columns {', '.join(*names)}{advice}", path)
    raise InputError(
        f"not a trace in a known format ({', '.join(FORMATS)});"
        f" a native trace has the header id,submit,duration,gpus{advice}",
        path,
    )
