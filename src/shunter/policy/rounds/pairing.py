"""What pairs of bidders would be worth on one device, and which of them prices favour."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shunter.estimate.pairs import Pairs, type_of
from shunter.policy.place.packing import TURNS_BEATEN_AT
from shunter.policy.rounds.bidders import Bidder

_LEAST_PAIR_GAIN = 0.01


class Pair(NamedTuple):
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
                if at == each.runs or not each.pinned:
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
