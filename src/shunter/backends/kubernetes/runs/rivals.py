"""What other schedulers' waiting pods could do with a node's room."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import ceil

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.pod_view import ForeignPod
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.backends.site import Preemption
from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.nodes import Taint
from shunter.model.masks import narrow

_TURN_S = 10.0
"""For a higher priority to be bound or nominated. It is kube-scheduler's longest back-off."""
_HEEDED_S = 300.0
"""For how long one pod holds preemptions back. It may be stuck for a reason that is not seen."""


@dataclass
class Rivals:
    """kube-scheduler heeds only its own pods' nominations, and takes room as it comes free."""

    cache: ClusterCache
    runs: Mapping[str, PodRun]
    taint: Taint
    _heeded_since_s: dict[str, float] = field(default_factory=dict)
    """By uid."""

    def outrank(self, origin: str, name: str) -> bool:
        """A pod that waits on, once it has had its turn, is held up by something else."""
        priority = max((pod.info.priority for pod in self.cache.members(origin)), default=0)
        return any(
            self._could_use(pod.demand, name)
            for pod in self.cache.foreign.values()
            if pod.info.priority > priority
            and (pod.node == name if pod.node else time.monotonic() < pod.came_s + _TURN_S)
            and not self._tolerates(pod)
        )

    def taker(self, origin: str, preemption: Preemption, name: str, is_tainted: bool) -> str:
        """A pod that would leave the job too little of that node, if there is one."""
        now_s, before = time.monotonic(), self._heeded_since_s
        since_s = {uid: before[uid] for uid in before.keys() & self.cache.rivals}
        self._heeded_since_s = since_s
        heeded = [
            f"{pod.info.namespace}/{pod.info.name}"
            for pod in self._takers(origin, preemption, name, is_tainted)
            if now_s < since_s.setdefault(pod.info.uid, now_s) + _HEEDED_S
        ]
        return min(heeded, default="")

    def _takers(
        self, origin: str, preemption: Preemption, name: str, is_tainted: bool
    ) -> Iterator[ForeignPod]:
        cache = self.cache
        rivals = (cache.foreign[uid] for uid in sorted(cache.rivals))
        free_to = [pod for pod in rivals if not is_tainted or self._tolerates(pod)]
        if not (free_to and name in cache.fleet.index):
            return
        room, pods = self._room(preemption, name), cache.waiting(origin)
        spare = room.copy()
        for own in pods[: ceil(len(pods) / len(preemption.nodes))]:
            spare.subtract(dict(own.info.demand.amounts))
        for pod in free_to:
            if not (_fits(pod.demand, room) and self._awaits_room(pod, name)):
                continue
            # The devices of claims are not among a pod's amounts.
            if pod.demand.claim_keys or not _fits(pod.demand, spare):
                yield pod
            else:
                spare.subtract(dict(pod.demand.amounts))

    def _room(self, preemption: Preemption, name: str) -> Counter[str]:
        """Once the victims have left."""
        fleet, occupancy = self.cache.fleet, self.cache.occupancy
        room = Counter(fleet.nodes[fleet.index[name]].allocatable)
        room.subtract(occupancy.used[name])
        for run in filter(None, map(self.runs.get, preemption.victims)):
            for uid in (uid for uid, node in run.assigned.items() if node == name):
                room.update(occupancy.amounts(uid))
        return room

    def _awaits_room(self, rival: ForeignPod, name: str) -> bool:
        """Not if it is nominated, lacks a claim, or could be on that node already."""
        fleet, occupancy = self.cache.fleet, self.cache.occupancy
        pod = occupancy.resolve(rival.info)
        if rival.node or pod.faults != rival.info.faults or not self._could_use(pod.demand, name):
            return False
        return bool(occupancy.own_obstacle(fleet.nodes[fleet.index[name]], pod.demand))

    def _could_use(self, demand: Demand, name: str) -> bool:
        fleet = self.cache.fleet
        return name in fleet.index and bool(
            narrow(1 << fleet.index[name], demand.lasting_closures(fleet))[0]
        )

    def _tolerates(self, pod: ForeignPod) -> bool:
        return any(each.covers(self.taint) for each in pod.demand.constraints.tolerations)


def _fits(demand: Demand, room: Counter[str]) -> bool:
    return all(amount <= room[resource] for resource, amount in demand.amounts)
