"""Which nodes have room that is kept for pods that cannot be bound yet, and whether it is safe.

kube-scheduler heeds only its own pods' nominations, and would take the room as it came free.
"""

import time
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.pod_view import ForeignPod
from shunter.backends.kubernetes.runs.life_cycle import replacement_s
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.backends.kubernetes.runs.taints import Taints
from shunter.backends.site import Preemption
from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.nodes import Taint, own_taint
from shunter.model.masks import narrow

_LONGEST_S = 900.0
_TURN_S = 10.0
"""For a higher priority to be bound or nominated. It is kube-scheduler's longest back-off."""
_INHERITED_S = 10.0
"""For a new leader to find out which room it still needs."""
_LINGER_S = 1.0
"""kube-scheduler must hear of the binding before it hears that the node is open."""


class _Room(NamedTuple):
    """One job's, on one node."""

    origin: str
    node: str


@dataclass
class KeptRoom:
    """A taint keeps other schedulers out. Where none can, no room is made that they would take."""

    cache: ClusterCache
    taints: Taints
    runs: Mapping[str, PodRun]
    unsettled: Container[PodRun]
    promised: Mapping[str, Preemption] = field(default_factory=dict)
    """By the origin of the job that awaits its victims."""
    _since_s: dict[_Room, float] = field(default_factory=dict)
    _quiet_since_s: dict[str, float] = field(default_factory=dict)
    """By origin, for the gangs that lack a member and show no sign of getting one."""
    _until_s: dict[str, float] = field(default_factory=dict)
    """By node, for those that are to have the taint."""
    _is_new: bool = True

    def is_changing(self, victim: PodRun) -> bool:
        """It may not leave yet, as a node that it makes room on is about to be tainted."""
        return any(self.taints.is_on(name) is None for name, _ in self._cleared_by(victim))

    def why_futile(self, victim: PodRun) -> str:
        """Empty unless another scheduler's pod would get the room that its preemption makes."""
        cache = self.cache
        for name, victims in () if cache.is_shadow else self._cleared_by(victim):
            for rival in (cache.foreign[uid] for uid in cache.rivals):
                is_kept_out = self.taints.is_on(name) and not self._tolerates(rival)
                if not is_kept_out and self._would_fit(rival, name, victims):
                    title = f"{rival.info.namespace}/{rival.info.name}"
                    return f"the pod {title}, which cannot be kept off {name}, would take the room"
        return ""

    def tend(self) -> None:
        cache, now_s = self.cache, time.monotonic()
        if cache.is_shadow:
            return
        if self._is_new:
            self._until_s = dict.fromkeys(cache.kept_nodes, now_s + _INHERITED_S)
            cache.has_met_rivals |= bool(cache.kept_nodes)
            self._is_new = False
        rooms = self._rooms(now_s) if cache.has_met_rivals else ()
        self._since_s = {room: self._since_s.get(room, now_s) for room in rooms}
        for room, since_s in self._since_s.items():
            if now_s < since_s + _LONGEST_S and not self._is_outranked(room, now_s):
                self._until_s[room.node] = now_s + _LINGER_S
        self._until_s = {name: at_s for name, at_s in self._until_s.items() if now_s < at_s}
        self.taints.keep_on(self._until_s.keys())

    def _rooms(self, now_s: float) -> Iterator[_Room]:
        for origin, preemption in self.promised.items():
            yield from (_Room(origin, name) for name in preemption.nodes)
        before, self._quiet_since_s = self._quiet_since_s, {}
        for origin, run in self.runs.items():
            may_lack = run.vacancies or run in self.unsettled or origin in self.cache.changed
            if run.ending or not (run.requests or (run.size > 1 and may_lack)):
                continue
            if run.vacancies and run.was_whole and not self._is_renewing(origin):
                since_s = self._quiet_since_s[origin] = before.get(origin, now_s)
                if now_s > since_s + replacement_s(run):
                    continue
            yield from (_Room(origin, name) for name in self._awaited_on(run))

    def _is_renewing(self, origin: str) -> bool:
        members = (pod for pod in self.cache.members(origin) if not self.cache.is_lost(pod))
        return any(pod.is_terminating or (pod.is_active and not pod.info.node) for pod in members)

    def _awaited_on(self, run: PodRun) -> Iterator[str]:
        pods = [self.cache.pods[uid] for uid in run.assigned if uid in self.cache.pods]
        if any(pod.owner for pod in pods):
            yield from (each.node for each in run.vacancies)
            yield from (pod.info.node for pod in pods if pod.is_terminating and pod.info.node)
        for pod in pods:
            name = run.assigned[pod.info.uid]
            # Other bindings are over before a taint could land.
            if not pod.info.node and (pod.info.demand.volumes or name in self._until_s):
                yield name

    def _is_outranked(self, room: _Room, now_s: float) -> bool:
        """A pod that waits on, once it has had its turn, is held up by something else."""
        members = self.cache.members(room.origin)
        priority = max((pod.info.priority for pod in members), default=0)
        return any(
            self._could_use(pod.demand, room.node)
            for pod in self.cache.foreign.values()
            if pod.info.priority > priority
            and (pod.node == room.node if pod.node else now_s < pod.came_s + _TURN_S)
            and not self._tolerates(pod)
        )

    def _cleared_by(self, victim: PodRun) -> list[tuple[str, frozenset[str]]]:
        """Each node of the jobs that await it, as they need them all, and who else must go."""
        awaiting = (each for each in self.promised.values() if victim.origin in each.victims)
        return [(name, each.victims) for each in awaiting for name in each.nodes]

    def _would_fit(self, rival: ForeignPod, name: str, victims: frozenset[str]) -> bool:
        """Once the victims have left. One that lacks a claim is going nowhere."""
        cache, pod = self.cache, self.cache.occupancy.resolve(rival.info)
        if pod.faults != rival.info.faults or not self._could_use(pod.demand, name):
            return False
        free = Counter(cache.fleet.nodes[cache.fleet.index[name]].allocatable)
        free.subtract(cache.occupancy.used[name])
        for run in filter(None, map(self.runs.get, victims)):
            for uid in (uid for uid, node in run.assigned.items() if node == name):
                free.update(cache.occupancy.amounts(uid))
        return all(amount <= free[resource] for resource, amount in pod.demand.amounts)

    def _could_use(self, demand: Demand, name: str) -> bool:
        fleet = self.cache.fleet
        return name in fleet.index and bool(
            narrow(1 << fleet.index[name], demand.lasting_closures(fleet))[0]
        )

    def _tolerates(self, pod: ForeignPod) -> bool:
        taint = Taint(own_taint(self.taints.writes.name), "", "NoSchedule")
        return any(each.covers(taint) for each in pod.demand.constraints.tolerations)
