"""How much jobs slow each other, without stepping through their iterations.

A step lasts as long as its slowest flow, and flows share a link max-min fairly. What a step meets
on its links is sampled: a free neighbour is at a random point of its iteration, and one that keeps
a cadence is where that puts it.
"""

from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple
from zlib import crc32

import numpy as np

from shunter.model.cluster import Cluster, Placement
from shunter.model.fabric import Fabric, Route, Routing
from shunter.model.traffic import DRIFT_LIMIT, Cadence, Traffic
from shunter.sim.network.footprint import Footprint, Paths, RankPlaces

_SAMPLES = 96
_STRATA = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
_GOLDEN = (np.arange(_SAMPLES) * 0.6180339887 + 0.5) % 1
_FACTORIALS = np.cumprod([1.0, *range(1, 7)])


class Rating(NamedTuple):
    """How a run fares among its present neighbours."""

    speed: float
    """As a fraction of its speed on a network without contention."""
    iterations_ms: np.ndarray
    shares: np.ndarray
    """How often an iteration takes each of those times."""
    overloaded: float
    """The share of its time in which it sends over a link that is asked for more than it has."""


@dataclass(slots=True, eq=False)
class _Sender:
    """A run whose traffic crosses links."""

    footprint: Footprint
    free_steps: np.ndarray
    """Its step in each sample, while it keeps no cadence."""
    cadence: Cadence | None = None
    neighbours: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """For each, the shared links as columns of this job's flows and of the other's."""


class Contention:
    """The runs on the links. Each change returns those whose rating it may have changed."""

    def __init__(self, cluster: Cluster, fabric: Fabric, routing: Routing, seed: int) -> None:
        self._paths = Paths(cluster, fabric, routing)
        self._capacity = fabric.link_gbps / fabric.nic_gbps
        self._seed = abs(seed)
        self._senders: dict[int, _Sender] = {}
        self._on_leaf: list[dict[int, None]] = [{} for _ in fabric.leaf_names]
        self._far: dict[int, None] = {}
        self._fabric = fabric
        self.link_count = len(self._paths.load)

    def footprint(self, run_id: int) -> Footprint:
        return self._senders[run_id].footprint

    def cadence(self, run_id: int) -> Cadence | None:
        return self._senders[run_id].cadence

    def shares_links(self, run_id: int) -> bool:
        return bool(self._senders[run_id].neighbours)

    def interleaved_link(self, run_id: int) -> tuple[int, dict[int, Cadence]] | None:
        """The busiest link that it shares only with runs that keep a cadence, and those runs."""
        sender = self._senders[run_id]
        if not (sender.cadence and sender.neighbours):
            return None
        theirs_load = np.zeros(len(sender.footprint.links))
        for other_id, (ours, theirs) in sender.neighbours.items():
            other = self._senders[other_id]
            theirs_load[ours] += other.footprint.mean_load()[theirs] if other.cadence else -np.inf
        if theirs_load.max() <= 0:
            return None
        column = (theirs_load.clip(0) * sender.footprint.mean_load()).argmax()
        met = (other_id for other_id, (ours, _) in sender.neighbours.items() if column in ours)
        cadences = {each: kept for each in (run_id, *met) if (kept := self._senders[each].cadence)}
        return int(sender.footprint.links[column]), cadences

    def add(
        self,
        run_id: int,
        traffic: Traffic,
        placement: Placement,
        route: Route | None,
        name: str = "",
    ) -> list[int]:
        """Its hashes and phases follow from its name, so other jobs' fates do not change them."""
        chance = np.random.default_rng([self._seed, crc32((name or str(run_id)).encode())])
        gang = RankPlaces(self._paths, placement, route, int(chance.integers(2**62)))
        footprint = Footprint(traffic, gang, self._paths, self._capacity)
        times_ms = chance.permutation(_STRATA) * footprint.iteration_ms
        sender = self._senders[run_id] = _Sender(footprint, footprint.step_at(times_ms))
        if len(footprint.links):
            self._paths.load[footprint.links] += footprint.mean_load()
            leaves = set(gang.nics.leaves.tolist())
            groups = [self._on_leaf[leaf] for leaf in sorted(leaves)]
            groups += [self._far] if len(set(map(self._fabric.pod, leaves))) > 1 else []
            for other_id in dict.fromkeys(other for group in groups for other in group):
                other = self._senders[other_id]
                _, ours, theirs = np.intersect1d(footprint.links, other.footprint.links, True, True)
                if len(ours):
                    sender.neighbours[other_id] = ours, theirs
                    other.neighbours[run_id] = theirs, ours
            for group in groups:
                group[run_id] = None
        return [run_id, *sender.neighbours]

    def remove(self, run_id: int) -> list[int]:
        sender = self._senders.pop(run_id)
        if len(sender.footprint.links):
            self._paths.load[sender.footprint.links] -= sender.footprint.mean_load()
            for group in (*self._on_leaf, self._far):
                group.pop(run_id, None)
        for other_id in sender.neighbours:
            del self._senders[other_id].neighbours[run_id]
        return list(sender.neighbours)

    def set_cadence(self, run_id: int, cadence: Cadence | None) -> list[int]:
        self._senders[run_id].cadence = cadence
        return [run_id, *self._senders[run_id].neighbours]

    def rate(self, run_id: int) -> Rating:
        sender = self._senders[run_id]
        own = sender.footprint
        stretches, shares = (
            self._stretches(sender) if sender.neighbours else (own.alone[None], np.ones(1))
        )
        steps_ms = stretches * own.lengths_ms
        times_ms = own.quiet_ms + steps_ms.sum(axis=1)
        mean_ms = float(times_ms @ shares)
        if sender.cadence:
            paced_ms = _paced_ms(mean_ms, sender.cadence.period_ms)
            times_ms, shares_now = np.array([paced_ms]), np.ones(1)
        else:
            paced_ms, shares_now = mean_ms, shares
        overloaded = float((steps_ms * (stretches > 1 + 1e-9)).sum(axis=1) @ shares) / paced_ms
        return Rating(own.traffic.iteration_ms / paced_ms, times_ms, shares_now, overloaded)

    def _stretches(self, sender: _Sender) -> tuple[np.ndarray, np.ndarray]:
        """Each step's stretch in each sample, and the samples' weights."""
        own = sender.footprint
        shared = np.unique(np.concatenate([ours for ours, _ in sender.neighbours.values()]))
        flows = own.flows[:-1, shared].T
        # Where all its steps see the same, one row of samples serves them all.
        varies = sender.cadence or (own.rates != own.rates[0]).any()
        rates = (own.rates if varies else own.rates[:1])[:, None]
        others = np.zeros((len(shared), len(rates), _SAMPLES))
        crowds = np.zeros((len(shared), _SAMPLES), dtype=np.int16)
        for other_id, (ours, theirs) in sender.neighbours.items():
            other, rows = self._senders[other_id], np.searchsorted(shared, ours)
            at = self._steps_met(sender, other).T
            met = other.footprint.flows.T[theirs].take(at, axis=1)
            # Under max-min sharing, a faster flow takes no more from us than we take ourselves.
            others[rows] += met * np.minimum(other.footprint.rates_or_silence[at], rates)
            if not other.cadence:
                crowds[rows] += met[:, 0] > 0
        active = others.any(axis=(0, 1))
        others, mine = others[:, :, active], flows * own.rates
        loads = np.empty((len(own.rates), others.shape[2]))
        for step, load in enumerate(mine.T):
            used = load.nonzero()[0]
            seen = others[used, step if varies else 0] + load[used, None]
            loads[step] = seen.max(axis=0, initial=own.alone[step])
        stretches = np.vstack([loads.T, own.alone])
        # Free jobs linger while they overlap: under fair sharing, n of them n! times as long.
        weights = _FACTORIALS[np.minimum(crowds.max(axis=0)[active], len(_FACTORIALS) - 1)]
        weights = np.append(weights, _SAMPLES - len(weights))
        return stretches, weights / weights.sum()

    def _steps_met(self, sender: _Sender, other: _Sender) -> np.ndarray:
        if not (sender.cadence and other.cadence):
            return other.free_steps[:, None]
        own, (period_ms, shift_ms) = sender.footprint, sender.cadence
        within_ms = own.starts_ms + _GOLDEN[:, None] * (own.ends_ms - own.starts_ms)
        times_ms = shift_ms + np.arange(_SAMPLES)[:, None] * period_ms + within_ms
        theirs_ms = (times_ms - other.cadence.shift_ms) % other.cadence.period_ms
        return other.footprint.step_at(theirs_ms)


def _paced_ms(needed_ms: float, period_ms: float) -> float:
    """A job that needs more than its period drifts until it must wait for its next turn."""
    late_ms = needed_ms - period_ms
    if late_ms <= 1e-9:
        return period_ms
    iterations = DRIFT_LIMIT * period_ms // late_ms + 1
    return period_ms * (1 + ceil(iterations * late_ms / period_ms) / iterations)
