"""Our own table of references, which holds everything that the database does."""

from pathlib import Path

from shunter.formats.references.records import COLUMNS, add_record, records_of
from shunter.formats.text.table import Column, Table, number_column
from shunter.formats.text.text_file import blaming
from shunter.formats.text.values import parse_count, parse_unbounded
from shunter.formats.traces.results import Cell, write_csv
from shunter.model.references import References

REQUIRED = ("record", "model")

_ESCAPED = tuple(f"'{start}" for start in "=+-@\t\r'")


def write(references: References, path: Path) -> None:
    rows = ([_cell(record.get(name)) for name in COLUMNS] for record in records_of(references))
    write_csv(path, ",".join(COLUMNS), rows)


def read(table: Table) -> References:
    found = References()
    columns = [
        Column(name, _text, None)
        if type is str
        else number_column(name, parse_count if type is int else parse_unbounded, None)
        for name, type in COLUMNS.items()
    ]
    for line, values in table.rows(columns):
        record = dict(zip(COLUMNS, values, strict=True))
        record["record"] = (record["record"] or "").lower()
        record["origin"] = record["origin"] or f"table: {table.source.name}"
        with blaming(table.source, line):
            add_record(record, found)
    return found


def _cell(value: Cell) -> Cell:
    """The writer puts an apostrophe before a formula, so one that was there already needs two."""
    return f"'{value}" if isinstance(value, str) and value.startswith("'") else value


def _text(cell: str) -> str:
    return cell[1:] if cell.startswith(_ESCAPED) else cell
