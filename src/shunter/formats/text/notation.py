"""What `--notation` says about forms that can be read in two ways."""

import re
from collections.abc import Iterable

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


class AmbiguousError(ValueError):
    """Names the words that settle it, for a caller whose command takes `--notation`."""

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


def with_full_clock(cell: str, notation: Notation) -> str:
    """`1:30` as seconds, if the notation says what it counts. All else comes back as it is."""
    if notation.isdisjoint(SHORT_CLOCKS) or not (match := _SHORT_CLOCK.fullmatch(cell)):
        return cell
    return f"{(int(match[1]) * 60 + int(match[2])) * (60 if HOURS_MINUTES in notation else 1)}s"
