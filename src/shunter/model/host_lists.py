"""Host lists as Slurm writes them, such as `gpu[001-128,130],login1`."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import groupby, product
from math import prod

from shunter.model.errors import quoted
from shunter.model.limits import MAX_NAME_CHARACTERS, MAX_NODES
from shunter.model.masks import union

_PATTERN = re.compile(r"(?:[^\[\],]|\[[^\[\]]*\])++")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?")
_NUMBERED = re.compile(r"(.*?)([0-9]{0,18})", re.DOTALL)

_Range = tuple[range, int]
"""The numbers, and the width to which zeros pad them."""


def expand_host_list(text: str) -> list[str]:
    """The names in order. Raises ValueError with the cause."""
    if re.search(r"[\[\]]", _BRACKETS.sub("", text)):
        raise ValueError(f"the brackets in {quoted(text)} do not pair up")
    names: list[str] = []
    for pattern in filter(None, map(str.strip, _PATTERN.findall(text))):
        if len(_BRACKETS.sub("0", pattern)) > MAX_NAME_CHARACTERS:
            raise ValueError(f"a name is above the limit of {MAX_NAME_CHARACTERS} characters")
        start, *pieces = _BRACKETS.split(pattern)
        brackets = [list(map(_parse_range, ranges.split(","))) for ranges in pieces[::2]]
        digits = sum(max(max(w, len(str(n[-1]))) for n, w in ranges) for ranges in brackets)
        if len(start) + sum(map(len, pieces[1::2])) + digits > MAX_NAME_CHARACTERS:
            raise ValueError(f"a name is above the limit of {MAX_NAME_CHARACTERS} characters")
        count = prod(sum(len(numbers) for numbers, _ in ranges) for ranges in brackets)
        if len(names) + count > MAX_NODES:
            raise ValueError(f"{quoted(text)} is above the limit of {MAX_NODES:,} names")
        endings = [
            [f"{number:0{width}}{after}" for numbers, width in ranges for number in numbers]
            for ranges, after in zip(brackets, pieces[1::2], strict=True)
        ]
        names += map("".join, product([start], *endings))
    if not names:
        raise ValueError("the host list is empty")
    return names


def compress_host_list(names: Iterable[str]) -> str:
    """A host list that expands to these names, in this order."""
    patterns = []
    split = (match.groups() for match in map(_NUMBERED.fullmatch, names) if match)
    for (stem, is_numbered), group in groupby(split, lambda name: (name[0], bool(name[1]))):
        numbers = [number for _, number in group]
        if is_numbered and len(numbers) > 1:
            patterns.append(f"{stem}[{_spans(numbers)}]")
        else:
            patterns += [stem + number for number in numbers]
    return ",".join(patterns)


def _spans(numbers: list[str]) -> str:
    spans: list[list[str]] = []
    for number in numbers:
        if spans and number == f"{int(spans[-1][-1]) + 1:0{len(spans[-1][0])}}":
            spans[-1][1:] = [number]
        else:
            spans.append([number])
    return ",".join(map("-".join, spans))


def joined_host_lists(names: object) -> object:
    """A YAML list of host lists as one. Anything else comes back as it is."""
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return ",".join(names)
    return names


def _parse_range(text: str) -> _Range:
    if not (match := _RANGE.fullmatch(text)):
        raise ValueError(f"{quoted(text)} is not a number or a range such as 001-128")
    first, last = match[1], match[2] or match[1]
    if int(last) < int(first):
        raise ValueError(f"the range {quoted(text)} runs backwards")
    return range(int(first), int(last) + 1), len(first)


def nodes_named(host_list: str, index: Mapping[str, int]) -> int:
    """A mask of those that `index` has. Of a list that cannot be read, none."""
    with suppress(ValueError):
        return union(1 << index[name] for name in expand_host_list(host_list) if name in index)
    return 0
