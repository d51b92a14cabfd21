"""Which links a flow takes: by hash, by load, by its source port, or as planned."""

from collections import Counter

import numpy as np

from shunter.model.cluster import Cluster, Placement
from shunter.model.fabric import Fabric, Route, Routing
from shunter.sim.network.collectives import CollectiveStep

_SAME_STEP = 1000.0
"""A flow of the same step is certain to be on a link at the same time; any other only may be."""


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
    """Each direction of each link has a number."""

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
