"""Puts this scheduler's own taint on the nodes that are to have it, and takes it off the rest."""

import logging
import time
from collections.abc import Set
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.api import ApiError
from shunter.backends.kubernetes.client.writes import WriteFailure, Writes, failure_of
from shunter.formats.kubernetes.kueue import HOSTNAME, assigned_hostnames
from shunter.formats.kubernetes.nodes import NodeInfo

_TRY_AGAIN_S, _LOOK_AGAIN_S, _AFTER_A_REFUSAL_S = 0.2, 20.0, 60.0
_WORKLOADS = "/apis/kueue.x-k8s.io/v1beta2/workloads"
"""A Kueue that lacks this version heeds no taint after admission."""

_log = logging.getLogger(__name__)


class _Try(NamedTuple):
    """What came of the last one on a node. The watch may not show it yet."""

    was_wanted: bool
    has_taint: bool
    again_s: float


@dataclass
class Taints:
    """It goes by the taints that nodes have, so it also clears up after a leader that has died."""

    cache: ClusterCache
    writes: Writes
    _wanted: Set[str] = frozenset()
    _asking: set[str] = field(default_factory=set)
    _last: dict[str, _Try] = field(default_factory=dict)

    def is_on(self, name: str) -> bool | None:
        """None until there has been one try to put it on."""
        if name not in self._wanted:
            return False
        if last := self._last.get(name):
            return last.has_taint if last.was_wanted or last.has_taint else None
        return True if name in self.cache.kept_nodes and name not in self._asking else None

    def keep_on(self, names: Set[str]) -> None:
        cache, now_s = self.cache, time.monotonic()
        self._wanted = names & cache.nodes.keys()
        wrong = self._wanted ^ cache.kept_nodes
        paused = {name for name, last in self._last.items() if now_s < last.again_s}
        self._last = {name: self._last[name] for name in self._last.keys() & (wrong | paused)}
        due = wrong - self._asking - paused
        self._asking |= due
        if closing := [cache.nodes[name] for name in due & self._wanted]:
            self.writes.ask(self._assigned, partial(self._close, closing))
        for name in due - self._wanted:
            self._change(name)

    @property
    def are_any(self) -> bool:
        return bool(self._wanted or self.cache.kept_nodes)

    def lift(self) -> None:
        """It blocks, so it is for when the service ends."""
        for name in {*self.cache.kept_nodes, *self._wanted}:
            # If the server is away, there is no time to wait for it at each node.
            if (failure := self.writes.taint(name, is_wanted=False)) and failure.may_pass:
                return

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
                self._note(node.name, _Try(True, False, time.monotonic() + _LOOK_AGAIN_S))

    def _change(self, name: str) -> None:
        is_wanted = name in self._wanted
        work = partial(self.writes.taint, name, is_wanted)
        self.writes.ask(work, partial(self._hear, name, is_wanted))

    def _hear(self, name: str, was_wanted: bool, failure: WriteFailure | None) -> None:
        pause_s = _TRY_AGAIN_S
        if failure and not failure.may_pass:
            _log.warning({"event": "taint_refused", "node": name, "cause": failure.cause})
            pause_s = _AFTER_A_REFUSAL_S
        self._note(name, _Try(was_wanted, was_wanted != bool(failure), time.monotonic() + pause_s))

    def _note(self, name: str, last: _Try) -> None:
        self._asking.discard(name)
        self._last[name] = last
