"""The best way to share a few kinds among many demands that may be split, and its prices.

This is a minimum-cost flow by shortest augmenting paths, on a graph of the kinds alone. From the
last round's prices it takes a handful of paths, where a general solver would start over.
"""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from math import inf
from operator import sub

_NOTHING = 1e-7


class TransportProblem:
    """A demand's row is its worth a device on each kind, and then 0 for going without.

    Going without is one more kind, and idle devices are one more demand, worth 0 everywhere.
    """

    def __init__(
        self,
        sizes: Sequence[float],
        rows: Sequence[Sequence[float]],
        supply: Sequence[float],
        prices: Sequence[float],
    ) -> None:
        self._prices = prices = [*prices, 0.0]
        self._kinds = range(len(prices))
        self._rows = [*rows, [0.0] * len(prices)]
        self._held: list[dict[int, float]] = [{} for _ in prices]
        self._leavers: dict[int, list[list[tuple[float, int]]]] = {}
        for demand, row in enumerate(rows):
            gains = list(map(sub, row, prices))
            self._held[gains.index(max(gains))][demand] = sizes[demand]
        self._held[-1][len(rows)] = sum(supply)
        self._excess = excess = [
            sum(held.values()) - devices
            for held, devices in zip(self._held, (*supply, sum(sizes)), strict=True)
        ]
        while max(excess) > _NOTHING and min(excess) < -_NOTHING:
            self._relieve(excess.index(max(excess)))

    @property
    def prices(self) -> list[float]:
        return [max(price - self._prices[-1], 0.0) for price in self._prices[:-1]]

    def homes(self) -> list[int | None]:
        """The kind that holds each demand, or None if it is split."""
        found: dict[int, int | None] = {}
        for kind, held in enumerate(self._held):
            for demand in held:
                found[demand] = None if demand in found else kind
        return [found.get(demand) for demand in range(len(self._rows) - 1)]

    def _relieve(self, source: int) -> None:
        """Shift demands along the cheapest chain from an overfull kind to one with room."""
        prices, excess = self._prices, self._excess
        reached: dict[int, float] = {}
        ahead = dict.fromkeys(self._kinds, inf)
        via: dict[int, tuple[int, int]] = {}
        kind, ahead[source] = source, 0.0
        while excess[kind] >= -_NOTHING:
            cost = reached[kind] = ahead.pop(kind)
            held, leavers = self._held[kind], self._leavers_of(kind)
            for other, known in ahead.items():
                heap = leavers[other]
                while heap and heap[0][1] not in held:
                    heappop(heap)
                if heap and (total := cost + heap[0][0] - prices[kind] + prices[other]) < known:
                    ahead[other], via[other] = total, (kind, heap[0][1])
            kind = min(ahead, key=ahead.__getitem__)
        for each, cost in reached.items():
            prices[each] += ahead[kind] - cost
        amount, chain, at = min(excess[source], -excess[kind]), [], kind
        while at != source:
            before, demand = via[at]
            amount = min(amount, self._held[before][demand])
            chain.append((demand, before, at))
            at = before
        for demand, before, after in chain:
            self._shift(demand, before, after, amount)
        excess[source] -= amount
        excess[kind] += amount

    def _leavers_of(self, kind: int) -> list[list[tuple[float, int]]]:
        """For each other kind, a heap of this one's demands by what going there would lose."""
        if kind not in self._leavers:
            rows = [(self._rows[demand], demand) for demand in self._held[kind]]
            self._leavers[kind] = [
                [(row[kind] - row[other], demand) for row, demand in rows] if other != kind else []
                for other in self._kinds
            ]
            for heap in self._leavers[kind]:
                heapify(heap)
        return self._leavers[kind]

    def _shift(self, demand: int, before: int, after: int, amount: float) -> None:
        self._held[before][demand] -= amount
        if self._held[before][demand] <= _NOTHING:
            del self._held[before][demand]
        held, row = self._held[after], self._rows[demand]
        if demand not in held:
            for other, heap in enumerate(self._leavers.get(after, ())):
                heappush(heap, (row[after] - row[other], demand))
        held[demand] = held.get(demand, 0.0) + amount
