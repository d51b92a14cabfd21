"""What the readers of measured tables share."""

from contextlib import suppress
from math import inf
from pathlib import Path

from shunter.formats.text.table import Column, number_column
from shunter.formats.text.values import parse_number, quoted

NO_SPEED = "the speed is empty or zero"

_GAPS = frozenset(("nan", "na", "n/a", "#n/a", "none", "null", "-"))
_SMALLEST = 1e-12
"""Speeds and times are divided by."""


def measured(name: str) -> Column:
    """A column whose gaps and zeros are None."""
    return number_column(name, parse_measured, None)


def parse_measured(text: str) -> float | None:
    number = 0.0 if text.lower() in _GAPS else parse_number(text)
    if 0 < number < _SMALLEST:
        raise ValueError(f"{quoted(text)} is too small to be a measurement")
    return number or None


def parse_unbounded(text: str) -> float:
    """A finite number, zero or more, of any size."""
    with suppress(ValueError):
        if 0 <= float(text) < inf:
            return float(text)
    return parse_number(text)


def stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def origin_of(format: str, path: Path, folders: int = 0) -> str:
    """Without the whole path, so that a table imported from two places counts once."""
    return f"{format} table: {'/'.join(path.absolute().parts[-1 - folders :]).removesuffix('.gz')}"
