"""Which of other schedulers' waiting pods could use a node's room."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.pod_view import ForeignPod
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.backends.kubernetes.runs.room_trial import RoomTrial, likeness
from shunter.backends.site import Preemption
from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.nodes import CLAIMED, NodeInfo, Taint

_TURN_S = 10.0
"""For a higher priority to be bound or nominated. It is kube-scheduler's longest back-off."""
_NEW_S = 300.0
"""A pod that kube-scheduler has not tried by then may lack quota, or any scheduler at all."""
_MOST_ALIKE = 110
"""That are tried. By default a node takes no more pods."""


class _Rival(NamedTuple):
    """A waiting pod, with what its claims and volumes ask of a node."""

    pod: ForeignPod
    demand: Demand
    nodes: int
    """Those that it could ever use."""
    is_tolerant: bool
    has_unsupported_claim: bool
    """Then `demand` is without its claims, and it is taken to want all the GPUs that claims get."""


@dataclass
class Rivals:
    """kube-scheduler heeds only its own pods' nominations, and takes room as it comes free."""

    cache: ClusterCache
    runs: Mapping[str, PodRun]
    taint: Taint

    @property
    def are_any(self) -> bool:
        cache = self.cache
        return cache.has_met_rivals or any(it.lacks_only_a_node for it in cache.foreign.values())

    def contested(self, names: set[str]) -> set[str]:
        """Those of these nodes. A pod that waits only for CPUs can take a job's room too."""
        cache, fleet = self.cache, self.cache.fleet
        if cache.has_met_rivals or not names:
            return names
        demands = {likeness(it.demand) for it in cache.foreign.values() if it.lacks_only_a_node}
        usable = [(each, each.usable_nodes(fleet)) for each in demands]
        return {
            name
            for name in names & fleet.index.keys()
            for demand, nodes in usable
            if nodes >> fleet.index[name] & 1
            and cache.occupancy.lack(fleet.nodes[fleet.index[name]], [demand])
        }

    def outrank(self, origin: str, name: str) -> bool:
        """A pod that waits on, once it has had its turn, is held up by something else."""
        priority = max((pod.info.priority for pod in self.cache.members(origin)), default=0)
        index = self.cache.fleet.index.get(name)
        return index is not None and any(
            pod.demand.usable_nodes(self.cache.fleet) >> index & 1
            for pod in self.cache.foreign.values()
            if pod.info.priority > priority
            and (pod.node == name if pod.node else time.monotonic() < pod.came_s + _TURN_S)
            and not self._tolerates(pod)
        )

    def taker(
        self, origin: str, promised: Mapping[str, Preemption], untainted: Collection[str]
    ) -> tuple[str, str] | None:
        """A pod that would leave too little of one of this job's nodes, and that node."""
        cache, fleet, preemption = self.cache, self.cache.fleet, promised[origin]
        rivals = list(self._rivals(are_kept_out=not untainted))
        nodes = [fleet.nodes[fleet.index[it]] for it in preemption.nodes if it in fleet.index]
        waiting = [
            (node, own)
            for node in nodes
            if (own := [it for it in rivals if self._awaits(it, node, node.name in untainted)])
        ]
        if not waiting:
            return None
        runs = (it for it in self.runs.values() if it.ending or it.origin in preemption.victims)
        with cache.occupancy.without(uid for run in runs for uid in run.assigned):
            for node, own in waiting:
                if pod := self._taker_on(node, own, promised):
                    return f"{pod.info.namespace}/{pod.info.name}", node.name
        return None

    def _taker_on(
        self, node: NodeInfo, rivals: list[_Rival], promised: Mapping[str, Preemption]
    ) -> ForeignPod | None:
        trial = RoomTrial(self.cache, node, promised)
        for rival in rivals:
            if rival.has_unsupported_claim and trial.fits(rival.demand):
                return rival.pod
        at = trial.taker([it.demand for it in rivals])
        return None if at is None else rivals[at].pod

    def _rivals(self, are_kept_out: bool) -> Iterator[_Rival]:
        """One that no taint stops comes first, as it may be why there is none."""
        new_since_s = time.monotonic() - _NEW_S
        pods = [
            (pod, self._tolerates(pod))
            for pod in self.cache.foreign.values()
            if pod.lacks_only_a_node or (pod.wants_devices and pod.came_s > new_since_s)
        ]
        pods.sort(key=lambda it: (not it[1], -it[0].info.priority, it[0].came_s))
        alike, usable = Counter[Demand](), dict[Demand, int]()
        for pod, is_tolerant in pods:
            if are_kept_out and not is_tolerant:
                return
            info, has_unsupported_claim = pod.info, self._has_unsupported_claim(pod)
            if has_unsupported_claim:
                info = info._replace(demand=replace(info.demand, claim_keys=()))
            info = self.cache.occupancy.resolve(info)
            key = likeness(info.demand)
            if info.faults != pod.info.faults or alike[key] >= _MOST_ALIKE:
                continue
            alike[key] += 1
            if key not in usable:
                usable[key] = key.usable_nodes(self.cache.fleet)
            yield _Rival(pod, info.demand, usable[key], is_tolerant, has_unsupported_claim)

    def _has_unsupported_claim(self, pod: ForeignPod) -> bool:
        claims = map(self.cache.occupancy.allocator.claims.get, pod.demand.claim_keys)
        return any(each and each.unsupported and not each.allocation for each in claims)

    def _awaits(self, rival: _Rival, node: NodeInfo, is_untainted: bool) -> bool:
        """Not if it is nominated there, or could be there already."""
        fleet, occupancy = self.cache.fleet, self.cache.occupancy
        may_come = (is_untainted or rival.is_tolerant) and rival.pod.node != node.name
        if not (may_come and rival.nodes >> fleet.index[node.name] & 1):
            return False
        if rival.has_unsupported_claim:
            return any(pool.resource.startswith(CLAIMED) for pool in node.pools)
        return bool(occupancy.obstacle(fleet, node, rival.demand))

    def _tolerates(self, pod: ForeignPod) -> bool:
        return any(each.covers(self.taint) for each in pod.demand.constraints.tolerations)
