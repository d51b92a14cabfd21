"""A grid of parameters: an array with one task for each combination of their values."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from math import prod

from shunter.model.errors import quoted

Grid = Mapping[str, Sequence[str]]

NAME = r"[A-Za-z_][A-Za-z0-9_.-]{0,59}"
PLACEHOLDER = re.compile(rf"(?<!\$)\{{({NAME})\}}")
"""`${name}` is a shell's own."""


def parse_parameter(text: str) -> tuple[str, list[str]]:
    """From `NAME=A,B`, with double quotes around a value that has a comma. Raises ValueError."""
    name, has_values, listed = text.partition("=")
    if not (has_values and re.fullmatch(NAME, name := name.strip())):
        raise ValueError(f"{quoted(text)} is not NAME=A,B")
    try:
        (values,) = csv.reader([listed], skipinitialspace=True, strict=True)
    except csv.Error:
        cause = "put each whole value in one pair of double quotes, on one line"
        raise ValueError(f"cannot tell the values of {name} apart; {cause}") from None
    if not (values and all(values := [value.strip() for value in values])):
        raise ValueError(f"{quoted(text)} has an empty value")
    return name, values


def size_of(grid: Grid) -> int:
    return prod(map(len, grid.values()))


def values_at(grid: Grid, index: int) -> dict[str, str]:
    """The last parameter changes fastest."""
    chosen = {}
    for name, values in reversed(list(grid.items())):
        index, at = divmod(index, len(values))
        chosen[name] = values[at]
    return dict(reversed(chosen.items()))


def filled(text: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def names_in(texts: Iterable[str]) -> list[str]:
    """Each as often as it stands there."""
    return PLACEHOLDER.findall(" ".join(texts))
