"""Numbers written with a decimal comma or with grouped thousands."""

import re
from collections.abc import Callable, Iterable
from functools import cache

from shunter.formats.text.notation import (
    DECIMAL_COMMA,
    DECIMAL_MARKS,
    DECIMAL_POINT,
    AmbiguousError,
    Notation,
    with_full_clock,
)
from shunter.formats.text.values import quoted

_NUMBER_AND_UNIT = re.compile(r"(\d+(?:[.,'\u2019\s]\d+)+)(\s*[A-Za-z].*)?")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_STYLED = re.compile(
    r"(?P<whole>\d+|[1-9]\d{0,2}(?P<group>[.,'\u2019\s])\d{3}(?:(?P=group)\d{3})*)"
    r"(?:(?!(?P=group))(?P<mark>[.,])(?P<fraction>\d+))?"
)
_MARKS = {DECIMAL_POINT: ".", DECIMAL_COMMA: ","}
_OTHER_MARK = {".": ",", ",": "."}


class NumberStyle:
    """Rewrites one table's numbers so that `float` reads them."""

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
            return with_full_clock(cell, self._notation)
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
