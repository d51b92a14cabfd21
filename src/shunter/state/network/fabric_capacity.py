from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

from shunter.model.cluster import Cluster, Placement, devices_by_leaf
from shunter.model.fabric import Fabric, Route, Routing
from shunter.model.job import WHOLE, Config
from shunter.model.masks import members
from shunter.model.reasons import Fragmented, NoIsolatedPath, Reason
from shunter.state.capacity import Capacity, NodeFilter
from shunter.state.network import spreads
from shunter.state.network.links import FreeLinks, LinkLoads
from shunter.state.network.optical import OpticalSwitches
from shunter.state.network.spreads import Spread, VirtualClos

CANDIDATES = 10
_OPTICAL_TRIES = 3


class FabricCapacity(Capacity):
    """What is free on a cluster with a fabric: placement by leaf, and links beside devices.

    Every routing gets the same three stages: one node, one leaf, several leaves.
    """

    def __init__(self, cluster: Cluster, fabric: Fabric, routing: Routing) -> None:
        self._fabric = fabric
        self._routing = routing
        self._links = FreeLinks(fabric)
        self._loads = LinkLoads(fabric)
        self._optical = OpticalSwitches(fabric) if routing is Routing.OCS_VCLOS else None
        self._layouts = cache(self._find_layouts)
        self._leaf_sizes = cache(self._find_leaf_sizes)
        self._found: dict[Config, Placement | None] = {}
        self._busy = [0] * len(fabric.leaf_names)
        super().__init__(cluster)

    def find(self, config: Config, allowed: NodeFilter | None = None) -> Placement | None:
        if allowed:
            return next(self.candidates(config, allowed), None)
        if config not in self._found:
            self._found[config] = next(self.candidates(config), None)
        return self._found[config]

    def candidates(self, config: Config, allowed: NodeFilter | None = None) -> Iterator[Placement]:
        """The best placement first. Others follow only where they would share links."""
        plain = super().find(config, allowed)
        if not plain or not config.devices or config.share < WHOLE:
            yield from [plain] if plain else []
        elif len(config.parts) == 1:
            yield self._on_one_node(config, plain, allowed)
        elif config.parts[-1] < config.parts[0] and (
            together := self._on_one_leaf(config, allowed)
        ):
            yield together
        else:
            count = config.parts[0]
            nodes = [
                n for n in self.nodes_for(config, count) if self.admits(n, count, config, allowed)
            ]
            found = False
            for spread in self._spreads(config, nodes, ()):
                found = True
                yield self.slots(config, self._pick(nodes, spread))
            # Unlike nodes may hold a gang that no spread of equal ones does.
            plain = tuple(sorted(plain, key=lambda slot: self._fabric.leaf_of[slot.node]))
            if not found and self._may_be_irregular(config) and self._can_route(plain):
                yield plain

    def route(self, placement: Placement) -> Route | None:
        """None within one leaf, where the fabric picks the paths, or where no links are free."""
        devices = devices_by_leaf(self._fabric, placement)
        if len(devices) < 2 or not self._routing.plans_routes:
            return None
        if not self._routing.isolates:
            return self._loads.plan(devices)
        width = min(self._fabric.links_for(max(devices.values())), self._fabric.uplinks)
        return (self._optical or self._links).plan(list(devices), width)

    def overlap(self, placement: Placement, route: Route | None) -> float:
        """How many of other gangs' flows one placed so should expect on its planned links."""
        devices = devices_by_leaf(self._fabric, placement)
        return self._loads.overlap(devices, route) if route else 0.0

    def gang_nodes(self, config: Config, nodes: list[int], freed: Iterable[Route]) -> list[int]:
        uneven = config.parts[-1] < config.parts[0]
        if len(config.parts) == 1 or not config.devices or uneven or self._may_be_irregular(config):
            return nodes
        spread = next(self._spreads(config, nodes, list(freed)), None)
        return self._pick(nodes, spread) if spread else []

    def link_rivals(self, nodes: Iterable[int]) -> set[int]:
        leaves = {self._fabric.leaf_of[node] for node in nodes}
        if not self._routing.isolates or len(leaves) < 2:
            return set()
        return {node for node, leaf in enumerate(self._fabric.leaf_of) if leaf in leaves}

    def shortage(self, config: Config) -> Reason:
        if not super().find(config):
            return super().shortage(config)
        nodes = self.nodes_for(config, config.parts[0])
        free = Counter(self._fabric.leaf_of[node] for node in nodes)
        shaped = (
            next(spreads.virtual_closes(self._fabric, free, self._fabric.all_uplinks, layout), None)
            for layout in self._layouts(config)
        )
        if self._may_be_irregular(config) or any(shaped):
            return NoIsolatedPath()
        return Fragmented(config.kind, config.parts, self.free_for(config))

    def set_health(self, node: int, healthy: bool) -> None:
        super().set_health(node, healthy)
        self._found.clear()

    def _add(self, config: Config, placement: Placement, route: Route | None, sign: int) -> None:
        super()._add(config, placement, route, sign)
        self._found.clear()
        for node, devices in placement:
            self._busy[self._fabric.leaf_of[node]] += sign * len(devices)
        if route:
            links = self._optical or self._links
            (links.take if sign > 0 else links.give_back)(route)
            if not route.exclusive:
                self._loads.add(devices_by_leaf(self._fabric, placement), route, sign)

    def _on_one_node(
        self, config: Config, plain: Placement, allowed: NodeFilter | None
    ) -> Placement:
        """Among equally tight nodes, the one on the busiest leaf, to keep other leaves whole."""
        kind, count, leaf_of = config.kind, config.parts[0], self._fabric.leaf_of
        tight = self.nodes_with_exactly(kind, self.free_on(plain[0].node, kind))
        nodes = sorted(tight, key=lambda node: -self._busy[leaf_of[node]])
        node = next(node for node in nodes if self.admits(node, count, config, allowed))
        return self.slots(config, [node])

    def _on_one_leaf(self, config: Config, allowed: NodeFilter | None) -> Placement | None:
        """For uneven parts, the smaller of which fit on nodes that a spread would not count."""
        leaf_of = self._fabric.leaf_of

        def on(leaf: int) -> NodeFilter:
            return lambda node, count: (
                leaf_of[node] == leaf and (not allowed or allowed(node, count))
            )

        leaves = {leaf_of[node] for node in self.nodes_for(config, config.parts[0])}
        for leaf in sorted(leaves, key=lambda leaf: (-self._busy[leaf], leaf)):
            if placement := super().find(config, on(leaf)):
                return placement
        return None

    def _spreads(
        self, config: Config, nodes: list[int], freed: Sequence[Route]
    ) -> Iterator[Spread]:
        fabric, needed = self._fabric, len(config.parts)
        free = Counter(fabric.leaf_of[node] for node in nodes)
        near = spreads.nearest(fabric, free, needed)
        if near is None or len(near) == 1:
            yield from [near] if near else []
            return
        isolated = self._isolated(config, free, freed) if self._routing.plans_routes else None
        # Free to share, a gang spreads out only to keep its own flows apart: it crowds later ones.
        widest = 1 << (max(near.values()) * config.parts[0] - 1).bit_length()
        collides = fabric.links_for(widest) > fabric.uplinks
        if isolated and (self._routing.isolates or collides or len(isolated) <= len(near)):
            yield isolated
        elif not self._routing.isolates:
            yield near
            yield from islice(self._as_near(free, near, needed), CANDIDATES - 1)

    def _as_near(self, free: Counter[int], near: Spread, needed: int) -> Iterator[Spread]:
        """Other spreads over as few leaves, each without one more of the leaves used so far."""
        leaves = len(near)
        while True:
            del free[next(reversed(near))]
            other = spreads.nearest(self._fabric, free, needed)
            if other is None or len(other) > leaves:
                return
            yield (near := other)

    def _isolated(
        self, config: Config, free: Counter[int], freed: Sequence[Route]
    ) -> Spread | None:
        fabric, optical = self._fabric, self._optical
        if optical:
            ports = Counter(leaf for route in freed for leaf, _ in route.links)
            # Any free port can be switched to any spine, so only their number matters here.
            masks = [
                (1 << optical.free_ports(leaf) + ports[leaf]) - 1 for leaf in range(len(self._busy))
            ]
        else:
            masks = self._links.free_masks(freed)
        for layout in self._layouts(config):
            closes = spreads.virtual_closes(fabric, free, masks, layout)
            for spread in islice(closes, _OPTICAL_TRIES):
                if not optical or optical.plan(list(spread), layout.width, freed):
                    return spread
        return None

    def _may_be_irregular(self, config: Config) -> bool:
        """A gang that no leaf and no virtual Clos could ever hold must still run."""
        if not self._routing.isolates:
            return True
        sizes = self._leaf_sizes(config)
        return not self._layouts(config) and max(sizes.values(), default=0) < len(config.parts)

    def _can_route(self, placement: Placement) -> bool:
        spans = len(devices_by_leaf(self._fabric, placement)) > 1
        return not (self._routing.isolates and spans) or self.route(placement) is not None

    def _pick(self, nodes: list[int], spread: Spread) -> list[int]:
        leaf_of = self._fabric.leaf_of
        return [
            node
            for leaf, count in spread.items()
            for node in islice((node for node in nodes if leaf_of[node] == leaf), count)
        ]

    def _find_layouts(self, config: Config) -> list[VirtualClos]:
        return spreads.layouts(self._fabric, self._leaf_sizes(config), config.parts)

    def _find_leaf_sizes(self, config: Config) -> Counter[int]:
        nodes = members(self.cluster.hosts(config, config.parts[0]))
        return Counter(self._fabric.leaf_of[node] for node in nodes)
