"""Single values as people write them. Each parser raises ValueError with the cause."""

import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from shunter.formats.limits import MAX_NUMBER
from shunter.model.errors import quoted
from shunter.model.limits import MAX_NODES

T = TypeVar("T")

MULTIPLES = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40, "P": 2**50}
"""What a suffix stands for, in an amount of memory and in Slurm's counts."""
_TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "t", "1"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0"), False),
}

AMOUNT = r"(\d+(?:\.\d*)?|\.\d+)"
_MEMORY = re.compile(rf"{AMOUNT}\s*([kmgt])i?b?")
_RANGE = re.compile(r"(\d+)\s*(?:-|\u2013|\.\.|to)\s*(\d+)")


class CountRange(NamedTuple):
    """A count, or a range of counts."""

    least: int
    most: int

    @property
    def is_range(self) -> bool:
        return self.least < self.most


def number_text(value: float | None) -> str:
    """Exact, without a needless `.0`. Empty for None and infinity."""
    return "" if value is None or value == math.inf else str(value).removesuffix(".0")


def plain_name(text: str) -> str:
    """The same whether accents are stored with their letters or apart, as on macOS."""
    return unicodedata.normalize("NFC", text.strip())


def parse_field(name: str, parse: Callable[[str], T], text: str) -> T:
    """Puts the field's name before the cause of any error."""
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def parse_number(text: str) -> float:
    """A finite number, zero or more."""
    try:
        number = float(text)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a number") from None
    return in_range(number, MAX_NUMBER, text)


def parse_unbounded(text: str) -> float:
    """A finite number, zero or more, of any size."""
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    return parse_number(text)


def parse_count(text: str) -> int:
    """A whole number, zero or more. Spreadsheets may write one as `4.0`."""
    number = parse_number(text)
    if not number.is_integer():
        raise ValueError(f"{quoted(text)} is not a whole number")
    return int(number)


def parse_positive_count(text: str) -> int:
    if count := parse_count(text):
        return count
    raise ValueError("must be at least 1")


def parse_span(text: str) -> CountRange:
    if not (ends := _RANGE.fullmatch(text.strip())):
        try:
            return CountRange(parse_count(text), parse_count(text))
        except ValueError as error:
            raise ValueError(f"{error}; give a count, or a range such as 1-4") from None
    span = CountRange(*map(parse_count, ends.groups()))
    if not 0 < span.least <= span.most:
        raise ValueError(f"{quoted(text)} must start at 1 or more, and end no lower")
    return span


def parse_node_count(text: str) -> int:
    return int(in_range(parse_positive_count(text), MAX_NODES, text))


def parse_cpu_milli(text: str) -> int:
    """Thousandths of a core, from a number of cores."""
    return round(parse_number(text) * 1000)


def parse_integer(text: str) -> int:
    """A whole number of either sign."""
    return -parse_count(text[1:]) if text.startswith(("-", "\u2212")) else parse_count(text)


def parse_truth(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError(f"{quoted(text)} is neither true nor false")
    return _TRUTH[text.lower()]


def parse_kinds(text: str) -> tuple[str, ...]:
    """`v100|a100`, without repeats."""
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split("|")))))


def parse_milliseconds(text: str) -> float:
    """`30` or `30 ms`."""
    return parse_number(text.removesuffix("ms"))


def parse_memory_mib(text: str) -> int:
    """MiB, from a bare number of them or `512M`, `16GB`, `1.5TiB`. Units are powers of 1024."""
    if match := _MEMORY.fullmatch(text.strip().lower()):
        mib = float(match[1]) * (MULTIPLES[match[2].upper()] / MULTIPLES["M"])
    else:
        try:
            mib = float(text)
        except ValueError:
            raise ValueError(
                f"{quoted(text)} is not an amount of memory; write MiB, or 512M or 16G"
            ) from None
    return math.ceil(in_range(mib, MAX_NUMBER, text))


def in_range(number: float, limit: float, text: str) -> float:
    if 0 <= number <= limit:
        return number
    if not math.isfinite(number):
        raise ValueError(f"{quoted(text)} is not a finite number")
    if number < 0:
        raise ValueError(f"{quoted(text)} is negative")
    raise ValueError(f"{quoted(text)} is above the limit of {limit:,.0f}")
