"""Forms that can be read in two ways, such as `1,234`, and what `--notation` says of them."""

import re
from collections.abc import Callable, Iterable
from functools import cache

from shunter.model.errors import InputError, quoted
from shunter.model.spelling import suggestion

DAY_FIRST, MONTH_FIRST = DATE_ORDERS = ("day-first", "month-first")
HOURS_MINUTES, MINUTES_SECONDS = SHORT_CLOCKS = ("h:mm", "m:ss")
DECIMAL_POINT, DECIMAL_COMMA = DECIMAL_MARKS = ("decimal-point", "decimal-comma")
DAY_NUMBERS, SECONDS = INSTANT_UNITS = ("day-numbers", "seconds")

_PAIRS = (DATE_ORDERS, SHORT_CLOCKS, DECIMAL_MARKS, INSTANT_UNITS)
_SHORT_CLOCK = re.compile(r"(\d{1,12}):([0-5]\d)")

Notation = frozenset[str]
"""At most one word of each pair."""

_NUMBER_AND_UNIT = re.compile(r"(\d+(?:[.,'\u2019\s]\d+)+)(\s*[A-Za-z].*)?")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_STYLED = re.compile(
    r"(?P<whole>\d+|[1-9]\d{0,2}(?P<group>[.,'\u2019\s])\d{3}(?:(?P=group)\d{3})*)"
    r"(?:(?!(?P=group))(?P<mark>[.,])(?P<fraction>\d+))?"
)
_MARKS = {DECIMAL_POINT: ".", DECIMAL_COMMA: ","}
_OTHER_MARK = {".": ",", ",": "."}


class AmbiguousError(ValueError):
    """A form that can be read in two ways, with the words of `--notation` that settle it."""

    def __init__(self, cause: str, words: tuple[str, str]) -> None:
        super().__init__(cause)
        self.words = words


def with_remedy(error: ValueError) -> str:
    if isinstance(error, AmbiguousError):
        return f"{error}, or give --notation {' or '.join(error.words)}"
    return str(error)


def read_notation(given: Iterable[str]) -> Notation:
    """Each item may hold several words, with commas between them."""
    words = frozenset(filter(None, map(str.strip, ",".join(given).lower().split(","))))
    known = [word for pair in _PAIRS for word in pair]
    if unknown := sorted(words.difference(known)):
        hint = suggestion(unknown[0], known)
        raise InputError(f"--notation cannot be {quoted(unknown[0])}; {hint}")
    for pair in _PAIRS:
        if words.issuperset(pair):
            raise InputError(f"--notation cannot be both {' and '.join(pair)}")
    return words


class NumberStyle:
    """How one table writes decimals and thousands. It rewrites them so that `float` reads them."""

    def __init__(
        self,
        separator: str,
        notation: Notation,
        numeric_cells: Callable[[], Iterable[str]] | None,
    ) -> None:
        """`numeric_cells` is None where no cell can hold a comma."""
        self._notation = notation
        self._usual_mark = "," if separator == ";" else "."
        self._given_mark = next((_MARKS[word] for word in notation & _MARKS.keys()), None)
        self._points_are_decimal = self._given_mark == "." or not (
            self._given_mark or numeric_cells
        )
        # A second pass over the file, made only if a number such as 1,234 needs it.
        cells = numeric_cells or tuple
        self._marks_in_use = cache(lambda: set(map(_decimal_mark, cells())) - {None})

    def plain(self, cell: str) -> str:
        """Anything that is not a styled number comes back as it is."""
        if ":" in cell:
            return self._with_full_clock(cell)
        is_plain = self._points_are_decimal and cell.replace(".", "", 1).isdigit()
        if is_plain or not (match := _NUMBER_AND_UNIT.fullmatch(cell)):
            return cell
        number, unit = match.groups("")
        if ambiguous := _AMBIGUOUS.fullmatch(number):
            mark = ambiguous[1]
            return number.replace(mark, "." if self._is_decimal(mark, number) else "") + unit
        if styled := _STYLED.fullmatch(number):
            whole = styled["whole"].replace(styled["group"] or " ", "")
            return f"{whole}.{styled['fraction']}{unit}" if styled["mark"] else whole + unit
        return cell

    def _with_full_clock(self, cell: str) -> str:
        """`1:30` as seconds, if the notation says what it counts."""
        if self._notation.isdisjoint(SHORT_CLOCKS) or not (match := _SHORT_CLOCK.fullmatch(cell)):
            return cell
        unit_s = 60 if HOURS_MINUTES in self._notation else 1
        return f"{(int(match[1]) * 60 + int(match[2])) * unit_s}s"

    def _is_decimal(self, mark: str, number: str) -> bool:
        if self._given_mark:
            return mark == self._given_mark
        if len(self._marks_in_use()) == 1:
            return mark in self._marks_in_use()
        if mark == self._usual_mark:
            return True
        raise AmbiguousError(
            f"{quoted(number)} could hold a decimal mark or a thousands separator;"
            f" write {number.replace(mark, '')} or {number.replace(mark, self._usual_mark)}",
            DECIMAL_MARKS,
        )


def _decimal_mark(cell: str) -> str | None:
    """The decimal mark that this cell proves its file to use."""
    match = None if cell.isdigit() else _NUMBER_AND_UNIT.fullmatch(cell.strip())
    if not match or _AMBIGUOUS.fullmatch(match[1]) or not (styled := _STYLED.fullmatch(match[1])):
        return None
    return styled["mark"] or _OTHER_MARK.get(styled["group"])
