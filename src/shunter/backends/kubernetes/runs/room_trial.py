"""Tries other schedulers' pods in the room that preemptions are to make on one node."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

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
        here = {origin: each for origin, each in promised.items() if node.name in each.nodes}
        self._needs = sum((_amounts(each, node) for each in here.values()), Counter[str]())
        # Which member comes here is not settled, so the amounts are those that the engine keeps.
        pods = (pod for origin in here for pod in cache.waiting(origin))
        rules = {replace(cache.resolved(pod).demand, amounts=()) for pod in pods}
        self._members = list(filter(self._fits, rules))
        self._shortage = self._short()

    def taker(self, rivals: Sequence[Demand]) -> int | None:
        """Its index. They come in this order, or any of them first."""
        fitting = [(at, each) for at, each in enumerate(rivals) if self._fits(each)]
        takers = map(self._crowds_out, [fitting, *([each] for each in fitting)])
        return next((at for at in takers if at is not None), None)

    def _crowds_out(self, rivals: Iterable[tuple[int, Demand]]) -> int | None:
        """The first after which the jobs no longer fit."""
        occupancy = self._cache.occupancy
        with ExitStack() as placed:
            for at, rival in rivals:
                if self._fits(rival):
                    occupancy.reserve(f"rival-{at}", self._node, rival)
                    placed.callback(occupancy.release, f"rival-{at}")
                    if self._short() - self._shortage or not all(map(self._fits, self._members)):
                        return at
        return None

    def _short(self) -> Counter[str]:
        used, has = self._cache.occupancy.used[self._node.name], self._node.allocatable
        return +Counter({it: used[it] + need - has.get(it, 0) for it, need in self._needs.items()})

    def _fits(self, demand: Demand) -> bool:
        return not self._cache.occupancy.obstacle(self._cache.fleet, self._node, demand)


def _amounts(preemption: Preemption, node: NodeInfo) -> Counter[str]:
    config, devices = preemption.config, preemption.devices[preemption.nodes.index(node.name)]
    amounts = Counter({PODS: 1, CPU: config.cpu_milli, MEMORY: config.memory_mib * MIB})
    for pool in node.pools:
        amounts[pool.resource] = sum(each in node.indexes(pool.resource) for each in devices)
    return amounts
