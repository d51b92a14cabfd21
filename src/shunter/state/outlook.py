"""Where a gang would fit if some runs left: the ground of reservations and of preemption."""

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
    leavers: list[Run]
    """The runs that were counted out, in the order given."""
    spare: dict[int, Room]
    """The gang's nodes, and what it would leave over on each."""


def first_opening(capacity: Capacity, config: Config, runs: Iterable[Run]) -> Opening | None:
    """Count out `runs` one by one until a configuration that does not fit now would fit."""
    kind, parts, most_load = config.kind, config.parts, WHOLE - config.share
    rooms: dict[int, Room] = {}
    if len(parts) > 1:
        rooms = {n: Room(capacity, n, config) for n in capacity.nodes_for(config, parts[-1])}
    ready = {node: room for node, room in rooms.items() if room.holds(parts[-1], config)}
    leavers, hosts = [], capacity.cluster.hosts(config, parts[-1])
    for run in runs:
        leavers.append(run)
        held = run.config
        for node, devices in run.placement:
            room = rooms.get(node)
            if room is None:
                if not hosts >> node & 1:
                    continue
                room = rooms[node] = Room(capacity, node, config)
            room.cpu_milli += held.cpu_milli
            room.memory_mib += held.memory_mib
            if held.kind == kind:
                load = room.load
                for device in devices:
                    load[device] -= held.share
                    room.devices += load[device] <= most_load < load[device] + held.share
            if room.devices >= parts[-1] and room.holds(parts[-1], config):
                ready[node] = room
        if len(ready) >= len(parts) and (spare := _choose_nodes(capacity, config, ready, leavers)):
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
