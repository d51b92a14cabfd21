"""Which nodes have room that is kept for pods that cannot be bound yet, and whether it is safe."""

import time
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.runs.life_cycle import replacement_s
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.backends.kubernetes.runs.rivals import Rivals
from shunter.backends.kubernetes.runs.taints import Taints
from shunter.backends.site import Preemption

_LONGEST_S = 900.0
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
    rivals: Rivals
    runs: Mapping[str, PodRun]
    unsettled: Container[PodRun]
    promised: Mapping[str, Preemption] = field(default_factory=dict)
    """By the origin of the job that awaits its victims."""
    _since_s: dict[_Room, float] = field(default_factory=dict)
    _quiet_since_s: dict[str, float] = field(default_factory=dict)
    """By origin, for the gangs that lack a member and show no sign of getting one."""
    _until_s: dict[str, float] = field(default_factory=dict)
    """By node, for those that are to have the taint."""
    _takers: dict[str, tuple[str, str] | None] = field(default_factory=dict)
    """By origin, for this tick, as each of a job's victims asks."""
    _is_new: bool = True

    def is_changing(self, victim: PodRun) -> bool:
        """It may not leave yet, as a node that it makes room on is about to be tainted."""
        names = (name for _, preemption in self._awaiting(victim) for name in preemption.nodes)
        return any(self.taints.is_on(name) is None for name in names)

    def why_futile(self, victim: PodRun) -> str:
        """Empty unless another scheduler's pod would get the room that its preemption makes."""
        for origin, preemption in () if self.cache.is_shadow else self._awaiting(victim):
            if origin not in self._takers:
                untainted = {name for name in preemption.nodes if not self.taints.is_on(name)}
                self._takers[origin] = self.rivals.taker(origin, self.promised, untainted)
            if taker := self._takers[origin]:
                pod, name = taker
                return f"the pod {pod} cannot be kept off {name}, and would take the room"
        return ""

    def tend(self) -> None:
        cache, now_s = self.cache, time.monotonic()
        if cache.is_shadow:
            return
        self._takers.clear()
        if self._is_new:
            self._until_s = dict.fromkeys(cache.kept_nodes, now_s + _INHERITED_S)
            cache.has_met_rivals |= bool(cache.kept_nodes)
            self._is_new = False
        rooms = set(self._rooms(now_s) if self.rivals.are_any else ())
        contested = self.rivals.contested({room.node for room in rooms - self._since_s.keys()})
        self._since_s = {
            room: self._since_s.get(room, now_s)
            for room in rooms
            if room in self._since_s or room.node in contested
        }
        for room, since_s in self._since_s.items():
            if now_s < since_s + _LONGEST_S and not self.rivals.outrank(*room):
                self._until_s[room.node] = now_s + _LINGER_S
        self._until_s = {name: at_s for name, at_s in self._until_s.items() if now_s < at_s}
        self.taints.keep_on(self._until_s.keys())

    def _rooms(self, now_s: float) -> Iterator[_Room]:
        for origin, preemption in self.promised.items():
            rooms = [_Room(origin, name) for name in preemption.nodes]
            # Once a victim may have gone, a taint that stops only some pods is better than none.
            may_be_spared = preemption.victims and self._since_s.keys().isdisjoint(rooms)
            if not (may_be_spared and self.rivals.taker(origin, self.promised, untainted=())):
                yield from rooms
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

    def _awaiting(self, victim: PodRun) -> list[tuple[str, Preemption]]:
        """Each of them needs all of its room, and not only this victim's."""
        return [each for each in self.promised.items() if victim.origin in each[1].victims]
