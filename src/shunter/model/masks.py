"""Sets of nodes as bit masks, and the words for those that are closed to a job."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_

Closure = tuple[int, str]
"""A mask of nodes that are closed to a job, and why, as in "with the taint a=b:NoSchedule"."""

_CAUSES_NAMED = 4


def mask_of(flags: Iterable[bool]) -> int:
    return sum(1 << index for index, flag in enumerate(flags) if flag)


def union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def narrow(nodes: int, closures: Iterable[Closure]) -> tuple[int, str]:
    """Those of these nodes that stay open, and why not the others. Each counts once."""
    causes = []
    for closed, cause in closures:
        if count := (nodes & closed).bit_count():
            causes.append(f"{count:,} node{'s' * (count > 1)} {cause}")
            nodes &= ~closed
    if more := len(causes[_CAUSES_NAMED:]):
        causes[_CAUSES_NAMED:] = [f"and {more} more"]
    return nodes, "; ".join(causes)


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
