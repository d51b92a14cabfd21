"""The leaf-spine links of a fabric with fixed wiring, and the virtual Closes reserved on them."""

from collections.abc import Iterable, Sequence
from itertools import islice

from shunter.model.fabric import Fabric, Route
from shunter.model.masks import members


class FreeLinks:
    """The uplinks that no job has reserved.

    A route takes the same uplinks on each of its leaves, and so meets at the same spines.
    """

    def __init__(self, fabric: Fabric) -> None:
        self._free = fabric.all_uplinks

    def free_masks(self, freed: Iterable[Route] = ()) -> list[int]:
        """Each leaf's unused uplinks, if the `freed` routes were gone."""
        masks = self._free.copy()
        for route in freed:
            for leaf, uplink in route.links:
                masks[leaf] |= 1 << uplink
        return masks

    def plan(self, leaves: Sequence[int], width: int, freed: Iterable[Route] = ()) -> Route | None:
        common, masks = -1, self.free_masks(freed)
        for leaf in leaves:
            common &= masks[leaf]
        if common.bit_count() < width:
            return None
        return Route(tuple(leaves), (tuple(islice(members(common), width)),) * len(leaves), True)

    def take(self, route: Route) -> None:
        for leaf, uplink in route.links:
            self._free[leaf] &= ~(1 << uplink)

    def give_back(self, route: Route) -> None:
        self._free = self.free_masks([route])
