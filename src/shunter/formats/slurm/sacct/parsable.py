"""The records of `sacct -P` and `sacct -p`."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from shunter.formats.limits import MAX_LINE_CHARACTERS, MAX_LINES_ABOVE_HEADER, MAX_SACCT_LINES
from shunter.formats.slurm.sacct.fields import (
    EXPORT_FIELDS,
    XDMOD_FIELDS,
    Record,
)
from shunter.formats.slurm.sacct.joining import Joiner
from shunter.formats.slurm.sacct.layout import FieldLayout, header_layout
from shunter.formats.text.headers import OWN_COLUMNS_ADVICE
from shunter.model.errors import InputError

_EXPORT = f"export it with sacct -P -o {','.join(EXPORT_FIELDS)}"


def find_layout(first_lines: list[str]) -> tuple[FieldLayout, int] | None:
    """The layout, and the line of its header, or 0 if it is one of those known without."""
    known = FieldLayout(EXPORT_FIELDS), FieldLayout(XDMOD_FIELDS)
    for number, line in enumerate(first_lines, 1):
        if layout := header_layout(line):
            return layout, number
        for layout in known:
            if layout.aligned(line.split("|")):
                return layout, 0
    return None


def read_records(pieces: Iterable[str], source: object) -> Iterator[Record]:
    lines = _lines(pieces, source)
    first_lines = list(islice(lines, MAX_LINES_ABOVE_HEADER + 1))
    if not (found := find_layout(first_lines)):
        raise InputError(
            f"there is no header, and the fields are neither the {len(EXPORT_FIELDS)} of"
            f" `shunter import slurm` nor the {len(XDMOD_FIELDS)} of XDMoD; put the names that"
            f" sacct was given on a first line, with | between them, or {_EXPORT}",
            source,
        )
    layout, header_line = found
    _check(layout, source, header_line)
    rest = chain(first_lines[header_line:], lines)
    if layout.is_csv:
        yield from _csv_records(rest, layout, source, header_line)
        return
    joiner = Joiner(layout)
    header = first_lines[header_line - 1] if header_line else None
    for number, line in enumerate(rest, header_line + 1):
        if (line == header or "JobID" in line) and (another := header_layout(line)):
            # Exports were joined end to end.
            yield from joiner.finish()
            _check(another, source, number)
            joiner = Joiner(another)
        else:
            yield from joiner.add(number, line)
    yield from joiner.finish()


def _csv_records(
    lines: Iterable[str], layout: FieldLayout, source: object, header_line: int
) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            line = header_line + reader.line_num
            if not any(cells) or [cell.strip().lower() for cell in cells] == layout.columns:
                continue
            if len(cells) != layout.width:
                cause = f"the row has {len(cells)} cells, not {layout.width}, as where commas"
                cause += f" separate the columns but also stand inside their values; {_EXPORT}"
                raise InputError(cause, source, line)
            yield line, layout.fields(cells)
    except csv.Error as error:
        cause = f"a quoted value is not closed properly ({error})"
        raise InputError(cause, source, header_line + reader.line_num) from None


def _check(layout: FieldLayout, source: object, line: int) -> None:
    if layout.separator == " ":
        cause = "these are sacct's fixed-width columns, which cut values short"
    elif not (layout.has("Submit") or layout.has("Eligible")):
        cause = "the header has neither Submit nor Eligible"
    elif not (layout.has("Elapsed") or (layout.has("Start") and layout.has("End"))):
        cause = "the header has neither Elapsed nor Start and End"
    elif not any(map(layout.has, ("AllocTRES", "ReqTRES", "NCPUS", "AllocGRES", "ReqGRES"))):
        cause = "the header has none of AllocTRES, ReqTRES and NCPUS, so jobs have no size"
    else:
        return
    raise InputError(f"{cause}; {_EXPORT} ({OWN_COLUMNS_ADVICE})", source, line)


def _lines(pieces: Iterable[str], source: object) -> Iterator[str]:
    rest, count = "", 0
    for piece in pieces:
        lines = (rest + piece).split("\n")
        if len(longest := max(lines, key=len)) > MAX_LINE_CHARACTERS:
            cause = f"the line is above the limit of {MAX_LINE_CHARACTERS:,} characters"
            raise InputError(cause, source, count + lines.index(longest) + 1)
        rest = lines.pop()
        if (count := count + len(lines)) > MAX_SACCT_LINES:
            raise InputError(f"the file is above the limit of {MAX_SACCT_LINES:,} lines", source)
        yield from lines
    if rest:
        yield rest
