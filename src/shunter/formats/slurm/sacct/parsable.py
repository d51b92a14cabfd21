"""The records of `sacct -P` and `sacct -p`, which may run over several lines."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from shunter.formats.limits import MAX_LINE_CHARACTERS, MAX_LINES_ABOVE_HEADER, MAX_SACCT_LINES
from shunter.formats.slurm.sacct.fields import (
    EXPORT_FIELDS,
    XDMOD_FIELDS,
    Cells,
    Record,
    RestOfName,
    Unreadable,
)
from shunter.formats.slurm.sacct.layout import AmbiguousError, Layout, header_layout
from shunter.model.errors import InputError

_EXPORT = f"export it with sacct -P -o {','.join(EXPORT_FIELDS)}"
_AMBIGUOUS = Unreadable("its free text holds separators, so that it can be read in two ways")
_MOST_LINES_IN_A_RECORD = 200


def find_layout(first_lines: list[str]) -> tuple[Layout, int] | None:
    """The layout, and the line of its header, or 0 if it is one of those known without."""
    known = Layout(EXPORT_FIELDS), Layout(XDMOD_FIELDS)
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
    held = _HeldLines(layout)
    header = first_lines[header_line - 1] if header_line else None
    for number, line in enumerate(chain(first_lines[header_line:], lines), header_line + 1):
        cells = line.split(layout.separator)
        if (line == header or "JobID" in line) and (another := header_layout(line)):
            # Exports were joined end to end.
            yield from held.give_up()
            _check(another, source, number)
            layout, held = another, _HeldLines(another)
        elif len(cells) == layout.width and not held.lines:
            yield number, layout.fields(cells)
        else:
            yield from held.add(number, line, cells)
    yield from held.give_up()


def _check(layout: Layout, source: object, line: int) -> None:
    if layout.separator == " ":
        cause = "these are sacct's fixed-width columns, which cut values short"
    elif layout.separator == "," and any(map(layout.has, ("ReqTRES", "AllocTRES", "NodeList"))):
        cause = "commas separate these columns, but also stand inside their values"
    elif not (layout.has("Submit") or layout.has("Eligible")):
        cause = "the header has neither Submit nor Eligible"
    elif not (layout.has("Elapsed") or (layout.has("Start") and layout.has("End"))):
        cause = "the header has neither Elapsed nor Start and End"
    elif not any(map(layout.has, ("AllocTRES", "ReqTRES", "NCPUS", "AllocGRES", "ReqGRES"))):
        cause = "the header has none of AllocTRES, ReqTRES and NCPUS, so jobs have no size"
    else:
        return
    raise InputError(f"{cause}; {_EXPORT}", source, line)


class _HeldLines:
    """The start of a record whose free text holds a line end, until the rest has come."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._first = 0
        self.lines: list[str] = []

    def add(self, number: int, line: str, cells: list[str]) -> Iterator[Record]:
        layout = self._layout
        if record := self._record(cells):
            yield from self.give_up()
            yield number, record
        elif self.lines:
            self.lines.append(line)
            text = "\n".join(self.lines)
            if record := self._record(text.split(layout.separator)):
                self.lines = []
                yield self._first, record
            elif len(cells) >= layout.width or (len(cells) > 2 and layout.opens_record(cells)):
                self.lines.pop()
                yield from self.give_up()
                yield from self.add(number, line, cells)
            elif len(self.lines) >= _MOST_LINES_IN_A_RECORD or len(text) > MAX_LINE_CHARACTERS:
                yield from self.give_up()
        elif line.strip(f" \t{layout.separator}"):
            self._first, self.lines = number, [line]

    def _record(self, cells: list[str]) -> Cells | Unreadable | None:
        with suppress(AmbiguousError):
            return self._layout.aligned(cells)
        return _AMBIGUOUS

    def give_up(self) -> Iterator[Record]:
        layout, lines, self.lines = self._layout, self.lines, []
        for number, line in enumerate(lines, self._first):
            cells = line.split(layout.separator)
            is_short = len(cells) < layout.width / 2
            if not line.strip():
                continue
            if is_short and layout.has_text_at_an_end and not layout.opens_record(cells):
                yield number, RestOfName()
            elif len(cells) == layout.width:
                yield number, layout.fields(cells)
            else:
                yield number, Unreadable(f"it has {len(cells)} fields, not {layout.width}")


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
