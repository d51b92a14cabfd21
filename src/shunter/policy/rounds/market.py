"""Shares out devices to the most valuable uses, by finding a price for each kind.

The relaxed problem, in which gangs may be split, is solved exactly. If it splits any, whole gangs
are then admitted in order of what they gain at its prices.
"""

from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush
from math import inf
from operator import sub

Offer = tuple[int, float, float]
"""A kind, the devices wanted of it, and their value."""

Bid = Sequence[Offer]
"""One bidder's alternatives, of which it gets at most one."""

_JUST_ABOVE = 1 + 1e-6
"""The last slice to fit gains exactly nothing. It is left to compete for the leftovers."""

_NOTHING = 1e-7


def clear(bids: Sequence[Bid], supply: Sequence[float], prices: list[float]) -> list[int | None]:
    """The offer that each bidder wins. `prices` is both the first guess and a result."""
    kinds, sizes, rows = len(supply), list[float](), list[list[float]]()
    rigid: dict[int, tuple[int, list[int | None]]] = {}
    no_worth, no_offers = [-inf] * kinds + [0.0], list[int | None]([None] * (kinds + 1))
    for bidder, bid in enumerate(bids):
        row, offers = no_worth.copy(), no_offers.copy()
        usual = bid[0][1] if bid else 1.0
        for at, (kind, size, value) in enumerate(bid):
            if size != usual or offers[kind] is not None:
                for size, row in _slices(bid, kinds):
                    sizes.append(size)
                    rows.append(row)
                break
            row[kind], offers[kind] = value / size, at
        else:
            rigid[bidder] = len(rows), offers
            sizes.append(usual)
            rows.append(row)
    transport = TransportProblem(sizes, rows, supply, prices)
    prices[:], homes = transport.prices, transport.homes()
    whole = {
        bidder: offers[home]
        for bidder, (demand, offers) in rigid.items()
        if (home := homes[demand]) is not None
    }
    if len(whole) == len(bids):
        return list(whole.values())
    return _admit(bids, whole, list(supply), [price * _JUST_ABOVE for price in prices])


def _slices(bid: Bid, kinds: int) -> Iterator[tuple[float, list[float]]]:
    """An elastic bidder's diminishing steps: the size of each, and its worth a device by kind."""
    by_size: dict[float, list[float]] = {}
    for kind, size, value in bid:
        row = by_size.setdefault(size, [0.0] * (kinds + 1))
        row[kind] = max(row[kind], value)
    hull = [(0.0, 0.0)]
    for size in sorted(by_size):
        value = max(by_size[size])
        while len(hull) > 1 and _slope(*hull[-2:]) <= _slope(hull[-1], (size, value)):
            hull.pop()
        hull.append((size, value))
    held, had = 0.0, [0.0] * (kinds + 1)
    for size, _ in hull[1:]:
        step = size - held
        yield step, [(new - old) / step for new, old in zip(by_size[size], had, strict=True)]
        held, had = size, by_size[size]


def _slope(one: tuple[float, float], other: tuple[float, float]) -> float:
    return (other[1] - one[1]) / (other[0] - one[0])


def _admit(
    bids: Sequence[Bid], whole: dict[int, int | None], free: list[float], prices: list[float]
) -> list[int | None]:
    """Each takes what the relaxed problem gave it whole, or else the best that is still free."""
    turns = []
    for bidder, bid in enumerate(bids):
        if bid:
            gains = [value - prices[kind] * size for kind, size, value in bid]
            turns.append((-max(gains) / bid[gains.index(max(gains))][1], bidder, gains))
    won: list[int | None] = [None] * len(bids)
    for _, bidder, gains in sorted(turns):
        bid, at = bids[bidder], whole.get(bidder)
        if at is None or bid[at][1] > free[bid[at][0]]:
            fitting = [at for at, (kind, size, _) in enumerate(bid) if size <= free[kind]]
            at = max(fitting, key=gains.__getitem__, default=None)
        if at is not None:
            won[bidder] = at
            free[bid[at][0]] -= bid[at][1]
    _use_leftovers(bids, won, free)
    return won


def _use_leftovers(bids: Sequence[Bid], won: list[int | None], free: list[float]) -> None:
    """Whole gangs leave gaps. Offer them around, the greatest gain first, while any is taken."""

    def gain(bidder: int, other: int) -> float:
        at, (kind, size, value) = won[bidder], bids[bidder][other]
        held_kind, held_size, held_value = (0, 0.0, 0.0) if at is None else bids[bidder][at]
        return value - held_value if size <= free[kind] + held_size * (kind == held_kind) else 0.0

    while any(free):
        changes = [
            (-gained, bidder, other)
            for bidder, bid in enumerate(bids)
            for other, offer in enumerate(bid)
            if free[offer[0]] and (gained := gain(bidder, other)) > 0
        ]
        if not changes:
            return
        for _, bidder, other in sorted(changes):
            if gain(bidder, other) > 0:
                bid, at = bids[bidder], won[bidder]
                if at is not None:
                    free[bid[at][0]] += bid[at][1]
                won[bidder] = other
                free[bid[other][0]] -= bid[other][1]


class TransportProblem:
    """The best way to share a few kinds among many demands that may be split, and its prices.

    This is a minimum-cost flow by shortest augmenting paths, on a graph of the kinds alone. From
    the last round's prices it takes a handful of paths, where a general solver would start over.

    A demand's row is its worth a device on each kind, and then 0 for going without.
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
