"""The rows of a CSV file below its header, as typed values."""

import csv
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from operator import getitem, itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from shunter.formats.text.headers import (
    SEPARATORS,
    SNIFFED_CHARACTERS,
    column_key,
    find_header,
    incomplete_header,
)
from shunter.formats.text.instants import InstantParser
from shunter.formats.text.notation import Notation, with_remedy
from shunter.formats.text.number_styles import NumberStyle
from shunter.formats.text.text_file import lines_of, read_rows_text
from shunter.formats.text.values import plain_name
from shunter.model.errors import InputError

_REQUIRED = object()
_TOTALS = frozenset(("Total", "TOTAL", "Totals", "Grand Total"))
_CELLS_REMEMBERED = 20_000


class Column(NamedTuple):
    name: str
    parse: Callable[[str], object] = str
    default: object = _REQUIRED
    """For an empty cell or an absent column. Without one, both are errors."""
    numeric: bool = False
    """Whether a comma may be a decimal mark."""


def number_column(name: str, parse: Callable[[str], object], default: object = _REQUIRED) -> Column:
    return Column(name, parse, default, numeric=True)


class _ParsedCells(dict[str, object]):
    """One column's values by their text. Logs repeat themselves, so most cells cost a look-up."""

    def __init__(
        self, column: Column, style: NumberStyle, explain: Callable[[ValueError], str]
    ) -> None:
        self._explain = explain
        self._column = column
        self._style = style

    def __missing__(self, cell: str) -> object:
        name, parse, value, numeric = self._column
        if text := cell.strip() if numeric else plain_name(cell):
            try:
                value = parse(self._style.plain(text) if numeric and not text.isdigit() else text)
            except ValueError as error:
                raise ValueError(f"{name}: {self._explain(error)}") from None
        elif value is _REQUIRED:
            raise ValueError(f"{name}: the cell is empty")
        if len(self) < _CELLS_REMEMBERED:
            self[cell] = value
        return value


class Table:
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
        try:
            # The header alone decides: titles and decimal commas would mislead the sniffer.
            self._separator = csv.Sniffer().sniff(header[:SNIFFED_CHARACTERS], SEPARATORS).delimiter
        except csv.Error:
            raise self.header_error("cannot tell what separates the columns") from None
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

    @contextmanager
    def blaming(self, line: int) -> Iterator[None]:
        """Report a ValueError as bad input on this line."""
        try:
            yield
        except ValueError as error:
            raise InputError(str(error), self.source, line) from None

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
                raise self.header_error(
                    f"the column {self._own_name(column.name)!r} is there twice"
                )
            return self._keys.index(key)
        if column.default is _REQUIRED:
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
        """From the header on, each with the line on which it starts."""
        lines = islice(lines_of(self._text), self.header_line - 1, None)
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        line = self.header_line
        try:
            for cells in reader:
                yield line, cells
                line = self.header_line + reader.line_num
        except csv.Error as error:
            cause = f"a quoted value is not closed properly ({error})"
            raise InputError(cause, self.source, line) from None


def read_table(path: Path, required: Sequence[str]) -> Table:
    """A file that can only be one kind of table."""
    text, layouts = read_rows_text(path), {"table": required}
    if header := find_header(text, layouts):
        return Table(text, path, header[1])
    raise incomplete_header(text, path, layouts) or InputError(
        f"no header names the columns {', '.join(required)}", path
    )
