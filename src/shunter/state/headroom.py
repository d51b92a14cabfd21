"""Which nodes may have enough of their CPUs, or of their memory, left."""

from bisect import bisect_left
from collections.abc import Iterable
from math import log2

_STEPS_A_DOUBLING = 4
_TOP_LEVEL = 128


def _level(amount: float) -> int:
    if amount < 1:
        return 0
    return 1 + int(min(_STEPS_A_DOUBLING * log2(amount), _TOP_LEVEL - 1))


class Headroom:
    """For each step of a geometric ladder, the nodes that reach it, as a bit mask."""

    def __init__(self, amounts: Iterable[float]) -> None:
        self._levels = list(map(_level, amounts))
        self._reaching = [0] * (_TOP_LEVEL + 1)
        for node, level in enumerate(self._levels):
            self._reaching[level] |= 1 << node
        for level in reversed(range(_TOP_LEVEL)):
            self._reaching[level] |= self._reaching[level + 1]

    def about(self, amount: float) -> int:
        """Every node with this much left, and those that fall short by less than one step."""
        return self._reaching[_level(amount)]

    def roomiest(self, nodes: int) -> int:
        """Those of these nodes that reach the highest step."""
        beyond = bisect_left(self._reaching, True, key=lambda reaching: not reaching & nodes)
        return self._reaching[beyond - 1] & nodes

    def set(self, node: int, amount: float) -> None:
        before, after = self._levels[node], _level(amount)
        self._levels[node] = after
        for level in range(min(before, after), max(before, after)):
            self._reaching[level + 1] ^= 1 << node
