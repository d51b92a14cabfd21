"""An index of what is free, kept up to date so that no search visits every node."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from math import log2

from sortedcontainers import SortedList

from shunter.model.cluster import Cluster, Placement, Slot
from shunter.model.fabric import Route
from shunter.model.job import ANY_NODE, NO_DEVICE, WHOLE, Config
from shunter.model.masks import members
from shunter.model.reasons import Fragmented, NoFreeDevices, NoHostRoom, Reason

_STEPS_A_DOUBLING = 4
_TOP_LEVEL = 128

NodeFilter = Callable[[int, int], bool]
"""Whether a gang may take so many devices (second) on a node (first)."""


def _level(amount: float) -> int:
    if amount < 1:
        return 0
    return 1 + int(min(_STEPS_A_DOUBLING * log2(amount), _TOP_LEVEL - 1))


class _Headroom:
    """Which nodes may have enough of their CPUs, or of their memory, left.

    For each step of a geometric ladder, the nodes that reach it, as a bit mask.
    """

    def __init__(self, amounts: Iterable[float]) -> None:
        self._levels = list(map(_level, amounts))
        self._reaching = [0] * (_TOP_LEVEL + 1)
        for node, level in enumerate(self._levels):
            self._reaching[level] |= 1 << node
        for level in reversed(range(_TOP_LEVEL)):
            self._reaching[level] |= self._reaching[level + 1]

    def about(self, amount: float) -> int:
        """Every node with this much left, and those that fall short by less than one step."""
        return self._reaching[_level(amount)]

    def roomiest(self, nodes: int) -> int:
        """Those of these nodes that reach the highest step."""
        beyond = bisect_left(self._reaching, True, key=lambda reaching: not reaching & nodes)
        return self._reaching[beyond - 1] & nodes

    def set(self, node: int, amount: float) -> None:
        before, after = self._levels[node], _level(amount)
        self._levels[node] = after
        for level in range(min(before, after), max(before, after)):
            self._reaching[level + 1] ^= 1 << node


class _Pool:
    """The devices of one kind on healthy nodes. Sets of small integers are bit masks."""

    def __init__(self) -> None:
        self.healthy = 0
        self.free = 0
        self.free_on: dict[int, int] = {}
        self.nodes_with: dict[int, int] = {}
        self.counts = 0
        self.partly_used: SortedList[tuple[int, int, int]] = SortedList()

    def set_free(self, node: int, devices: int) -> None:
        before, after = self.free_on.get(node, 0).bit_count(), devices.bit_count()
        self.free_on[node] = devices
        self.free += after - before
        if before:
            self.nodes_with[before] ^= 1 << node
            if not self.nodes_with[before]:
                self.counts ^= 1 << before
        if after:
            self.nodes_with[after] = self.nodes_with.get(after, 0) | 1 << node
            self.counts |= 1 << after

    def tightest_first(self, count: int, among: int = -1) -> Iterator[int]:
        for spare in members(self.counts >> count):
            yield from members(self.nodes_with[count + spare] & among)


class Capacity:
    """What will be free once every stopped run has left."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.load = [[0] * len(node.devices) for node in cluster.nodes]
        self.cpu_milli = [node.cpu_milli for node in cluster.nodes]
        self.memory_mib = [node.memory_mib for node in cluster.nodes]
        self.healthy = [False] * len(cluster.nodes)
        self.unhealthy = cluster.every_node
        """The same as a mask."""
        self._pools = {kind: _Pool() for kind in cluster.devices}
        self._cpu_room, self._memory_room = _Headroom(self.cpu_milli), _Headroom(self.memory_mib)
        # Jobs without devices go to the nodes with the fewest, whose CPUs strand the least.
        self._hosts = dict.fromkeys(sorted(map(len, self.load)), 0)
        for node, devices in enumerate(self.load):
            self._hosts[len(devices)] |= 1 << node
            self.set_health(node, True)

    def free(self, kind: str) -> int:
        """Wholly free devices."""
        return self._pools[kind].free

    def free_for(self, config: Config) -> int:
        """Wholly free devices of its kind on the nodes that it may use."""
        pool, eligible = self._pools[config.kind], config.eligible.nodes
        if eligible == -1:
            return pool.free
        return sum(n * (nodes & eligible).bit_count() for n, nodes in pool.nodes_with.items())

    def healthy_devices(self, kind: str) -> int:
        return self._pools[kind].healthy

    def free_on(self, node: int, kind: str) -> int:
        return 0 if kind == NO_DEVICE else self._pools[kind].free_on.get(node, 0).bit_count()

    def free_mask(self, node: int, kind: str) -> int:
        return self._pools[kind].free_on.get(node, 0)

    def nodes_for(self, config: Config, count: int) -> Iterator[int]:
        """Its eligible nodes with at least so many free devices, the tightest first."""
        if config.kind == NO_DEVICE:
            return (node for node in members(self.cluster.hosts(config, 0)) if self.healthy[node])
        return self._pools[config.kind].tightest_first(count, config.eligible.nodes)

    def nodes_by_free(self, kind: str) -> Iterator[tuple[int, int]]:
        """Each count of free devices above zero, rising, with a mask of the nodes that have it."""
        pool = self._pools[kind]
        return ((count, pool.nodes_with[count]) for count in members(pool.counts))

    def likely_hosts(self, config: Config) -> int:
        """A mask of the eligible nodes, less most of those that lack the CPUs or memory."""
        nodes = config.eligible.nodes
        if config.cpu_milli:
            nodes &= self._cpu_room.about(config.cpu_milli)
        if config.memory_mib:
            nodes &= self._memory_room.about(config.memory_mib)
        return nodes

    def with_most_cpus(self, nodes: int) -> int:
        """From a mask of nodes, those that have about the most CPUs left."""
        return self._cpu_room.roomiest(nodes)

    def partly_used(self, config: Config, allowed: NodeFilter | None) -> Iterator[Slot]:
        """Devices in use that have room for a fractional job, the tightest first."""
        for _, node, device in self._pools[config.kind].partly_used.irange((config.share, 0, 0)):
            if self.admits(node, 1, config, allowed):
                yield Slot(node, (device,))

    def nodes_with_exactly(self, kind: str, count: int) -> Iterator[int]:
        return members(self._pools[kind].nodes_with.get(count, 0))

    def find(self, config: Config, allowed: NodeFilter | None = None) -> Placement | None:
        """A best-fit placement, or None if the configuration does not fit now."""
        if config.kind == NO_DEVICE:
            return self._without_devices(config, allowed)
        pool = self._pools[config.kind]
        if config.share < WHOLE and (slot := next(self.partly_used(config, allowed), None)):
            return (slot,)
        if not pool.counts >> config.parts[0] or pool.free < config.devices:
            return None
        nodes, among = [], self.likely_hosts(config)
        for count in config.parts:
            for node in pool.tightest_first(count, among):
                if self.admits(node, count, config, allowed):
                    nodes.append(node)
                    among ^= 1 << node
                    break
            else:
                return None
        return self.slots(config, nodes)

    def slots(self, config: Config, nodes: list[int]) -> Placement:
        """The first free devices of these nodes, one node for each part of the gang."""
        free_on = self._pools[config.kind].free_on
        pairs = zip(nodes, config.parts, strict=True)
        return tuple([Slot(n, tuple(islice(members(free_on[n]), count))) for n, count in pairs])

    def route(self, placement: Placement) -> Route | None:
        """The links that a gang placed so would have to itself. None without a fabric."""
        return None

    def link_rivals(self, nodes: Iterable[int]) -> set[int]:
        """The nodes from which another gang could take links that a gang on these must have."""
        return set()

    def gang_nodes(self, config: Config, nodes: list[int], freed: Iterable[Route]) -> list[int]:
        """Those of these nodes that the network would let a gang use, once `freed` had gone."""
        return nodes

    def shortage(self, config: Config) -> Reason:
        """What `find` lacked."""
        asks_host = config.cpu_milli or config.memory_mib
        if config.kind == NO_DEVICE or (
            asks_host and self.find(config._replace(cpu_milli=0, memory_mib=0))
        ):
            return NoHostRoom(config.cpu_milli, config.memory_mib)
        free = self.free_for(config)
        if free < config.devices:
            return NoFreeDevices(config.kind, config.devices, free)
        return Fragmented(config.kind, config.parts, free)

    def take(self, config: Config, placement: Placement, route: Route | None = None) -> None:
        self._add(config, placement, route, 1)

    def give_back(self, config: Config, placement: Placement, route: Route | None = None) -> None:
        self._add(config, placement, route, -1)

    def set_health(self, node: int, healthy: bool) -> None:
        if healthy != self.healthy[node]:
            self.healthy[node] = healthy
            self.unhealthy ^= 1 << node
            for device, load in enumerate(self.load[node]):
                self._pools[self.cluster.nodes[node].devices[device]].healthy += 2 * healthy - 1
                before, after = (WHOLE, load) if healthy else (load, WHOLE)
                self._index(node, [device], [before], [after])

    def has_host_room(self, node: int, config: Config) -> bool:
        """Also false on a node that has failed, or that the configuration may not use."""
        return (
            self.healthy[node]
            and self.cpu_milli[node] >= config.cpu_milli
            and self.memory_mib[node] >= config.memory_mib
            and (config.eligible is ANY_NODE or config.eligible.allows(node))
        )

    def admits(self, node: int, count: int, config: Config, allowed: NodeFilter | None) -> bool:
        return self.has_host_room(node, config) and (allowed is None or allowed(node, count))

    def _without_devices(self, config: Config, allowed: NodeFilter | None) -> Placement | None:
        likely = self.likely_hosts(config)
        nodes = (node for hosts in self._hosts.values() for node in members(hosts & likely))
        slots = (Slot(node, ()) for node in nodes if self.admits(node, 0, config, allowed))
        placement = tuple(islice(slots, len(config.parts)))
        return placement if len(placement) == len(config.parts) else None

    def _add(self, config: Config, placement: Placement, route: Route | None, sign: int) -> None:
        for node, devices in placement:
            if config.cpu_milli or config.memory_mib:
                self.cpu_milli[node] -= sign * config.cpu_milli
                self.memory_mib[node] -= sign * config.memory_mib
                self._cpu_room.set(node, self.cpu_milli[node])
                self._memory_room.set(node, self.memory_mib[node])
            load, change = self.load[node], sign * config.share
            befores = [load[device] for device in devices]
            for device in devices:
                load[device] += change
            if self.healthy[node] and devices:
                self._index(node, devices, befores, [load[device] for device in devices])

    def _index(
        self, node: int, devices: Sequence[int], befores: list[int], afters: list[int]
    ) -> None:
        """Note new loads on some devices of one kind."""
        pool, flipped = self._pools[self.cluster.nodes[node].devices[devices[0]]], 0
        for device, before, after in zip(devices, befores, afters, strict=True):
            if 0 < before < WHOLE:
                pool.partly_used.remove((WHOLE - before, node, device))
            if 0 < after < WHOLE:
                pool.partly_used.add((WHOLE - after, node, device))
            if (before == 0) != (after == 0):
                flipped |= 1 << device
        if flipped:
            pool.set_free(node, pool.free_on.get(node, 0) ^ flipped)
