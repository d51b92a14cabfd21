"""The links that a gang would have to itself, wherever it is placed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import gcd

from shunter.model.cluster import Placement, flows_at_once, spanned_leaves
from shunter.model.fabric import Fabric, Route, Routing
from shunter.state.network.links import FreeLinks
from shunter.state.network.optical import OpticalSwitches

Shape = tuple[tuple[int, ...], int]
"""The leaf of each virtual leaf, and the number of virtual spines."""


class ReservedRoutes:
    """Plans them on fixed wiring or with optical switches, and books those that runs have."""

    def __init__(self, fabric: Fabric, routing: Routing) -> None:
        self.rewires, self._may_narrow = fabric.rewires(routing), not routing.isolates
        self.links = OpticalSwitches(fabric) if self.rewires else FreeLinks(fabric)
        self._fabric = fabric
        self._planned: dict[Shape, Route | None] = {}

    def plan(self, placement: Placement, freed: Sequence[Route] = ()) -> Route | None:
        """Or else on links that its own flows may share: vClos's, or for `auto` ever fewer."""
        if route := self.plan_in_full(placement, freed):
            return route
        fabric, devices = self._fabric, spanned_leaves(self._fabric, placement)
        width = min(fabric.links_for(max(devices.values())), fabric.uplinks)
        shapes: Iterable[Shape] = [(tuple(devices), width)]
        if self._may_narrow:
            shapes = chain(
                optical_shapes(fabric, placement, may_pad=True), _thinner(fabric, devices)
            )
        return next(filter(None, (self._plan(shape, freed) for shape in shapes)), None)

    def plan_least(self, placement: Placement) -> Route | None:
        """One link on each leaf, which is all that a ring needs."""
        return self._plan((tuple(spanned_leaves(self._fabric, placement)), 1), ())

    def plan_in_full(self, placement: Placement, freed: Sequence[Route] = ()) -> Route | None:
        """One that keeps the gang's own flows apart however it is spread. It takes circuits."""
        shapes = optical_shapes(self._fabric, placement) if self.rewires else ()
        return next(filter(None, (self._plan(shape, freed) for shape in shapes)), None)

    def book(self, route: Route, sign: int) -> None:
        (self.links.take if sign > 0 else self.links.give_back)(route)
        self._planned.clear()

    def _plan(self, shape: Shape, freed: Sequence[Route]) -> Route | None:
        if freed:
            return self.links.plan(*shape, freed)
        if shape not in self._planned:
            self._planned[shape] = self.links.plan(*shape)
        return self._planned[shape]


def optical_shapes(fabric: Fabric, placement: Placement, *, may_pad: bool = False) -> list[Shape]:
    """Those in which no step of a collective overfills a link, the cheapest first.

    A virtual leaf is any run of as many ranks on one leaf as there are virtual spines. They
    differ modulo that power of two, and so do the ranks that send to them in one step.
    """
    devices, flows = spanned_leaves(fabric, placement), flows_at_once(fabric, placement)
    links = {leaf: fabric.links_for(count) for leaf, count in devices.items()}
    ranks, shapes = len(placement) if fabric.rails > 1 else sum(devices.values()), []
    least = min(_common_width(links), 1 << (fabric.links_for(max(flows.values())) - 1).bit_length())
    for power in range(least.bit_length() - 1, (max(links.values()) - 1).bit_length() + 1):
        width = 1 << power
        # The ranks on other leaves are one such run too, if it can wrap around the last rank.
        may_wrap = len(links) == 2 or ranks % width == 0
        copies = {
            leaf: 1 if may_wrap and fabric.links_for(flows[leaf]) <= width else -(-count // width)
            for leaf, count in links.items()
        }
        # More links than devices would leave later gangs on that leaf without any.
        if may_pad or all(copies[leaf] * width <= links[leaf] for leaf in links):
            shapes.append((tuple(Counter(copies).elements()), width))
        if max(copies.values()) == 1:
            break
    # An all-to-all is padded unless the width divides it. Two leaves need no spine's ports.
    return sorted(shapes, key=lambda shape: (ranks % shape[1] > 0, len(shape[0]) > 2))


def _thinner(fabric: Fabric, devices: dict[int, int]) -> Iterator[Shape]:
    """The fullest leaves give up links first."""
    most = min(fabric.links_for(max(devices.values())), fabric.uplinks)
    for cap in (1 << power for power in reversed(range(most.bit_length()))):
        links = {leaf: min(fabric.links_for(count), cap) for leaf, count in devices.items()}
        width = _common_width(links)
        yield tuple(Counter({leaf: n // width for leaf, n in links.items()}).elements()), width


def _common_width(counts: dict[int, int]) -> int:
    """The largest power of two that divides them all."""
    common = gcd(*counts.values())
    return common & -common
