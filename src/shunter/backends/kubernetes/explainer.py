"""Pods' conditions and events, which are written only when bindings leave time."""

import time
from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from sortedcontainers import SortedList

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.writes import Waiting, Writes
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.site import Preemption, Wait

_PODS_A_SECOND = 50
_FIRST_WAIT_S = 0.3
"""Most pods are bound, and most gangs complete, sooner than this."""
_LOOK_AGAIN_S = 2.0
_LONGEST_GAP_S = 300.0
_MOST_EVENTS_KEPT = 10_000
_LONGEST_MESSAGE = 1000


class _Said(NamedTuple):
    """What a job's pods were last told, and when to look again."""

    due_s: float
    wait: Wait = Wait("")
    nodes: tuple[str, ...] = ()
    times: int = 0


class Explainer:
    """Tells `kubectl describe` why pods wait and what became of them."""

    def __init__(self, cache: ClusterCache, writes: Writes) -> None:
        self._cache, self._writes = cache, writes
        self._said: dict[str, _Said] = {}
        self._pending: SortedList[tuple[float, str]] = SortedList()
        self._events: deque[tuple[Pod, str, str]] = deque(maxlen=_MOST_EVENTS_KEPT)
        self._allowance, self._filled_s = 0.0, 0.0
        self._told: dict[str, set[str]] = {}
        """The pods of each origin that carry its message."""

    def follow(self, origin: str) -> None:
        if origin not in self._said:
            self._plan(origin, _Said(time.monotonic() + _FIRST_WAIT_S))

    def forget(self, origin: str) -> None:
        self._told.pop(origin, None)
        if said := self._said.pop(origin, None):
            self._pending.remove((said.due_s, origin))

    def record(self, pod: Pod, reason: str, message: str) -> None:
        self._events.append((pod, reason, message[:_LONGEST_MESSAGE]))

    def due(self) -> list[str]:
        now_s = time.monotonic()
        earned = (now_s - self._filled_s) * _PODS_A_SECOND
        self._allowance, self._filled_s = min(self._allowance + earned, _PODS_A_SECOND), now_s
        first = self._pending[: max(int(self._allowance), 0)]
        return [origin for due_s, origin in first if due_s <= now_s]

    def explain(self, reasons: Mapping[str, Wait], kept: Mapping[str, Preemption]) -> None:
        """A reason that keeps changing, as one with a time in it does, is told ever less often."""
        for origin, reason in reasons.items():
            said, gap_s = self._said[origin], _LOOK_AGAIN_S
            before, times = (said.wait, said.nodes), said.times
            nodes = kept[origin].nodes if origin in kept else ()
            wait, nodes = (reason, nodes) if reason.words else before
            if (wait, nodes) != before:
                self._told[origin], times = set(), times + 1
                gap_s = min(1.5 ** min(times, 20), _LONGEST_GAP_S)
            told = self._told.setdefault(origin, set())
            pods = self._cache.waiting(origin) if wait.words else []
            for at, pod in enumerate(pods):
                # The API server itself explains a gate.
                if pod.info.uid not in told and not pod.info.gates and self._allowance >= 1:
                    told.add(pod.info.uid)
                    self._allowance -= 1
                    node = nodes[at * len(nodes) // len(pods)] if nodes else None
                    waiting = Waiting(wait.words[:_LONGEST_MESSAGE], wait.lacks_node, node)
                    work = partial(self._writes.mark_waiting, pod, waiting)
                    self._writes.ask(work, partial(_unless_told, told, pod.info.uid))
            self._plan(origin, _Said(time.monotonic() + gap_s, wait, nodes, times))

    def send_events(self) -> None:
        """With what the reasons have left of the allowance."""
        while self._events and self._allowance >= _PODS_A_SECOND / 2:
            self._allowance -= 1
            self._writes.ask(partial(self._writes.record, *self._events.pop()))

    def _plan(self, origin: str, said: _Said) -> None:
        if before := self._said.get(origin):
            self._pending.remove((before.due_s, origin))
        self._said[origin] = said
        self._pending.add((said.due_s, origin))


def _unless_told(told: set[str], uid: str, has_landed: bool) -> None:
    if not has_landed:
        told.discard(uid)
