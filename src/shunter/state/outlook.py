"""Where a gang would fit if some runs left: the ground of reservations and of preemption."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from shunter.model.job import WHOLE, Config
from shunter.state.capacity import Capacity
from shunter.state.entries import Run


class Room:
    """What one node could offer a gang."""

    __slots__ = ("cpu_milli", "devices", "load", "memory_mib")

    def __init__(self, capacity: Capacity, node: int, config: Config) -> None:
        self.cpu_milli = capacity.cpu_milli[node]
        self.memory_mib = capacity.memory_mib[node]
        self.load = capacity.load[node].copy()
        if config.share == WHOLE:
            self.devices = capacity.free_on(node, config.kind)
        else:
            kinds = capacity.cluster.nodes[node].devices
            self.devices = sum(
                kind == config.kind and load + config.share <= WHOLE
                for kind, load in zip(kinds, self.load, strict=True)
            )

    def holds(self, devices: int, config: Config) -> bool:
        return (
            self.devices >= devices
            and self.cpu_milli >= config.cpu_milli
            and self.memory_mib >= config.memory_mib
        )

    def take(self, devices: int, config: Config) -> None:
        self.devices -= devices
        self.cpu_milli -= config.cpu_milli
        self.memory_mib -= config.memory_mib

    def count_out(self, devices: tuple[int, ...], held: Config, wanted: Config) -> None:
        self.cpu_milli += held.cpu_milli
        self.memory_mib += held.memory_mib
        load, most = self.load, WHOLE - wanted.share
        for device in devices if held.kind == wanted.kind else ():
            load[device] -= held.share
            self.devices += load[device] <= most < load[device] + held.share

    def keeps(self, devices: tuple[int, ...], held: Config, wanted: Config) -> bool:
        """Whether a run that was counted out could stay after all."""
        return self.holds(self._spoiled(devices, held, wanted), held)

    def keep(self, devices: tuple[int, ...], held: Config, wanted: Config) -> None:
        self.take(self._spoiled(devices, held, wanted), held)
        for device in devices:
            self.load[device] += held.share

    def _spoiled(self, devices: tuple[int, ...], held: Config, wanted: Config) -> int:
        if held.kind != wanted.kind:
            return 0
        most = WHOLE - wanted.share
        return sum(self.load[each] <= most < self.load[each] + held.share for each in devices)


class Opening(NamedTuple):
    """The room that a gang would have once some runs had left."""

    leavers: list[Run]
    """The runs that were counted out, in the order given."""
    spare: dict[int, Room]
    """The gang's nodes, and what it would leave over on each."""


def first_opening(capacity: Capacity, config: Config, runs: Iterable[Run]) -> Opening | None:
    """Count out `runs` one by one until a configuration that does not fit now would fit."""
    kind, parts, least = config.kind, config.parts, config.parts[-1]
    idle = capacity.nodes_for(config, least) if len(parts) > 1 else ()
    rooms = {node: Room(capacity, node, config) for node in idle}
    ready = {node: room for node, room in rooms.items() if room.holds(least, config)}
    leavers, hosts = [], capacity.cluster.hosts(config, least)
    # Most nodes never come near to holding it, so a mere count comes before a Room.
    lacking: dict[int, int] = {}
    uncounted: defaultdict[int, list[tuple[tuple[int, ...], Config]]] = defaultdict(list)
    for run in runs:
        leavers.append(run)
        held, changed = run.config, False
        for node, devices in run.placement:
            uncounted[node].append((devices, held))
            if node not in lacking:
                whole = least - capacity.free_on(node, kind)
                lacking[node] = whole if config.share == WHOLE else 0
            lacking[node] -= len(devices)
            if lacking[node] > 0 or not (hosts >> node & 1 and capacity.healthy[node]):
                continue
            room = rooms.get(node) or rooms.setdefault(node, Room(capacity, node, config))
            for left in uncounted.pop(node):
                room.count_out(*left, config)
            if room.holds(least, config):
                ready[node], changed = room, True
        enough = (changed or run.route or len(leavers) == 1) and len(ready) >= len(parts)
        if enough and (spare := _choose_nodes(capacity, config, ready, leavers)):
            return Opening(leavers, spare)
    return None


def _choose_nodes(
    capacity: Capacity, config: Config, ready: dict[int, Room], leavers: list[Run]
) -> dict[int, Room]:
    # Nodes that are busy now come first, which leaves the idle ones to other jobs meanwhile.
    nodes = sorted(ready, key=lambda node: capacity.free_on(node, config.kind))
    nodes = capacity.gang_nodes(config, nodes, (run.route for run in leavers if run.route))
    chosen: dict[int, int] = {}
    for count in config.parts:
        node = next((node for node in nodes if ready[node].devices >= count), None)
        if node is None:
            return {}
        nodes.remove(node)
        chosen[node] = count
    for node, count in chosen.items():
        ready[node].take(count, config)
    return {node: ready[node] for node in chosen}
