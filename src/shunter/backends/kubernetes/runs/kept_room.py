"""Taints a node while room on it is kept for pods that cannot be bound yet.

kube-scheduler heeds only its own pods' nominations, and would take the room as it came free.
"""

import logging
import time
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.api import ApiError
from shunter.backends.kubernetes.client.writes import WriteFailure, Writes, failure_of
from shunter.backends.kubernetes.runs.life_cycle import replacement_s
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.formats.kubernetes.kueue import HOSTNAME, assigned_hostnames
from shunter.formats.kubernetes.nodes import NodeInfo, Taint, own_taint
from shunter.model.masks import narrow

_LONGEST_S = 900.0
_TURN_S = 10.0
"""For a higher priority to be bound or nominated. It is kube-scheduler's longest back-off."""
_INHERITED_S = 10.0
"""For a new leader to find out which room it still needs."""
_LINGER_S = 1.0
"""kube-scheduler must hear of the binding before it hears that the node is open."""
_TRY_AGAIN_S, _LOOK_AGAIN_S, _AFTER_A_REFUSAL_S = 0.2, 5.0, 60.0
_WORKLOADS = "/apis/kueue.x-k8s.io/v1beta2/workloads"
"""A Kueue that lacks this version heeds no taint after admission."""

_log = logging.getLogger(__name__)


class _Room(NamedTuple):
    """One job's, on one node."""

    origin: str
    node: str


@dataclass
class KeptRoom:
    """It goes by the taints that nodes have, so it also clears up after a leader that has died."""

    cache: ClusterCache
    writes: Writes
    runs: Mapping[str, PodRun]
    unsettled: Container[PodRun]
    promised: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By origin, the nodes of the jobs that await their victims."""
    _since_s: dict[_Room, float] = field(default_factory=dict)
    _quiet_since_s: dict[str, float] = field(default_factory=dict)
    """By origin, for the gangs that lack a member and show no sign of getting one."""
    _until_s: dict[str, float] = field(default_factory=dict)
    """By node, for those that are to have the taint."""
    _asking: set[str] = field(default_factory=set)
    _tried: set[str] = field(default_factory=set)
    _next_s: dict[str, float] = field(default_factory=dict)
    _is_new: bool = True

    def is_changing(self, names: Iterable[str]) -> bool:
        """No victim may leave such a node yet. It waits for one try, lest it wait for ever."""
        return any(name in self._asking and name not in self._tried for name in names)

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
        self._next_s = {name: at_s for name, at_s in self._next_s.items() if now_s < at_s}
        wrong = (self._until_s.keys() ^ cache.kept_nodes) & cache.nodes.keys()
        self._tried &= wrong
        due = wrong - self._asking - self._next_s.keys()
        self._asking |= due
        if closing := [cache.nodes[name] for name in due & self._until_s.keys()]:
            self.writes.ask(self._assigned, partial(self._close, closing))
        for name in due - self._until_s.keys():
            self._change(name)

    def give_up(self) -> None:
        """As the service ends, for there may be no next one."""
        for name in () if self.cache.is_shadow else {*self.cache.kept_nodes, *self._until_s}:
            # Only a server that is away fails three times, and then there is no time for the rest.
            if all(self.writes.taint(name, is_wanted=False) for _ in range(3)):
                return

    def _rooms(self, now_s: float) -> Iterator[_Room]:
        for origin, names in self.promised.items():
            yield from (_Room(origin, name) for name in names)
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
        fleet, members = self.cache.fleet, self.cache.members(room.origin)
        priority = max((pod.info.priority for pod in members), default=0)
        taint = Taint(own_taint(self.writes.name), "", "NoSchedule")
        return room.node in fleet.index and any(
            narrow(1 << fleet.index[room.node], pod.demand.lasting_closures(fleet))[0]
            for pod in self.cache.foreign.values()
            if pod.priority > priority
            and (pod.node == room.node if pod.node else now_s < pod.came_s + _TURN_S)
            and not any(each.covers(taint) for each in pod.demand.constraints.tolerations)
        )

    def _assigned(self) -> set[str] | WriteFailure:
        """Kueue would take a tainted node for a failed one, and evict what it has assigned there.

        It assigns nothing to a node that has the taint, and what it admits meanwhile has not begun.
        """
        try:
            listed = (it for page in self.writes.api.pages(_WORKLOADS) for it in page["items"])
            return {name for workload in listed for name in assigned_hostnames(workload)}
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return set()
            return failure_of("listing Kueue's workloads", error)

    def _close(self, nodes: list[NodeInfo], assigned: set[str] | WriteFailure) -> None:
        if isinstance(assigned, WriteFailure):
            _log.warning({"event": "taint_refused", "cause": assigned.cause})
        for node in nodes:
            if isinstance(assigned, set) and not {node.name, node.labels.get(HOSTNAME)} & assigned:
                self._change(node.name)
            else:
                self._pause(node.name, _LOOK_AGAIN_S)

    def _change(self, name: str) -> None:
        work = partial(self.writes.taint, name, name in self._until_s)
        self.writes.ask(work, partial(self._hear, name))

    def _hear(self, name: str, failure: WriteFailure | None) -> None:
        is_refused = failure and not failure.may_pass
        self._pause(name, _AFTER_A_REFUSAL_S if is_refused else _TRY_AGAIN_S)
        if failure and is_refused:
            _log.warning({"event": "taint_refused", "node": name, "cause": failure.cause})

    def _pause(self, name: str, pause_s: float) -> None:
        self._asking.discard(name)
        self._tried.add(name)
        self._next_s[name] = time.monotonic() + pause_s
