"""The records of `sacct -P` and `sacct -p`."""

from collections.abc import Iterable, Iterator, Sequence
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
from shunter.formats.slurm.sacct.layout import FieldLayout, header_layout
from shunter.formats.text.table import OWN_COLUMNS_ADVICE, csv_records
from shunter.model.errors import InputError

_EXPORT = f"export it with sacct -P -o {','.join(EXPORT_FIELDS)}"

_MOST_LINES_IN_A_RECORD = 200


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
    joiner = _Joiner(layout)
    header = first_lines[header_line - 1] if header_line else None
    for number, line in enumerate(rest, header_line + 1):
        if (line == header or "JobID" in line) and (another := header_layout(line)):
            # Exports were joined end to end.
            yield from joiner.finish()
            _check(another, source, number)
            joiner = _Joiner(another)
        else:
            yield from joiner.add(number, line)
    yield from joiner.finish()


def _csv_records(
    lines: Iterable[str], layout: FieldLayout, source: object, header_line: int
) -> Iterator[Record]:
    for line, cells in csv_records(lines, layout.separator, source, header_line + 1):
        if not any(cells) or [cell.strip().lower() for cell in cells] == layout.columns:
            continue
        if len(cells) != layout.width:
            cause = f"the row has {len(cells)} cells, not {layout.width}, as where commas"
            cause += f" separate the columns but also stand inside their values; {_EXPORT}"
            raise InputError(cause, source, line)
        yield line, layout.fields(cells)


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


class _Joiner:
    """Makes records of lines, where free text may hold line ends.

    It keeps the latest record back, as the lines after it may show that it was only a start.
    """

    def __init__(self, layout: FieldLayout) -> None:
        self._layout = layout
        self._latest: Sequence[Record] = ()
        self._latest_text = ""
        self._loose: list[str] = []
        """The lines since, which make no record yet."""
        self._loose_from = 0

    def add(self, number: int, line: str) -> Sequence[Record]:
        """The records that this line shows to be complete."""
        layout = self._layout
        cells = line.split(layout.separator)
        if len(cells) == layout.width and not self._loose:
            if not any(cells):
                return ()  # A spreadsheet's empty row.
            done, self._latest = self._latest, ((number, layout.fields(cells)),)
            self._latest_text = line
            return done
        if record := layout.aligned(cells):
            return self._begin(number, record, line)
        if self._join(line):
            return ()
        if self._loose and (record := self._aligned(text := "\n".join((*self._loose, line)))):
            self._loose = []
            return self._begin(self._loose_from, record, text)
        is_full = (
            len(self._loose) >= _MOST_LINES_IN_A_RECORD
            or sum(map(len, self._loose)) > MAX_LINE_CHARACTERS
        )
        done = self.finish() if is_full or layout.opens_record(cells) else ()
        self._loose_from = self._loose_from if self._loose else number
        self._loose.append(line)
        return done

    def _join(self, line: str) -> bool:
        """To the latest record, if that only looked whole as its text holds separators too."""
        layout, lines = self._layout, (*self._loose, line)
        if not self._latest or layout.has_text_at_an_end:
            return False
        if layout.opens_record(lines[0].split(layout.separator)):
            return False
        text = "\n".join((self._latest_text, *lines))
        if len(text) > MAX_LINE_CHARACTERS or not (record := self._aligned(text)):
            return False
        self._latest, self._latest_text, self._loose = ((self._latest[0][0], record),), text, []
        return True

    def _aligned(self, text: str) -> Cells | Unreadable | None:
        return self._layout.aligned(text.split(self._layout.separator))

    def _begin(self, number: int, record: Cells | Unreadable, text: str) -> Sequence[Record]:
        done = self.finish()
        self._latest, self._latest_text = ((number, record),), text
        return done

    def finish(self) -> Sequence[Record]:
        done = [*self._latest, *self._leftovers()]
        self._latest, self._loose = (), []
        return done

    def _leftovers(self) -> Iterator[Record]:
        layout = self._layout
        for number, line in enumerate(self._loose, self._loose_from):
            cells = line.split(layout.separator)
            if not line.strip(f" \t{layout.separator}"):
                continue
            if len(cells) == layout.width:
                yield number, layout.fields(cells)
            elif (
                len(cells) < layout.width / 2
                and layout.has_text_at_an_end
                and not layout.opens_record(cells)
            ):
                yield number, RestOfName()
            else:
                yield number, Unreadable(f"it has {len(cells)} fields, not {layout.width}")
