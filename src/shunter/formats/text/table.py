"""CSV files: finding the header, which may lie below titles, and the rows as typed values."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from operator import getitem, itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from shunter.formats.limits import MAX_LINES_ABOVE_HEADER
from shunter.formats.text.instants import InstantParser
from shunter.formats.text.notation import Notation, NumberStyle, with_remedy
from shunter.formats.text.text_file import lines_of, read_rows_text
from shunter.formats.text.values import plain_name
from shunter.model.errors import InputError
from shunter.model.spelling import closest

_NO_DEFAULT = object()
_TOTALS = frozenset(("Total", "TOTAL", "Totals", "Grand Total"))
_CELLS_REMEMBERED = 20_000

_SEPARATORS = ",;\t|"
_SNIFFED_CHARACTERS = 1000
"""Of a header. The time that `csv.Sniffer` takes grows with the square of this."""
OWN_COLUMNS_ADVICE = (
    "for a site's own CSV, give its names as in --columns submit=Queued,duration=Elapsed,gpus=NGPU"
)

Required = tuple[str, ...]
"""The columns that a kind of table must have, and by which it is recognised."""


class Column(NamedTuple):
    """A column that a reader asks for, and how its cells are parsed."""

    name: str
    parse: Callable[[str], object] = str
    default: object = _NO_DEFAULT
    """For an empty cell or an absent column. Without one, both are errors."""
    numeric: bool = False
    """Whether a comma may be a decimal mark."""


def number_column(
    name: str, parse: Callable[[str], object], default: object = _NO_DEFAULT
) -> Column:
    return Column(name, parse, default, numeric=True)


@dataclass(eq=False)
class _ParsedCells(dict[str, object]):
    """One column's values by their text. Logs repeat themselves, so most cells cost a look-up."""

    _column: Column
    _style: NumberStyle
    _explain: Callable[[ValueError], str]

    def __missing__(self, cell: str) -> object:
        name, parse, value, numeric = self._column
        if text := cell.strip() if numeric else plain_name(cell):
            try:
                value = parse(self._style.plain(text) if numeric and not text.isdigit() else text)
            except ValueError as error:
                raise ValueError(f"{name}: {self._explain(error)}") from None
        elif value is _NO_DEFAULT:
            raise ValueError(f"{name}: the cell is empty")
        if len(self) < _CELLS_REMEMBERED:
            self[cell] = value
        return value


class Table:
    """A CSV file whose header is known, read a row at a time."""

    def __init__(
        self,
        text: str,
        source: Path,
        header_line: int,
        notation: Notation | None = None,
        own_names: Mapping[str, str] | None = None,
    ) -> None:
        """`notation` is None for a file to which no `--notation` applies. `own_names` gives the
        file's name for a column that readers know by another; an empty one hides the column.
        """
        self._notation = notation
        self._own_names = {column_key(name): own for name, own in (own_names or {}).items()}
        self.source = source
        self.header_line = header_line
        self.has_own_names = bool(own_names)
        self._text = text
        header = next(islice(lines_of(text), header_line - 1, None))
        # The header alone decides: titles and decimal commas would mislead the sniffer.
        if not (separator := sniff_separator(header, _SEPARATORS)):
            raise self.header_error("cannot tell what separates the columns")
        self._separator = separator
        self._header = next(self._records())[1]
        self.names = [name.strip() for name in self._header]
        self._keys = [column_key(name) for name in self.names]

    def __contains__(self, name: str) -> bool:
        return self._key(name) is not None

    @property
    def keys(self) -> list[str]:
        """Of every column that can be asked for."""
        return [key for key in dict.fromkeys((*self._keys, *self._own_names)) if key in self]

    def is_renamed(self, name: str) -> bool:
        return bool(self._own_names.get(column_key(name)))

    def are_one(self, name: str, other: str) -> bool:
        return self._key(name) == self._key(other)

    def instant_parser(self) -> InstantParser:
        return InstantParser(self._notation or frozenset())

    def _own_name(self, name: str) -> str:
        return self._own_names.get(column_key(name), name)

    def _key(self, name: str) -> str | None:
        own = self._own_name(name)
        return key if own and (key := column_key(own)) in self._keys else None

    def header_error(self, cause: str) -> InputError:
        return InputError(cause, self.source, self.header_line)

    def rows(self, columns: Sequence[Column]) -> Iterator[tuple[int, list[Any]]]:
        """Each data row's line, and its values in the order of `columns` (two or more)."""
        places = [self._place(column) for column in columns]
        numeric = [place for place, column in zip(places, columns, strict=True) if column.numeric]
        may_hold_commas = self._separator != "," or '"' in self._text
        style = NumberStyle(
            self._separator,
            self._notation or frozenset(),
            partial(self._cells_at, numeric) if may_hold_commas else None,
        )
        explain = str if self._notation is None else with_remedy
        parsed = [
            _ParsedCells(column._replace(name=self._own_name(column.name)), style, explain)
            for column in columns
        ]
        pick = itemgetter(*places)
        for line, cells in self._data():
            try:
                values = list(map(getitem, parsed, pick(cells)))
            except ValueError as error:
                raise InputError(str(error), self.source, line) from None
            yield line, values

    def _place(self, column: Column) -> int:
        """An absent column is read from an empty cell past the end of each row."""
        if (key := self._key(column.name)) is not None:
            if self._keys.count(key) > 1:
                own = self._own_name(column.name)
                raise self.header_error(f"the column {own!r} is there twice")
            return self._keys.index(key)
        if column.default is _NO_DEFAULT:
            raise self.header_error(f"the header has no column {column.name!r}")
        return len(self._keys)

    def _cells_at(self, places: Sequence[int]) -> Iterator[str]:
        present = [at for at in places if at < len(self._keys)]
        return (cells[at] for _, cells in self._data() for at in present)

    def _data(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self._header)
        for line, cells in self._records():
            first = cells[0].strip() if cells else ""
            if not first or first[0] in "#`":
                if not "".join(cells[1:]).strip():
                    continue  # A blank row, a comment, or the fence around a pasted block.
            elif first in _TOTALS:
                raise InputError("this looks like a row of totals; remove it", self.source, line)
            if cells == self._header:
                continue  # As where files were joined end to end.
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            elif len(cells) > width and "".join(cells[width:]).strip():
                raise InputError(
                    f"the row has {len(cells)} cells, but the header has {width};"
                    f" quote any value that holds {self._separator!r}",
                    self.source,
                    line,
                )
            cells.append("")
            yield line, cells

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        lines = islice(lines_of(self._text), self.header_line - 1, None)
        return csv_records(lines, self._separator, self.source, self.header_line)


def find_table(
    text: str, source: Path, kinds: Collection[Required], notation: Notation | None = None
) -> tuple[Required, Table] | None:
    """The table, and which of the kinds it is."""
    header = find_header(text, kinds)
    return header and (header[0], Table(text, source, header[1], notation))


def read_table(path: Path, required: Required) -> Table:
    """A file that can only be one kind of table."""
    text = read_rows_text(path)
    if found := find_table(text, path, [required]):
        return found[1]
    raise incomplete_header(text, path, [required]) or InputError(
        f"no header names the columns {', '.join(required)}", path
    )


def sniff_separator(header: str, candidates: str) -> str | None:
    try:
        return csv.Sniffer().sniff(header[:_SNIFFED_CHARACTERS], candidates).delimiter
    except csv.Error:
        return None


def csv_records(
    lines: Iterable[str], separator: str, source: object, first_line: int
) -> Iterator[tuple[int, list[str]]]:
    """Each with the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"a quoted value is not closed properly ({error})", source, line) from None


@lru_cache(maxsize=256)
def column_key(name: str) -> str:
    """The same for `Time limit` and `time_limit`. A kind after `@` keeps its punctuation."""
    column, at, kind = plain_name(name).lower().partition("@")
    return re.sub(r"""[\s_\-"'#\ufeff]""", "", column) + at + kind.strip()


def find_header(text: str, kinds: Collection[Required]) -> tuple[Required, int] | None:
    """The kind and the line of the first row that has all the columns of one."""
    for line, names in _first_rows(text):
        for required in kinds:
            if not _missing(required, names):
                return required, line
    return None


def incomplete_header(
    text: str,
    source: Path,
    kinds: Collection[Required],
    advice: str = "",
    least_share: float = 0.49,
) -> InputError | None:
    """What the row that comes nearest to a header lacks, if it has enough of the columns."""
    best_share, error = least_share, None
    for line, names in _first_rows(text):
        for required in kinds:
            missing = _missing(required, names)
            share = 1 - len(missing) / len(required)
            if missing and share > best_share:
                cause = _lack(missing[0], names) + advice
                best_share, error = share, InputError(cause, source, line)
    return error


def _lack(column: str, names: list[str]) -> str:
    cause = f"the header has no column {column!r}"
    written = {name.lower(): name for name in (name.strip(' "\n') for name in names)}
    like = closest(column, written, cutoff=0.7)
    return f"{cause}; is {written[like]!r} meant to be {column!r}?" if like else cause


def _first_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    for line, row in enumerate(islice(lines_of(text), MAX_LINES_ABOVE_HEADER + 1), 1):
        yield line, re.split(f"[{_SEPARATORS}]", row)


def _missing(required: Required, names: list[str]) -> list[str]:
    keys = set(map(column_key, set(names)))
    return [column for column in required if column_key(column) not in keys]
