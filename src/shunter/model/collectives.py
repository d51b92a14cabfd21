"""The steps of each collective: who sends to whom, and what share of the bytes."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from shunter.model.traffic import Collective

_Pairs = list[tuple[int, int]]


class CollectiveStep(NamedTuple):
    """The flows that a collective sends at the same time."""

    sources: np.ndarray
    targets: np.ndarray
    size: float
    """What each flow sends, relative to the other steps of the collective."""
    rate: float = 1.0
    """Of each flow, as a share of its sender's."""


@lru_cache(maxsize=1024)
def steps(
    collective: Collective,
    ranks: int,
    stride: int = 1,
    group: int | None = None,
    padded: int | None = None,
    most: int | None = None,
) -> list[CollectiveStep]:
    """`padded` adds silent ranks to an all-to-all, and `most` thins its steps out evenly."""
    size = min(group or ranks, -(-ranks // stride))
    block = size * stride
    firsts = [start + offset for start in range(0, ranks, block) for offset in range(stride)]
    found = []
    for pairs, weight, rate in _pattern(collective, size, padded if size == ranks else None, most):
        flows = [(at + a * stride, at + b * stride) for at in firsts for a, b in pairs]
        if flows := [flow for flow in flows if max(flow) < ranks]:
            sources, targets = np.array(flows).T
            found.append(CollectiveStep(sources, targets, weight, rate))
    return found


def _pattern(
    collective: Collective, size: int, padded: int | None, most: int | None
) -> Iterator[tuple[_Pairs, float, float]]:
    ranks = range(size)
    if size < 2:
        return
    match collective:
        case Collective.RING:
            yield [(rank, (rank + 1) % size) for rank in ranks], 1, 1
        case Collective.PIPELINE:
            yield [(rank - 1, rank) for rank in ranks[1:]], 1, 1
            yield [(rank, rank - 1) for rank in ranks[1:]], 1, 1
        case Collective.ALL_TO_ALL:
            circle = padded or size
            count = min(most or circle, circle - 1)
            for shift in (1 + int((n + 0.5) * (circle - 1) / count) for n in range(count)):
                pairs = [(rank, (rank + shift) % circle) for rank in ranks]
                yield [pair for pair in pairs if pair[1] < size], 1, 1
        case Collective.HALVING_DOUBLING:
            yield from _halving_doubling(size)
        case Collective.TREE:
            # The second tree is the first mirrored or shifted, and each carries half the data.
            twin = [*ranks[1:], 0] if size % 2 else list(reversed(ranks))
            upward = [(rank, _parent(rank, size)) for rank in ranks[1:]]
            upward += [(twin[child], twin[parent]) for child, parent in upward]
            yield upward, 1, 0.5
            yield [(parent, child) for child, parent in upward], 1, 0.5


def _halving_doubling(size: int) -> Iterator[tuple[_Pairs, float, float]]:
    """Ranks beyond a power of two hand their data in first, and get the result back last."""
    core = 1 << size.bit_length() - 1
    if extra := [(rank, rank - core) for rank in range(core, size)]:
        yield extra, 1, 1
    for level in range(core.bit_length() - 1):
        # Halving and doubling use each distance once, with the same flows.
        yield [(rank, rank ^ 1 << level) for rank in range(core)], 0.5**level, 1
    if extra:
        yield [(target, source) for source, target in extra], 1, 1


def _parent(rank: int, size: int) -> int:
    """In the binary tree whose levels go by a rank's lowest set bit."""
    lowest = rank & -rank
    parent = rank ^ lowest | lowest << 1
    return parent if parent < size else rank ^ lowest
