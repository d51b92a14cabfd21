"""Which cell of a parsable record is which field, even where free text holds separators."""

import re
import string
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import itemgetter

from shunter.formats.slurm.sacct.fields import FIELDS, FREE_TEXT, Cells, Unreadable, shape_of
from shunter.formats.text.table import sniff_separator

_ID_COLUMN = re.compile(r"\bjobid(?:raw)?\b", re.IGNORECASE)
_SEPARATORS = "\t" + re.sub("[\"'_]", "", string.punctuation)
_COLUMN = re.compile(r"[a-z]\w*|\W*")
"""The middle of a delimiter such as `^|^` is a column that nothing reads."""
_AMBIGUOUS = Unreadable("its free text holds separators, so that it can be read in two ways")


class FieldLayout:
    """An export's columns, and which of them gives each field."""

    def __init__(
        self, columns: Iterable[str], separator: str = "|", is_quoted: bool = False
    ) -> None:
        written = list(columns)
        self.columns = [column.strip(' "').lower() for column in written]
        self._is_padded = any(" " in column for column in written)
        self.separator = separator
        self.width = len(self.columns)
        self._places = [self._place(name, *field.stand_ins) for name, field in FIELDS.items()]
        self._pick = itemgetter(*self._places)
        self._shapes = [shape_of(column) for column in self.columns]
        free = [at for at, column in enumerate(self.columns) if column in FREE_TEXT]
        self._runs = [range(a + 1, b) for a, b in pairwise((-1, *free, self.width))]
        """The columns before, between and after those of free text."""
        holds_commas = any(map(self.has, ("ReqTRES", "AllocTRES", "NodeList")))
        self.is_csv = is_quoted or (separator == "," and holds_commas)
        """Whether a spreadsheet saved it again, as sacct itself quotes nothing."""

    def _place(self, *names: str) -> int:
        """An absent field is read from an empty cell past the end of each record."""
        present = (self.columns.index(n) for n in map(str.lower, names) if n in self.columns)
        return next(present, self.width)

    def has(self, field: str) -> bool:
        return self._places[list(FIELDS).index(field)] < self.width

    @property
    def has_text_at_an_end(self) -> bool:
        named = [column for column in self.columns if column]  # With -p the last has no name.
        return not FREE_TEXT.isdisjoint((named[0], named[-1]))

    def fields(self, cells: list[str]) -> Cells:
        """Of a record that has exactly one cell a column."""
        if self._is_padded:
            cells = [cell.strip() for cell in cells]
        cells.append("")
        return self._pick(cells)  # type: ignore[no-any-return]

    def opens_record(self, cells: Sequence[str]) -> bool:
        """Whether these are a record's first cells, its id among them. The last may be cut."""
        lead = self._runs[0][: len(cells) - 1]
        return self._places[0] in lead and self._fits(lead, cells, 0)

    def aligned(self, cells: list[str]) -> Cells | Unreadable | None:
        """Of a record whose free text may have taken up more cells. None if it is no record."""
        extra = len(cells) - self.width
        if extra < 0 or (earliest := self._shifts(cells, extra, latest=False)) is None:
            return None
        first = self._values(cells, earliest)
        last = self._values(cells, self._shifts(cells, extra, latest=True) or earliest)
        readings = list(zip(FIELDS, first, last, strict=True))
        if any(one != other and name.lower() not in FREE_TEXT for name, one, other in readings):
            return _AMBIGUOUS
        # A job is of use without its name and its constraints.
        return tuple(one if one == other else "" for _, one, other in readings)

    def _shifts(self, cells: Sequence[str], extra: int, latest: bool) -> list[int] | None:
        """How far each run of columns has moved, if all move as little, or as much, as can be."""
        lead, tail = self._runs[0], self._runs[-1]
        if not (self._fits(lead, cells, 0) and self._fits(tail, cells, extra)):
            return None
        if len(self._runs) == 1:
            return None if extra else [0]
        shift, shifts = extra if latest else 0, []
        for run in self._runs[-2:0:-1] if latest else self._runs[1:-1]:
            while not self._fits(run, cells, shift):
                shift += -1 if latest else 1
                if not 0 <= shift <= extra:
                    return None
            shifts.append(shift)
        return [0, *sorted(shifts), extra]

    def _fits(self, run: range, cells: Sequence[str], shift: int) -> bool:
        return all(self._shapes[at].fullmatch(cells[at + shift]) for at in run)

    def _values(self, cells: list[str], shifts: list[int]) -> Cells:
        values: list[str] = []
        taken = 0
        for number, (run, shift) in enumerate(zip(self._runs, shifts, strict=True)):
            if number:
                values.append(self.separator.join(cells[taken : run.start + shift]))
            taken = run.stop + shift
            values += cells[run.start + shift : taken]
        return self.fields(values)


def header_layout(line: str) -> FieldLayout | None:
    """If the line is a header. It also shows what `--delimiter` was."""
    if not _ID_COLUMN.search(line):
        return None
    # Without one these are fixed-width columns, which are refused.
    separator = sniff_separator(line, _SEPARATORS) or " "
    layout = FieldLayout(line.split(separator), separator, is_quoted='"' in line)
    if not all(map(_COLUMN.fullmatch, layout.columns)):
        return None
    return layout if sum(map(layout.has, FIELDS)) >= 3 else None
