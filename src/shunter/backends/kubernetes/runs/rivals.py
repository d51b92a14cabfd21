"""What other schedulers' waiting pods could do with a node's room."""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from math import ceil

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.pod_view import ForeignPod
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.backends.site import Preemption
from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.nodes import Taint
from shunter.formats.kubernetes.pods import PodInfo
from shunter.model.masks import narrow

_TURN_S = 10.0
"""For a higher priority to be bound or nominated. It is kube-scheduler's longest back-off."""
_HEEDED_S = 300.0
"""For a pod that kube-scheduler has not tried. It may lack quota, or any scheduler at all."""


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

    def taker(
        self, origin: str, preemption: Preemption, untainted: Collection[str]
    ) -> tuple[str, str] | None:
        """A pod that would leave the job too little of one of its nodes, and that node."""
        rivals = map(self.cache.foreign.__getitem__, self.cache.rivals)
        unplaced = [it for it in rivals if not it.node and (untainted or self._tolerates(it))]
        # One that no taint stops comes first, as it is why the others are not kept out.
        unplaced.sort(key=lambda pod: (not self._tolerates(pod), pod.info.uid))
        for name in filter(self.cache.fleet.index.__contains__, preemption.nodes):
            free_to = (pod for pod in unplaced if name in untainted or self._tolerates(pod))
            for pod in self._takers(origin, preemption, name, free_to):
                if self._is_heeded(pod):
                    return f"{pod.info.namespace}/{pod.info.name}", name
        return None

    def _takers(
        self, origin: str, preemption: Preemption, name: str, rivals: Iterable[ForeignPod]
    ) -> list[ForeignPod]:
        """Tries them on the node without the victims, and then beside the job's pods."""
        cache, occupancy = self.cache, self.cache.occupancy
        node = cache.fleet.nodes[cache.fleet.index[name]]
        takers, waiting = [], []
        for rival in rivals:
            pod = occupancy.resolve(rival.info)
            if not self._could_use(pod.demand, name):
                continue
            if pod.faults != rival.info.faults:
                # kube-scheduler supports forms of claims that cannot be tried here.
                takers += [rival] * rival.lacks_only_a_node
            elif occupancy.obstacle(cache.fleet, node, pod.demand):
                waiting.append((rival, pod))
        if not waiting:
            return takers
        runs = filter(None, map(self.runs.get, preemption.victims))
        own = cache.waiting(origin)
        with occupancy.without(uid for run in runs for uid in run.assigned), ExitStack() as trial:

            def place(pod: PodInfo) -> None:
                occupancy.reserve(pod.uid, node, pod.demand)
                trial.callback(occupancy.release, pod.uid)

            fitting = [
                it for it in waiting if not occupancy.obstacle(cache.fleet, node, it[1].demand)
            ]
            for pod in map(cache.resolved, own[: ceil(len(own) / len(preemption.nodes))]):
                if not occupancy.own_obstacle(node, pod.demand):
                    place(pod)
            for rival, pod in fitting:
                if occupancy.obstacle(cache.fleet, node, pod.demand):
                    takers.append(rival)
                else:
                    place(pod)
        return takers

    def _is_heeded(self, pod: ForeignPod) -> bool:
        if pod.lacks_only_a_node:
            return True
        now_s, before = time.monotonic(), self._heeded_since_s
        if pod.info.uid not in before:
            self._heeded_since_s = {uid: before[uid] for uid in before.keys() & self.cache.rivals}
        return now_s < self._heeded_since_s.setdefault(pod.info.uid, now_s) + _HEEDED_S

    def _could_use(self, demand: Demand, name: str) -> bool:
        fleet = self.cache.fleet
        return name in fleet.index and bool(
            narrow(1 << fleet.index[name], demand.lasting_closures(fleet))[0]
        )

    def _tolerates(self, pod: ForeignPod) -> bool:
        return any(each.covers(self.taint) for each in pod.demand.constraints.tolerations)
