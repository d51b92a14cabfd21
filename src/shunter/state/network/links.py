"""The leaf-spine links of a fabric with fixed wiring, and the routes planned over them."""

from collections.abc import Iterable, Sequence
from itertools import islice

from shunter.model.fabric import Fabric, Route
from shunter.state.bits import members


class FreeLinks:
    """A route takes the same uplinks on each of its leaves, and so meets at the same spines."""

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
