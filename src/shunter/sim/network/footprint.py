"""Which links a job's flows take: by hash, by load, by their source port, or as planned."""

from collections import Counter
from math import ceil

import numpy as np

from shunter.model.cluster import Cluster, Placement
from shunter.model.fabric import Fabric, Route, Routing
from shunter.model.traffic import Collective, Phase, Traffic
from shunter.sim.network.collectives import CollectiveStep, steps

_SAME_STEP = 1000.0
"""A flow of the same step is certain to be on a link at the same time; any other only may be."""

_MOST_STEPS = 12
"""An all-to-all has a step for each rank, and so many stand for them all."""


class RankPlaces:
    """Where each rank sits."""

    def __init__(
        self, paths: "Paths", placement: Placement, route: Route | None, salt: int
    ) -> None:
        self.nodes = np.array([node for node, devices in placement for _ in devices])
        self.leaves = paths.leaf_of[self.nodes]
        self.ports = paths.first_port[self.nodes] + [d for _, devices in placement for d in devices]
        self.route = route
        self.salt = salt


class Paths:
    """Routes flows over the links. Each direction of each link has a number."""

    def __init__(self, cluster: Cluster, fabric: Fabric, routing: Routing) -> None:
        self._fabric = fabric
        self._routing = routing
        self.leaf_of = np.array(fabric.leaf_of)
        self._pod_of = np.array([fabric.pod(leaf) for leaf in range(len(fabric.leaf_names))])
        used, firsts = Counter[int](), []
        for leaf, node in zip(fabric.leaf_of, cluster.nodes, strict=True):
            firsts.append(used[leaf])
            used[leaf] += len(node.devices)
        self.first_port = np.array(firsts)
        self._first_core = 2 * len(fabric.leaf_names) * fabric.uplinks
        cores = 2 * (int(self._pod_of.max()) + 1) * fabric.spines * fabric.core_links
        self.load = np.zeros(self._first_core + cores)
        """The mean traffic on each link, which balanced routing looks at."""

    def links(self, gang: RankPlaces, step: CollectiveStep) -> np.ndarray:
        """A link's number once for each flow of the step that crosses it."""
        crossing = gang.leaves[step.sources] != gang.leaves[step.targets]
        if self._routing is Routing.IDEAL or not crossing.any():
            return np.empty(0, dtype=int)
        sources, targets = step.sources[crossing], step.targets[crossing]
        here, there, fabric = gang.leaves[sources], gang.leaves[targets], self._fabric
        hashes = _hash(gang.salt, sources, targets)
        if gang.route:
            table = np.zeros((len(fabric.leaf_names), gang.route.width), dtype=int)
            table[list(gang.route.leaves)] = gang.route.uplinks
            virtual = sources % gang.route.width
            up, down = table[here, virtual], table[there, virtual]
        elif self._routing is Routing.ECMP:
            up = hashes % fabric.uplinks
            # The spine hashes again among its parallel links.
            down = up - up % fabric.parallel + (hashes >> 12) % fabric.parallel
        elif self._routing is Routing.BALANCED:
            up = down = self._least_loaded(here, there)
        else:
            up = down = gang.ports[sources] % fabric.uplinks
        links = [2 * (here * fabric.uplinks + up), 2 * (there * fabric.uplinks + down) + 1]
        far = self._pod_of[here] != self._pod_of[there]
        if fabric.core_links and far.any():
            spread = hashes >> 20 if self._routing is Routing.ECMP else here + up
            for leaves, direction in ((here, 0), (there, 1)):
                spine = self._pod_of[leaves] * fabric.spines + up // fabric.parallel
                core = spine * fabric.core_links + spread % fabric.core_links
                links.append((self._first_core + 2 * core + direction)[far])
        return np.concatenate(links)

    def _least_loaded(self, here: np.ndarray, there: np.ndarray) -> np.ndarray:
        """Counts the way down too, which flatters a real switch that sees only its own links."""
        loads = self.load[: self._first_core].reshape(-1, self._fabric.uplinks, 2)
        ups, downs, chosen = loads[:, :, 0].copy(), loads[:, :, 1].copy(), []
        for source, target in zip(here.tolist(), there.tolist(), strict=True):
            up, down = ups[source], downs[target]
            uplink = (up + down).argmin()
            up[uplink] += _SAME_STEP
            down[uplink] += _SAME_STEP
            chosen.append(uplink)
        return np.array(chosen)


def _hash(salt: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A connection keeps its hash, and so its path, for as long as the job runs."""
    mixed = (sources * 65_537 + targets).astype(np.uint64) + np.uint64(salt)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        mixed *= np.uint64(factor)
        mixed ^= mixed >> np.uint64(31)
    return np.asarray(mixed >> np.uint64(24), dtype=int)


class Footprint:
    """One job's iteration as a timeline of steps, each with its flows on each link."""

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
        crossings = np.concatenate([*crossed, np.empty(0, int)])
        self.links, columns = np.unique(crossings, return_inverse=True)
        self.flows = np.zeros((len(rows) + 1, len(self.links)))
        """By step and link. The last row is the silence between Up phases."""
        row_of = np.repeat(np.arange(len(rows)), list(map(len, crossed)))
        np.add.at(self.flows, (row_of, columns), 1)
        self.peaks = self.flows[:-1].max(axis=1, initial=0.0) * self.rates
        self.alone = np.maximum(self.peaks, 1.0)
        """How much its own flows stretch each step."""
        sent = np.bincount(self.phases, minlength=len(traffic.phases)) > 0
        lengths_ms = np.array([phase.length_ms for phase in traffic.phases]) * sent
        self.quiet_ms = traffic.iteration_ms - lengths_ms.sum()
        stretched_ms = self.lengths_ms * self.alone
        sent_before_ms = lengths_ms.cumsum() - lengths_ms
        quiet_before_ms = [phase.start_ms for phase in traffic.phases] - sent_before_ms
        self.ends_ms = quiet_before_ms[self.phases] + stretched_ms.cumsum()
        self.starts_ms = self.ends_ms - stretched_ms
        self.iteration_ms = float(self.quiet_ms + stretched_ms.sum())
        """With no other job on its links."""

    def step_at(self, times_ms: np.ndarray) -> np.ndarray:
        """The row of `flows` at each time from the start of an iteration."""
        step = np.searchsorted(self.ends_ms, times_ms, "right")
        has_begun = times_ms >= np.append(self.starts_ms, np.inf)[step]
        return np.where(has_begun, step, len(self.ends_ms))

    def mean_load(self) -> np.ndarray:
        sent_ms = (self.lengths_ms * self.rates) @ self.flows[:-1]
        return np.asarray(sent_ms / self.traffic.iteration_ms)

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
            rate = min(float(self.peaks[own].max()), 1.0)
            phases.append(Phase(start_ms, end_ms - start_ms, rate))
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
