"""One round's decision, before it is placed: who gets which option, alone or in a pair."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shunter.estimate.estimator import Estimator
from shunter.estimate.pairs import Pairs, type_of
from shunter.policy.place.packing import TURNS_BEATEN_AT
from shunter.policy.rounds.bidders import Bidder
from shunter.policy.rounds.market import Offer, clear

_LEAST_PAIR_GAIN = 0.01

_ATTEMPTS = 6
_CHANGES_AT_ONCE = 8
_CANDIDATES = 24
"""Of the winners and of the others each, tried for new pairs."""

_PREMIUM = 1e4
"""Times the highest value, added to a pinned bidder's offers so that nobody outbids it."""


class Pair(NamedTuple):
    """Two bidders on one device, and what they are worth there."""

    host: Bidder
    guest: Bidder
    kind: int
    value: float
    stands: bool = False
    """Whether it runs now."""


def standing_pairs(bidders: Sequence[Bidder], pairs: Pairs) -> Iterator[tuple[Pair, bool]]:
    """Each pair that runs now, and whether it has turned out slower than taking turns."""
    by_run = {run: each for each in bidders if (run := each.state.run) and run.partner}
    for run, host in by_run.items():
        if run.partner and run.id < run.partner.id and (guest := by_run.get(run.partner)):
            one, other, kind = host.state.job, guest.state.job, run.config.kind
            kept = pairs.kept(one, other, kind), pairs.kept(other, one, kind)
            assert host.menu.present is not None and guest.menu.present is not None
            index, _, value = host.offers[host.menu.present]
            value = value * kept[0] + guest.value(guest.menu.present) * kept[1]
            yield Pair(host, guest, index, value, True), min(kept) <= 0 or sum(kept) < 1


class Candidates:
    """Every new pair among some bidders, as an array by kind, host and guest."""

    def __init__(self, bidders: list[Bidder], kinds: Sequence[str], pairs: Pairs) -> None:
        self.bidders = bidders
        as_host, as_guest = np.full((2, len(kinds), len(bidders)), np.nan)
        offers = [offer for each in bidders for offer in each.offers]
        self._kinds, self._sizes, self._worths = np.array(offers).reshape(-1, 3).T
        self._firsts = np.cumsum([0, *(len(each.offers) for each in bidders)])[:-1]
        for column, each in enumerate(bidders):
            for kind, at in each.menu.shared.items():
                if at == each.running_at or not each.pinned:
                    as_host[kind, column] = each.value(at)
                if not each.pinned:
                    as_guest[kind, column] = each.after_moving(at)
        kept = _kept(bidders, kinds, pairs)
        others = kept.transpose(0, 2, 1)
        values = as_host[:, :, None] * kept + as_guest[:, None, :] * others
        sound = (kept > 0) & (others > 0) & (kept + others >= TURNS_BEATEN_AT) & ~np.isnan(values)
        self._values = np.where(sound & ~np.eye(len(bidders), dtype=bool), values, -np.inf)

    def surpluses(self, prices: list[float]) -> list[float]:
        """What each would gain alone."""
        gains = self._worths - np.array(prices)[self._kinds.astype(int)] * self._sizes
        return list(np.maximum.reduceat(gains, self._firsts).clip(0.0).tolist())

    def best(
        self, prices: list[float], costs: list[float], most: int
    ) -> Iterator[tuple[float, Pair]]:
        """The gain of each of some pairs with no job in common. `costs` is what jobs give up."""
        forgone = np.add.outer(costs, costs) + np.array(prices)[:, None, None]
        gains = self._values * (1 - _LEAST_PAIR_GAIN) - forgone
        for _ in range(most):
            at = kind, host, guest = np.unravel_index(gains.argmax(), gains.shape)
            if gains[at] <= 0:
                return
            pair = Pair(self.bidders[host], self.bidders[guest], int(kind), float(self._values[at]))
            yield float(gains[at]), pair
            gains[:, [host, guest], :] = gains[:, :, [host, guest]] = -np.inf

    def rule_out(self, pair: Pair) -> None:
        both = [self.bidders.index(pair.host), self.bidders.index(pair.guest)]
        self._values[pair.kind, both, both[::-1]] = -np.inf


def _kept(bidders: list[Bidder], kinds: Sequence[str], pairs: Pairs) -> np.ndarray:
    """The share of its speed that each job keeps beside each other. Like jobs are asked once."""
    jobs = [each.state.job for each in bidders]
    types: dict[Hashable, int] = {}
    columns = [types.setdefault((type_of(job), job.device_memory_mib), len(types)) for job in jobs]
    examples = list(dict(zip(columns, jobs, strict=True)).values())
    by_type = np.array([pairs.hopes_among(examples, kind) for kind in kinds])
    by_type = by_type.reshape(len(kinds), len(types), len(types))
    return np.asarray(by_type[:, columns][:, :, columns])


class Allotment(NamedTuple):
    """Who won what, its total value, and the prices that cleared the market."""

    alone: dict[Bidder, int]
    pairs: list[Pair]
    value: float
    prices: list[float]


class Allotter:
    """Clears the market, then makes or splits a few pairs, and keeps that if it adds value."""

    def __init__(
        self,
        bidders: list[Bidder],
        barred: dict[Bidder, set[int]],
        supply: dict[str, float],
        estimator: Estimator,
    ) -> None:
        """`barred` are the options that some bidders may not have."""
        self._kinds, self._supply = list(supply), list(supply.values())
        self._estimator = estimator
        self._standing: list[Pair] = []
        self._packers = [each for each in bidders if each.menu.shared]
        self._overdue: list[Bidder] = []
        if self._packers:
            self._find_standing()
        self._bids = {each: each.offers for each in bidders}
        self._options: dict[Bidder, list[int]] = {}
        """Behind the offers of each bidder that does not bid for all of its options."""
        self._pinned = [each for each in bidders if each.pinned]
        self._premium = 0.0
        if self._pinned:
            self._premium = _PREMIUM * max(offer[2] for each in bidders for offer in each.offers)
        for each in dict.fromkeys([*self._pinned, *barred]):
            self._narrow(each, barred.get(each, set()))

    def allot(self, prices: list[float]) -> Allotment:
        """`prices` is a first guess. Gangs make clearing inexact, so the present state competes."""
        best, paired = self._search(prices), {each for pair in self._standing for each in pair[:2]}
        running = [each for each in self._bids if each.state.run and each not in paired]
        if any(each.state.run and each.state.run.partner for each in running):
            return best
        alone = {each: each.menu.present or 0 for each in running}
        value = sum([each.value(at) + self._premium * each.pinned for each, at in alone.items()])
        value += sum([self._pair_bid(pair) for pair in self._standing])
        return best if best.value > value else Allotment(alone, self._standing, value, best.prices)

    def _search(self, prices: list[float]) -> Allotment:
        best = self._clear(self._standing, prices)
        if len(self._packers) < 2 or not (best.pairs or any(best.prices)):
            return best
        candidates = Candidates(self._likely_to_pair(best), self._kinds, self._estimator.pairs)
        most, inseparable = _CHANGES_AT_ONCE, set[Pair]()
        for _ in range(_ATTEMPTS):
            if not (changes := self._changes(best, candidates, inseparable, most)):
                break
            touched = {each for pair in changes for each in pair[:2]}
            pairs = [pair for pair in best.pairs if touched.isdisjoint(pair[:2])]
            other = self._clear(pairs + [p for p in changes if p not in best.pairs], best.prices)
            if other.value > best.value * (1 + 1e-12):
                best = other
            elif len(changes) > 1:
                most = len(changes) // 2
            elif changes[0] in best.pairs:
                inseparable.add(changes[0])
            else:
                candidates.rule_out(changes[0])
        return best

    def held_back_by(self, allotment: Allotment) -> list[Bidder]:
        """The pinned bidders that, at these prices, would otherwise have given something up."""
        prices, found = allotment.prices, self._overdue.copy()
        for each in self._pinned:
            if (at := allotment.alone.get(each)) is not None:
                kind, size, value = each.offers[at]
                if value - prices[kind] * size < _surplus(each, prices) - 1e-6 * value:
                    found.append(each)
        for pair in allotment.pairs:
            if _gain(pair, prices) < 0:
                found += [each for each in pair[:2] if each.pinned]
        return found

    def _find_standing(self) -> None:
        for pair, slow in standing_pairs(self._packers, self._estimator.pairs):
            pinned = [each for each in pair[:2] if each.pinned]
            if pinned or not slow:
                self._standing.append(pair)
            if slow:
                self._overdue += pinned
            # Alone, only the host can keep the device without a restart.
            if (at := (guest := pair.guest).running_at) is not None:
                guest.offers[at] = (*guest.offers[at][:2], guest.after_moving(at))
                guest.running_at = None

    def _narrow(self, bidder: Bidder, barred: set[int]) -> None:
        floor = premium = 0.0
        if bidder.pinned and bidder.menu.present is not None:
            floor, premium = bidder.value(bidder.menu.present), self._premium
        options = self._options[bidder] = [
            at for at, offer in enumerate(bidder.offers) if at not in barred and offer[2] >= floor
        ]
        self._bids[bidder] = [
            (*bidder.offers[at][:2], bidder.value(at) + premium) for at in options
        ]

    def _clear(self, pairs: list[Pair], prices: list[float]) -> Allotment:
        singles = self._bids.copy()
        shared: list[list[Offer]] = []
        for pair in pairs:
            del singles[pair.host], singles[pair.guest]
            shared.append([(pair.kind, 1.0, self._pair_bid(pair))])
        bids, prices = [*singles.values(), *shared], prices.copy()
        won = clear(bids, self._supply, prices)
        alone = {each: at for each, at in zip(singles, won, strict=False) if at is not None}
        for each, options in self._options.items():
            if each in alone:
                alone[each] = options[alone[each]]
        kept = [pair for pair, at in zip(pairs, won[len(singles) :], strict=True) if at is not None]
        value = sum([bid[at][2] for bid, at in zip(bids, won, strict=True) if at is not None])
        return Allotment(alone, kept, value, prices)

    def _pair_bid(self, pair: Pair) -> float:
        return pair.value + self._premium * (pair.host.pinned + pair.guest.pinned)

    def _likely_to_pair(self, now: Allotment) -> list[Bidder]:
        """Winners that gain least alone give up least by sharing. Of the rest, the worthiest."""
        fixed = {each for pair in now.pairs if _is_pinned(pair) for each in pair[:2]}
        free = [each for each in self._packers if each not in fixed]
        winners = [each for each in free if each in now.alone]
        winners.sort(key=lambda each: _surplus(each, now.prices))
        others = [each for each in free if each not in now.alone]
        others.sort(key=lambda each: -each.moving_weight)
        return winners[:_CANDIDATES] + others[:_CANDIDATES]

    def _changes(
        self, now: Allotment, candidates: Candidates, inseparable: set[Pair], most: int
    ) -> list[Pair]:
        """The pairs to split or to make that today's prices favour most."""
        prices = now.prices
        costs = dict(zip(candidates.bidders, candidates.surpluses(prices), strict=True))
        changes = []
        for pair in now.pairs:
            if (gain := _gain(pair, prices)) < 0 and pair not in inseparable:
                changes += [] if _is_pinned(pair) else [(-gain, pair)]
            for each in pair[:2]:
                if each in costs:
                    costs[each] += max(gain, 0.0)
        if len(costs) > 1:
            changes += candidates.best(prices, list(costs.values()), most)
        chosen, touched = list[Pair](), set[Bidder]()
        for _, pair in sorted(changes, key=lambda change: -change[0]):
            if len(chosen) < most and touched.isdisjoint(pair[:2]):
                touched.update(pair[:2])
                chosen.append(pair)
        return chosen


def _surplus(bidder: Bidder, prices: list[float]) -> float:
    """What it would gain alone."""
    return max(0.0, *[value - prices[kind] * size for kind, size, value in bidder.offers])


def _gain(pair: Pair, prices: list[float]) -> float:
    alone = _surplus(pair.host, prices) + _surplus(pair.guest, prices)
    return pair.value - prices[pair.kind] - alone


def _is_pinned(pair: Pair) -> bool:
    return pair.stands and (pair.host.pinned or pair.guest.pinned)
