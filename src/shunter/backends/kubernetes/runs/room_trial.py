"""Tries other schedulers' pods in the room that preemptions are to make on one node."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import ceil

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.site import Preemption
from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.nodes import NodeInfo
from shunter.formats.kubernetes.resources import CPU, MEMORY, MIB, PODS


class RoomTrial:
    """It is made and used while the occupancy is without the victims."""

    def __init__(
        self, cache: ClusterCache, node: NodeInfo, promised: Mapping[str, Preemption]
    ) -> None:
        self._cache, self._node = cache, node
        self._needs, self._members = Counter[str](), list[Demand]()
        for origin, preemption in promised.items():
            if node.name in preemption.nodes:
                self._add([cache.resolved(it).demand for it in cache.waiting(origin)], preemption)
        self._shortage = self._short()

    def taker(self, rivals: Sequence[Demand]) -> int | None:
        """Its index. They come in this order, or any of them first."""
        fitting = [(at, each) for at, each in enumerate(rivals) if self.fits(each)]
        takers = map(self._crowds_out, [fitting, *([each] for each in fitting)])
        return next((at for at in takers if at is not None), None)

    def fits(self, demand: Demand) -> bool:
        return not self._cache.occupancy.obstacle(self._cache.fleet, self._node, demand)

    def _add(self, members: list[Demand], preemption: Preemption) -> None:
        """Which members come here is not settled, and those of `submit --image` are not made."""
        fleet, node, config = self._cache.fleet, self._node, preemption.config
        devices = preemption.devices[preemption.nodes.index(node.name)]
        needs = Counter({PODS: 1, CPU: config.cpu_milli, MEMORY: config.memory_mib * MIB})
        for pool in node.pools:
            needs[pool.resource] = sum(each in node.indexes(pool.resource) for each in devices)
        workers = sum(bool(each.devices or each.claims) for each in members)
        most = ceil(workers / len(preemption.nodes))
        for member in {likeness(each): each for each in members}.values():
            if not member.usable_nodes(fleet) >> fleet.index[node.name] & 1:
                continue
            if member.devices or member.claims:
                here = min(most, max(len(devices) // (member.device_count or 1), 1))
                needs |= Counter({name: here * amount for name, amount in member.amounts})
            if self.fits(rules := replace(member, amounts=())):
                self._members.append(rules)
        self._needs += needs

    def _crowds_out(self, rivals: Iterable[tuple[int, Demand]]) -> int | None:
        """The first after which the jobs no longer fit."""
        occupancy = self._cache.occupancy
        with ExitStack() as placed:
            for at, rival in rivals:
                if self.fits(rival):
                    occupancy.reserve(f"rival-{at}", self._node, rival)
                    placed.callback(occupancy.release, f"rival-{at}")
                    if self._short() - self._shortage or not all(map(self.fits, self._members)):
                        return at
        return None

    def _short(self) -> Counter[str]:
        used, has = self._cache.occupancy.used[self._node.name], self._node.allocatable
        return +Counter({it: used[it] + need - has.get(it, 0) for it, need in self._needs.items()})


def likeness(demand: Demand) -> Demand:
    """It is equal for pods that differ only in which volumes they have."""
    return replace(demand, volumes=()) if demand.volumes else demand
