"""One job's iteration as a timeline of steps, each with its flows on each link."""

from math import ceil

import numpy as np

from shunter.model.traffic import Collective, Phase, Traffic
from shunter.sim.network.collectives import steps
from shunter.sim.network.paths import Paths, RankPlaces

_MOST_STEPS = 12
"""An all-to-all has a step for each rank, and so many stand for them all."""


class Footprint:
    def __init__(self, traffic: Traffic, gang: RankPlaces, paths: Paths, capacity: float) -> None:
        """`capacity` is a link's rate over a NIC's."""
        self.traffic = traffic
        rows = [
            (number, *row)
            for number, phase in enumerate(traffic.phases)
            for row in _timed_steps(phase, gang, paths)
        ]
        self.phases = np.array([row[0] for row in rows], dtype=int)
        self.lengths_ms = np.array([row[1] for row in rows])
        self.rates = np.array([row[2] for row in rows])
        """What each flow of a step would send, as a share of a link."""
        self.rates /= capacity
        crossed = [row[3] for row in rows]
        self.links, columns = np.unique(
            np.concatenate([*crossed, np.empty(0, int)]), return_inverse=True
        )
        self.flows = np.zeros((len(rows) + 1, len(self.links)))
        """By step and link. The last row is the silence between Up phases."""
        np.add.at(
            self.flows, (np.repeat(np.arange(len(rows)), list(map(len, crossed))), columns), 1
        )
        self.peaks = self.flows[:-1].max(axis=1, initial=0.0) * self.rates
        self.alone = np.maximum(self.peaks, 1.0)
        """How much its own flows stretch each step."""
        sent = np.bincount(self.phases, minlength=len(traffic.phases)) > 0
        lengths_ms = np.array([phase.length_ms for phase in traffic.phases]) * sent
        self.quiet_ms = traffic.iteration_ms - lengths_ms.sum()
        stretched_ms = self.lengths_ms * self.alone
        quiet_before_ms = [phase.start_ms for phase in traffic.phases] - (
            lengths_ms.cumsum() - lengths_ms
        )
        self.ends_ms = quiet_before_ms[self.phases] + stretched_ms.cumsum()
        self.starts_ms = self.ends_ms - stretched_ms
        self.iteration_ms = float(self.quiet_ms + stretched_ms.sum())
        """With no other job on its links."""

    def step_at(self, times_ms: np.ndarray) -> np.ndarray:
        """The row of `flows` at each time from the start of an iteration."""
        step = np.searchsorted(self.ends_ms, times_ms, "right")
        return np.where(
            times_ms >= np.append(self.starts_ms, np.inf)[step], step, len(self.ends_ms)
        )

    def mean_load(self) -> np.ndarray:
        return np.asarray(
            (self.lengths_ms * self.rates) @ self.flows[:-1] / self.traffic.iteration_ms
        )

    def on(self, link: int) -> tuple[Phase, ...]:
        """When it sends over one of its links, and what share of it, with no other job there."""
        rates = self.flows[:-1, np.searchsorted(self.links, link)] * self.rates / self.alone
        steps = zip(self.starts_ms.tolist(), self.ends_ms.tolist(), rates.tolist(), strict=True)
        return tuple(Phase(start, end - start, rate) for start, end, rate in steps if rate)

    def as_observed(self) -> tuple[Traffic, frozenset[int]]:
        """Its phases on its busiest link, and the links that it uses for most of its Up time."""
        phases = []
        for number in dict.fromkeys(self.phases[self.peaks > 0].tolist()):
            own = self.phases == number
            start_ms, end_ms = float(self.starts_ms[own][0]), float(self.ends_ms[own][-1])
            phases.append(
                Phase(start_ms, end_ms - start_ms, min(float(self.peaks[own].max()), 1.0))
            )
        used_ms = self.lengths_ms @ (self.flows[:-1] > 0)
        busy = self.links[used_ms >= 0.4 * self.lengths_ms[self.peaks > 0].sum()]
        return Traffic(self.iteration_ms, tuple(phases)), frozenset(busy.tolist())


def _timed_steps(
    phase: Phase, gang: RankPlaces, paths: Paths
) -> list[tuple[float, float, np.ndarray]]:
    """A phase's time is shared among the steps that leave a node, by their bytes."""
    ranks, padded, longer = len(gang.nodes), None, 1.0
    whole = phase.stride == 1 and (phase.group or ranks) >= ranks
    if gang.route and gang.route.exclusive and whole and phase.collective is Collective.ALL_TO_ALL:
        # Padding to whole virtual leaves keeps the flows apart, at the price of idle steps.
        padded = ceil(ranks / gang.route.width) * gang.route.width
        longer = (padded - 1) / (ranks - 1)
    leaving = [
        step
        for step in steps(phase.collective, ranks, phase.stride, phase.group, padded, _MOST_STEPS)
        if (gang.nodes[step.sources] != gang.nodes[step.targets]).any()
    ]
    per_size_ms = longer * phase.length_ms / (sum(step.size for step in leaving) or 1)
    return [
        (step.size * per_size_ms, phase.rate * step.rate, paths.links(gang, step))
        for step in leaving
    ]
