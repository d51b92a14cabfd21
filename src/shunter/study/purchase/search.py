"""Which purchases to replay. All of them if they are few, and otherwise the most promising."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from math import fsum, inf
from typing import NamedTuple

import numpy as np

from shunter.study.purchase.guesses import hopeful_guesses
from shunter.study.purchase.hardware import Purchase

_CENT = 0.005
"""Sums of prices drift, and a purchase that costs just the budget is within it."""

_CANDIDATES = 20_000
_FLOOR = 0.02
_CURVE = 4.0
"""The first nodes of a kind do the most, so money is measured on a bent scale."""

_AT_ONCE = 2
"""Fixed, so that the answer does not depend on the number of workers."""


class Effect(NamedTuple):
    unrunnable: float
    mean_wait_s: float


class Goal(NamedTuple):
    """The cheapest purchase that meets the wait; failing that, the least wait in the budget."""

    budget: float = inf
    wait_s: float | None = None


class Search:
    def __init__(
        self,
        prices: Sequence[float],
        most: Sequence[int],
        goal: Goal,
        replay: Callable[[list[Purchase]], list[Effect]],
        replays: int,
    ) -> None:
        """`most` bounds the nodes of each offer. Buying nothing is not counted in `replays`."""
        self._prices = prices
        self._most = most
        self._goal = goal
        self._replay = replay
        self._replays = replays
        self._nothing = (0,) * len(prices)
        self.tried: dict[Purchase, Effect] = {}

    def run(self) -> Purchase:
        self._try([self._nothing])
        if not self._prices:
            return self._nothing
        if self._goal.wait_s is not None:
            self._spend_ever_more()
        elif not self._are_few_left():
            self._try(self._plain_ways(self._ceiling))
            # These give the curve of wait against price its shape.
            self._try(self._plain_ways(share * self._ceiling)[-1] for share in (0.5, 0.25, 0.1))
        while self._replays_left and not self._are_few_left() and (next_ones := self._promising()):
            self._try(next_ones)
        while self._are_few_left() and (rivals := sorted(self._untried(), key=self.cost)):
            # Under a target, one that meets it makes all dearer ones needless.
            self._try(rivals if self._goal.wait_s is None else rivals[:_AT_ONCE])
        return self.best

    @property
    def best(self) -> Purchase:
        return min(self.tried, key=self._rank)

    @property
    def is_exhaustive(self) -> bool:
        """Whether every purchase that could have been the answer was replayed."""
        return next(self._untried(), None) is None

    def cost(self, purchase: Purchase) -> float:
        return fsum(price * count for price, count in zip(self._prices, purchase, strict=True))

    def meets_target(self, purchase: Purchase) -> bool:
        effect, today, wait_s = self.tried[purchase], self.tried[self._nothing], self._goal.wait_s
        is_quick = wait_s is not None and effect.mean_wait_s <= wait_s
        return is_quick and effect.unrunnable <= today.unrunnable

    def _is_enough(self, purchase: Purchase) -> bool:
        """Whether only a cheaper one could be better."""
        return self.meets_target(purchase) or not any(self.tried[purchase])

    def _rank(self, purchase: Purchase) -> tuple[float | Purchase, ...]:
        effect, cost = self.tried[purchase], self.cost(purchase)
        if self.meets_target(purchase):
            return 0, cost, *effect, purchase
        return 1, *effect, cost, purchase

    @property
    def _ceiling(self) -> float:
        """The most that the answer can cost."""
        if self._is_enough(best := self.best):
            return self.cost(best)
        return min(self._goal.budget, self.cost(tuple(self._most)))

    @property
    def _replays_left(self) -> int:
        return self._replays + 1 - len(self.tried)

    def _try(self, purchases: Iterable[Purchase]) -> None:
        fresh = [each for each in dict.fromkeys(purchases) if each not in self.tried]
        if fresh := fresh[: self._replays_left]:
            self.tried.update(zip(fresh, self._replay(fresh), strict=True))

    def _untried(self) -> Iterator[Purchase]:
        return (each for each in self._within(self._ceiling, ()) if each not in self.tried)

    def _are_few_left(self) -> bool:
        return next(islice(self._untried(), self._replays_left, None), None) is None

    def _within(self, money: float, begun: Purchase) -> Iterator[Purchase]:
        if (at := len(begun)) == len(self._prices):
            yield begun
            return
        for count in range(self._affordable(at, money) + 1):
            yield from self._within(money - count * self._prices[at], (*begun, count))

    def _affordable(self, offer: int, money: float) -> int:
        return min(max(int((money + _CENT) // self._prices[offer]), 0), self._most[offer])

    def _filled(self, purchase: Purchase, offers: Iterable[int], money: float) -> Purchase:
        """With as many more of each offer in turn as keep the whole within `money`."""
        counts = list(purchase)
        for offer in offers:
            more = self._affordable(offer, money - self.cost(tuple(counts)))
            counts[offer] = min(counts[offer] + more, self._most[offer])
        return tuple(counts)

    def _plain_ways(self, money: float) -> list[Purchase]:
        """All of it on each offer, and an even split."""
        offers = range(len(self._prices))
        even = tuple(self._affordable(offer, money / len(offers)) for offer in offers)
        alone = [self._filled(self._nothing, [offer], money) for offer in offers]
        return [*alone, self._filled(even, offers, money)]

    def _spend_ever_more(self) -> None:
        money = max(max(self._prices), self._ceiling / 256)
        while not self.meets_target(self.best) and not self._are_few_left():
            ways = self._plain_ways(min(money, self._ceiling))
            self._try(ways[-1:] if money < self._ceiling else ways)
            if money >= self._ceiling:
                return
            money *= 2

    def _promising(self) -> list[Purchase]:
        candidates, best = self._candidates(), self.best
        if not candidates:
            return []
        prices, effects = np.array(self._prices), np.array(list(self.tried.values()))
        # Waits span orders of magnitude, and those far below today's or the target are all alike.
        floor_s = _FLOOR * (self._goal.wait_s or effects[0, 1]) or 1.0
        values = np.log(effects[:, 1] + floor_s) + (effects[:, 0] > self.tried[best].unrunnable)
        known, unknown = (
            np.log1p(_CURVE * np.array(each) * prices / self._ceiling) / np.log1p(_CURVE)
            for each in (list(self.tried), candidates)
        )
        guesses = hopeful_guesses(known, values, unknown)
        if self._is_enough(best):
            is_quick = guesses <= np.log((self._goal.wait_s or 0.0) + floor_s)
            order = np.lexsort((guesses, np.where(is_quick, np.array(candidates) @ prices, inf)))
        else:
            order = np.argsort(guesses, kind="stable")
        return [candidates[at] for at in order[:_AT_ONCE]]

    def _candidates(self) -> list[Purchase]:
        """All that are untried or, of very many, random ones near and far from the best."""
        if len(every := list(islice(self._untried(), _CANDIDATES))) < _CANDIDATES:
            return every
        chance, prices = np.random.default_rng(len(self.tried)), np.array(self._prices)
        splits = chance.dirichlet(np.full(len(prices), 0.5), _CANDIDATES // 4)
        pulls, shares = chance.random((2, len(splits), 1))
        splits += pulls * (np.array(self.best) * prices / self._ceiling - splits)
        moneys = self._ceiling * np.minimum(2 * shares, 1)
        counts = np.minimum(splits * moneys // prices, self._most).astype(int).tolist()
        drawn = (
            self._filled(tuple(each), chance.permutation(len(prices)).tolist(), money)
            for each, money in zip(counts, moneys[:, 0].tolist(), strict=True)
        )
        return [each for each in dict.fromkeys(drawn) if each not in self.tried]
