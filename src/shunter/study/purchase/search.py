"""Which purchases to replay. All of them if they are few, and otherwise the most promising."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from math import fsum, inf
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from shunter.study.details import Floats
from shunter.study.purchase.hardware import Purchase

_CENT = 0.005
"""Sums of prices drift, and a purchase that costs just the budget is within it."""

_AS_GOOD = 1.01
"""Replays are chaotic, so a dearer purchase must gain more than this to be the answer."""

_CANDIDATES = 20_000
_FLOOR = 0.02
_CURVE = 4.0
"""The first nodes of a kind do the most, so money is measured on a bent scale."""

_AT_ONCE = 2
"""Fixed, so that the answer does not depend on the number of workers."""

_NOISE = 1e-3
_BEND = 0.1
"""Variances, beside 1 for the slope: of chaos in a replay, and of departures from a plane."""


class Effect(NamedTuple):
    """What a replay says of a purchase. The lesser of two is the better."""

    unrunnable: float
    mean_jct_s: float
    mean_wait_s: float


class Goal(NamedTuple):
    """The cheapest purchase that meets the wait; or else the soonest ends in the budget."""

    budget: float = inf
    wait_s: float | None = None


@dataclass
class Search:
    """Looks for the best purchase within a number of replays."""

    prices: Sequence[float]
    most: Sequence[int]
    """The most nodes of each offer."""
    goal: Goal
    replay: Callable[[list[Purchase]], list[Effect]]
    replays: int
    """Buying nothing is not counted."""

    def __post_init__(self) -> None:
        self._nothing = (0,) * len(self.prices)
        self.tried: dict[Purchase, Effect] = {}

    def run(self) -> Purchase:
        self._try([self._nothing])
        if not self.prices:
            return self._nothing
        if self.goal.wait_s is not None:
            self._spend_ever_more()
        elif not self._are_few_left():
            self._try(self._plain_splits(self._ceiling))
            # These give the curve of wait against price its shape.
            self._try(self._plain_splits(share * self._ceiling)[-1] for share in (0.5, 0.25, 0.1))
        while self._replays_left and not self._are_few_left() and (next_ones := self._promising()):
            self._try(next_ones)
        while self._are_few_left() and (rivals := sorted(self._untried(), key=self.cost)):
            # Under a target, one that meets it makes all dearer ones needless.
            self._try(rivals if self.goal.wait_s is None else rivals[:_AT_ONCE])
        if self.goal.wait_s is not None:
            return self.best
        unrunnable, jct_s, _ = self.tried[self.best]
        rivals = [it for it, own in self.tried.items() if own[:2] <= (unrunnable, _AS_GOOD * jct_s)]
        return min(rivals, key=lambda each: (self.cost(each), self.tried[each], each))

    @property
    def best(self) -> Purchase:
        return min(self.tried, key=self._rank)

    @property
    def is_exhaustive(self) -> bool:
        """Whether every purchase that could have been the answer was replayed."""
        return next(self._untried(), None) is None

    def cost(self, purchase: Purchase) -> float:
        return fsum(price * count for price, count in zip(self.prices, purchase, strict=True))

    def meets_target(self, purchase: Purchase) -> bool:
        effect, today, wait_s = self.tried[purchase], self.tried[self._nothing], self.goal.wait_s
        is_quick = wait_s is not None and effect.mean_wait_s <= wait_s
        return is_quick and effect.unrunnable <= today.unrunnable

    def _rank(self, purchase: Purchase) -> tuple[float | Purchase, ...]:
        effect, cost = self.tried[purchase], self.cost(purchase)
        if self.meets_target(purchase):
            return 0, cost, *effect, purchase
        return 1, effect.unrunnable, effect[self._measure], cost, purchase

    @property
    def _measure(self) -> int:
        """The place in an Effect of the time that is to fall."""
        return 1 if self.goal.wait_s is None else 2

    @property
    def _ceiling(self) -> float:
        """The most that the answer can cost."""
        if self.meets_target(best := self.best):
            return self.cost(best)
        return min(self.goal.budget, self.cost(tuple(self.most)))

    @property
    def _replays_left(self) -> int:
        return self.replays + 1 - len(self.tried)

    def _try(self, purchases: Iterable[Purchase]) -> None:
        fresh = [each for each in dict.fromkeys(purchases) if each not in self.tried]
        if fresh := fresh[: self._replays_left]:
            self.tried.update(zip(fresh, self.replay(fresh), strict=True))

    def _untried(self) -> Iterator[Purchase]:
        return (each for each in self._within(self._ceiling, ()) if each not in self.tried)

    def _are_few_left(self) -> bool:
        return next(islice(self._untried(), self._replays_left, None), None) is None

    def _within(self, money: float, begun: Purchase) -> Iterator[Purchase]:
        if (at := len(begun)) == len(self.prices):
            yield begun
            return
        for count in range(self._affordable(at, money) + 1):
            yield from self._within(money - count * self.prices[at], (*begun, count))

    def _affordable(self, offer: int, money: float) -> int:
        return min(max(int((money + _CENT) // self.prices[offer]), 0), self.most[offer])

    def _filled(self, purchase: Purchase, offers: Iterable[int], money: float) -> Purchase:
        """With as many more of each offer in turn as keep the whole within `money`."""
        counts = list(purchase)
        for offer in offers:
            more = self._affordable(offer, money - self.cost(tuple(counts)))
            counts[offer] = min(counts[offer] + more, self.most[offer])
        return tuple(counts)

    def _plain_splits(self, money: float) -> list[Purchase]:
        """All of it on each offer, and an even split."""
        offers = range(len(self.prices))
        even = tuple(self._affordable(offer, money / len(offers)) for offer in offers)
        alone = [self._filled(self._nothing, [offer], money) for offer in offers]
        return [*alone, self._filled(even, offers, money)]

    def _spend_ever_more(self) -> None:
        money = max(max(self.prices), self._ceiling / 256)
        while not self.meets_target(self.best) and not self._are_few_left():
            splits = self._plain_splits(min(money, self._ceiling))
            self._try(splits[-1:] if money < self._ceiling else splits)
            if money >= self._ceiling:
                return
            money *= 2

    def _promising(self) -> list[Purchase]:
        candidates, best = self._candidates(), self.best
        if not candidates:
            return []
        prices, effects = np.array(self.prices), np.array(list(self.tried.values()))
        # Waits span orders of magnitude, and those far below today's or the target are all alike.
        times_s = effects[:, self._measure]
        if self.goal.wait_s is None:
            # No purchase takes away the time that jobs run for.
            times_s = times_s - (effects[:, 1] - effects[:, 2]).min()
        floor_s = _FLOOR * (self.goal.wait_s or times_s[0]) or 1.0
        values = np.log(times_s + floor_s) + (effects[:, 0] > self.tried[best].unrunnable)
        known, unknown = (
            np.log1p(_CURVE * np.array(each) * prices / self._ceiling) / np.log1p(_CURVE)
            for each in (list(self.tried), candidates)
        )
        guesses = _hopeful_guesses(known, values, unknown)
        if self.meets_target(best):
            is_quick = guesses <= np.log((self.goal.wait_s or 0.0) + floor_s)
            order = np.lexsort((guesses, np.where(is_quick, np.array(candidates) @ prices, inf)))
        else:
            order = np.argsort(guesses, kind="stable")
        return [candidates[at] for at in order[:_AT_ONCE]]

    def _candidates(self) -> list[Purchase]:
        """All that are untried or, of very many, random ones near and far from the best."""
        if len(every := list(islice(self._untried(), _CANDIDATES))) < _CANDIDATES:
            return every
        chance, prices = np.random.default_rng(len(self.tried)), np.array(self.prices)
        splits = chance.dirichlet(np.full(len(prices), 0.5), _CANDIDATES // 4)
        pulls, shares = chance.random((2, len(splits), 1))
        splits += pulls * (np.array(self.best) * prices / self._ceiling - splits)
        moneys = self._ceiling * np.minimum(2 * shares, 1)
        counts = np.minimum(splits * moneys // prices, self.most).astype(int).tolist()
        drawn = (
            self._filled(tuple(each), chance.permutation(len(prices)).tolist(), money)
            for each, money in zip(counts, moneys[:, 0].tolist(), strict=True)
        )
        return [each for each in dict.fromkeys(drawn) if each not in self.tried]


def _hopeful_guesses(known: Floats, values: Floats, unknown: Floats) -> Floats:
    """A Gaussian process's mean less half its spread, so that unexplored mixes get a chance.

    Points are rows, on a scale where about 1 is far.
    """
    centre, scale = values.mean(), values.std() or 1.0
    among = _covariance(known, known) + _NOISE * np.eye(len(known))
    between = _covariance(known, unknown)
    weights = np.linalg.solve(among, between)
    prior = 1 + (unknown**2).sum(axis=1) + _BEND
    spread = np.sqrt(np.maximum(prior - (weights * between).sum(axis=0), 0.0))
    return np.asarray(centre + (values - centre) @ weights - scale * spread / 2)


def _covariance(some: Floats, others: Floats) -> Floats:
    """A plane, and a Matern 3/2 term."""
    distances = np.sqrt(3) * cdist(some, others)
    return np.asarray(1 + some @ others.T + _BEND * (1 + distances) * np.exp(-distances))
