"""The leaf-spine links of a fabric with fixed wiring, and the routes planned over them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np

from shunter.model.fabric import Fabric, Route
from shunter.model.masks import members


class FreeLinks:
    """The uplinks that no route uses.

    A route takes the same uplinks on each of its leaves, and so meets at the same spines.
    """

    def __init__(self, fabric: Fabric) -> None:
        self._users = [[0] * fabric.uplinks for _ in fabric.leaf_names]
        self._free = fabric.all_uplinks

    def free_masks(self, freed: Iterable[Route] = ()) -> list[int]:
        """Each leaf's unused uplinks, if the `freed` exclusive routes were gone."""
        masks = self._free.copy()
        for route in freed:
            for leaf, uplink in route.links:
                masks[leaf] |= 1 << uplink
        return masks

    def plan(self, leaves: Sequence[int], width: int) -> Route | None:
        common = -1
        for leaf in leaves:
            common &= self._free[leaf]
        if common.bit_count() < width:
            return None
        return Route(tuple(leaves), (tuple(islice(members(common), width)),) * len(leaves), True)

    def take(self, route: Route) -> None:
        for leaf, uplink in route.links:
            self._users[leaf][uplink] += 1
            self._free[leaf] &= ~(1 << uplink)

    def give_back(self, route: Route) -> None:
        for leaf, uplink in route.links:
            self._users[leaf][uplink] -= 1
            if not self._users[leaf][uplink]:
                self._free[leaf] |= 1 << uplink


class LinkLoads:
    """How likely each link is to carry a flow while its users are Up, in each direction."""

    def __init__(self, fabric: Fabric) -> None:
        self._uplinks = fabric.uplinks
        self._loads = np.zeros((len(fabric.leaf_names), 2, fabric.uplinks))

    def plan(self, devices: dict[int, int]) -> Route:
        """`devices` counts the gang's on each leaf, in rank order.

        Each virtual spine goes where it should collide least.
        """
        use = self._use(devices)
        costs = np.einsum("ldv,ldu->vu", use, self._loads[list(devices)])
        uplinks = [0] * len(costs)
        # The virtual spine with most to lose chooses first.
        for virtual in np.argsort(-costs.sum(axis=1), kind="stable").tolist():
            uplinks[virtual] = int(costs[virtual].argmin())
            costs[:, uplinks[virtual]] = np.inf
        return Route(tuple(devices), (tuple(uplinks),) * len(devices), False)

    def overlap(self, devices: dict[int, int], route: Route) -> float:
        """The flows that a gang on this route should expect to meet."""
        return float((self._use(devices) * self._loads[self._cells(route)]).sum())

    def add(self, devices: dict[int, int], route: Route, sign: int) -> None:
        cells = self._cells(route)
        self._loads[cells] = (self._loads[cells] + sign * self._use(devices)).round(9)

    def _use(self, devices: dict[int, int]) -> np.ndarray:
        return _use(tuple(devices.values()), self._uplinks)

    def _cells(self, route: Route) -> tuple[np.ndarray, ...]:
        return np.ix_(route.leaves, (0, 1), route.uplinks[0])


@lru_cache(maxsize=4096)
def _use(counts: tuple[int, ...], uplinks: int) -> np.ndarray:
    """By leaf, direction and virtual spine, if every rank sent to every other in turn."""
    ranks = sum(counts)
    # A power of two that is as wide as any leaf keeps a gang's own flows apart however it is cut.
    width = min(1 << (max(counts) - 1).bit_length(), uplinks, ranks)
    senders = np.zeros((len(counts), width))
    np.add.at(senders, (np.repeat(np.arange(len(counts)), counts), np.arange(ranks) % width), 1)
    inside = np.array(counts)[:, None] / ranks
    use = np.stack([senders * (1 - inside), (senders.sum(axis=0) - senders) * inside], axis=1)
    return use.round(9)
