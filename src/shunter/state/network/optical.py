"""OCS-vClos (arXiv 2308.05692): optical circuit switches between the leaves and the spines."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product

from shunter.model.fabric import Circuit, Fabric, Route
from shunter.model.masks import members
from shunter.state.network.optical_layout import FreePorts, OpticalLayout, Wiring

_SINGLE_SPINES_TRIED = 3
_EXCHANGES = 150


class OpticalSwitches:
    """Which circuits exist, and which are live. Uplink k of every leaf enters switch k."""

    def __init__(self, fabric: Fabric) -> None:
        leaves, switches = len(fabric.leaf_names), fabric.uplinks
        self._wiring = Wiring(leaves, switches, fabric.spines)
        self._free = FreePorts(
            of_leaf=[(1 << switches) - 1] * leaves,
            of_switch=[(1 << leaves) - 1] * switches,
            of_spine=[leaves * fabric.parallel] * fabric.spines,
        )

    def free_masks(self, freed: Iterable[Route] = ()) -> list[int]:
        """Any free port can be switched to any spine, so these tell only how many a leaf has."""
        more = Counter(leaf for route in freed for leaf, _ in route.links)
        counts = (free.bit_count() + more[leaf] for leaf, free in enumerate(self._free.of_leaf))
        return [(1 << count) - 1 for count in counts]

    def plan(self, leaves: Sequence[int], width: int, freed: Iterable[Route] = ()) -> Route | None:
        """A route that joins the leaves by `width` virtual spines, were the `freed` routes idle.

        A leaf is listed once for each virtual leaf that it is to be.
        """
        if width < 1 or not leaves:
            raise ValueError("a route needs leaves and at least one virtual spine")
        free = self._free.copy()
        for route in freed:
            free.flip(route.circuits, to_free=True)
        if any(free.of_leaf[it].bit_count() < n * width for it, n in Counter(leaves).items()):
            return None
        if len(leaves) == 2 and (direct := self._join_directly(leaves, width, free)):
            return direct
        if sum(ports // len(leaves) for ports in free.of_spine) < width:
            return None
        layout = (
            self._on_one_spine(leaves, width, free)
            or self._on_several_spines(leaves, width, free)
            or self._as_first_wired(leaves, width, free)
        )
        return layout.route() if layout else None

    def take(self, route: Route) -> None:
        """Wires the route's circuits and makes them live. Refuses ports that are in use."""
        self._flip(route, to_free=False)
        at_leaf = self._wiring.at_leaf
        # Not only `route.rewired`: other circuits may have been wired since it was planned.
        for circuit in route.circuits:
            if at_leaf[circuit.leaf][circuit.switch] != circuit:
                self._wiring.connect(circuit)

    def give_back(self, route: Route) -> None:
        """Its circuits stay wired, but idle."""
        self._flip(route, to_free=True)

    def _flip(self, route: Route, to_free: bool) -> None:
        # On a copy, so that a refusal leaves no trace.
        free = self._free.copy()
        free.flip(route.circuits, to_free)
        self._free = free

    def _join_directly(self, leaves: Sequence[int], width: int, free: FreePorts) -> Route | None:
        """One circuit for each virtual spine, on a switch where both leaves have a free port."""
        low, high = sorted(leaves)
        common = free.of_leaf[low] & free.of_leaf[high]
        if common.bit_count() < width:
            return None
        wired = self._wiring.at_leaf[low]
        options = [Circuit(switch, low, high) for switch in members(common)]
        options.sort(key=lambda circuit: wired[circuit.switch] != circuit)
        circuits = tuple(options[:width])
        uplinks = tuple(circuit.switch for circuit in circuits)
        rewired = tuple(circuit for circuit in circuits if wired[circuit.switch] != circuit)
        return Route(tuple(leaves), (uplinks, uplinks), True, circuits, rewired)

    def _on_one_spine(
        self, leaves: Sequence[int], width: int, free: FreePorts
    ) -> OpticalLayout | None:
        """The spine with most of the links wired already, and then the tightest."""
        towards = self._wiring.towards

        def merit(spine: int) -> tuple[int, int]:
            idle = (towards[leaf][spine] & free.of_leaf[leaf] for leaf in leaves)
            return -sum(min(width, each.bit_count()) for each in idle), free.of_spine[spine]

        roomy = [spine for spine, n in enumerate(free.of_spine) if n >= len(leaves) * width]
        for spine in sorted(roomy, key=merit)[:_SINGLE_SPINES_TRIED]:
            layout = OpticalLayout(leaves, self._wiring, free)
            layout.exchanges_left = len(leaves) * 2
            layout.fill(spine, width, width)
            if len(layout.virtuals) == width:
                return layout
        return None

    def _on_several_spines(
        self, leaves: Sequence[int], width: int, free: FreePorts
    ) -> OpticalLayout | None:
        """Each spine serves all the leaves alike.

        The tightest go first, to keep whole spines for gangs that need them. A few spines reach
        only some of the switches, so failing that, all take one virtual spine in turn.
        """
        roomy = [spine for spine, ports in enumerate(free.of_spine) if ports >= len(leaves)]
        tightest = sorted(roomy, key=free.of_spine.__getitem__)
        turns = range(1, max(free.of_spine) // len(leaves) + 1)
        for order, most in ((tightest, [width]), (tightest[::-1], turns)):
            layout = OpticalLayout(leaves, self._wiring, free)
            for exchanges in (0, _EXCHANGES):
                layout.exchanges_left = exchanges
                for each, spine in product(most, order):
                    layout.fill(spine, each, width)
                    if len(layout.virtuals) == width:
                        return layout
        return None

    def _as_first_wired(
        self, leaves: Sequence[int], width: int, free: FreePorts
    ) -> OpticalLayout | None:
        """The search is bounded and may miss. This cannot when nothing is live."""
        layout = OpticalLayout(leaves, self._wiring, free)
        virtuals = len(free.of_switch)
        for virtual in range(virtuals):
            layout.restore(virtual)
            if len(layout.virtuals) == width:
                return layout
            if len(layout.virtuals) + virtuals - virtual <= width:
                break
        return None
