"""Sees a leaving run's pods off their nodes, and resumes the owners that were suspended for it."""

import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.removals import Removal, Removals, Removed, Suspended
from shunter.backends.kubernetes.client.writes import WriteFailure, Writes
from shunter.backends.kubernetes.explainer import Explainer
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.model.events import Outcome

PROTECTED_S = 30.0
"""After a refusal. An owner also has so long to act on its suspension."""

_TRY_AGAIN_S = 1.0


class _Suspension(NamedTuple):
    """An owner is resumed once its pods are gone, or at `until_s` if they have not begun to go.

    Kubeflow's operator would take a terminating pod for one that has failed, or has succeeded.
    """

    run: PodRun | None = None
    pods: tuple[str, ...] = ()
    until_s: float = 0.0


@dataclass
class Remover:
    """It also resumes the owners that an earlier leader has left suspended."""

    cache: ClusterCache
    writes: Writes
    removals: Removals
    explainer: Explainer
    disposable: Container[str]
    """The origins whose pods need not come back."""
    refused: Callable[[], None]
    """Hears that the engine must take a run back, so that whoever awaits it looks elsewhere."""
    _suspended: dict[Suspended, _Suspension] = field(default_factory=dict)
    _look_s: float | None = 0.0

    def advance(self, run: PodRun, why_futile: Callable[[PodRun], str]) -> None:
        cache = self.cache
        pods = [cache.pods[uid] for uid in run.assigned if uid not in run.evicted]
        stranded = [pod for pod in pods if run.assigned[pod.info.uid] not in cache.nodes]
        placed = [pod for pod in pods if not (pod.is_terminating or pod in stranded)]
        if not (placed or stranded) or time.monotonic() < run.retry_s:
            return
        is_whole = len(placed) == len(run.assigned) >= run.size - len(run.ended) - run.unseen
        if is_whole and not run.will_return and (cause := why_futile(run)):
            self._spare(run, placed[0], cause)
            return
        is_final = run.origin in self.disposable or run.ending is Outcome.FAILED
        order = Removal(
            placed, stranded, [*run.refused.values()], is_final, self._has_siblings(run, pods)
        )
        for pod in placed + stranded:
            cache.await_heir(pod)
        run.requests += 1
        self.writes.ask(partial(self.removals.remove, order), partial(self._hear, run, order))

    def resume_owners(self) -> None:
        now_s, pods = time.monotonic(), self.cache.pods
        if self._look_s is not None and now_s >= self._look_s:
            self._look_s = None
            self.writes.ask(self.removals.left_suspended, self._hear_of_earlier)
        for owner, (run, uids, until_s) in list(self._suspended.items()):
            there = [pods[uid] for uid in uids if uid in pods]
            staying = [pod for pod in there if pod.is_active]
            is_leaving = any(pod.is_terminating and not self.cache.is_lost(pod) for pod in there)
            if is_leaving or (now_s < until_s and (staying or not uids)):
                continue
            del self._suspended[owner]
            hear = partial(self._hear_resumed, owner)
            self.writes.ask(partial(self.removals.resume, owner), hear)
            if run and staying and run.ending:
                self._refuse(run, staying, WriteFailure("its owner did not act on being suspended"))

    def _has_siblings(self, run: PodRun, pods: list[Pod]) -> bool:
        owners = {pod.owner for pod in pods if pod.owner}
        others = (
            (pod for pod in self.cache.pods.values() if pod.origin != run.origin) if owners else ()
        )
        return any(pod.owner in owners and pod.is_active for pod in others)

    def _hear(self, run: PodRun, order: Removal, removed: Removed) -> None:
        run.requests -= 1
        pods, now_s = [*order.placed, *order.stranded], time.monotonic()
        if removed.suspended:
            uids = tuple(pod.info.uid for pod in pods)
            self._suspended[removed.suspended] = _Suspension(run, uids, now_s + PROTECTED_S)
        run.will_return |= not order.is_final and any(pod.owner for pod in pods)
        if not removed.failure:
            run.evicted |= {pod.info.uid for pod in pods}
            reason = "Preempted" if run.is_stopping else "RolledBack"
            for pod in pods:
                self.explainer.record(pod, reason, run.error or "the scheduler needs its place")
        elif removed.failure.may_pass or run.ending is Outcome.FAILED:
            run.retry_s = now_s + (_TRY_AGAIN_S if removed.failure.may_pass else PROTECTED_S / 6)
        else:
            self._refuse(run, pods, removed.failure)

    def _refuse(self, run: PodRun, pods: list[Pod], failure: WriteFailure) -> None:
        cache = self.cache
        self._spare(run, pods[0], failure.cause)
        run.refused_until_s = run.protected_until_s
        for uid in [uid for uid, node in run.assigned.items() if node not in cache.nodes]:
            run.ended[uid] = 1, f"the node {run.assigned[uid]} was deleted"
            run.vacate(uid)
            cache.abandoned.add(uid)

    def _spare(self, run: PodRun, first: Pod, cause: str) -> None:
        self.explainer.record(first, "EvictionRefused", cause)
        if run.is_stopping:
            self.refused()
        run.stay()
        run.protected_until_s, self.cache.changed[run.origin] = time.monotonic() + PROTECTED_S, None
        self.cache.await_no_heir(run.origin)

    def _hear_of_earlier(self, owners: list[Suspended] | None) -> None:
        self._look_s = time.monotonic() + 5 * _TRY_AGAIN_S if owners is None else None
        for owner in owners or ():
            uids = tuple(uid for uid, pod in self.cache.pods.items() if pod.owner_uid == owner.uid)
            until_s = time.monotonic() + PROTECTED_S * bool(uids)
            self._suspended.setdefault(owner, _Suspension(None, uids, until_s))

    def _hear_resumed(self, owner: Suspended, has_landed: bool) -> None:
        if not has_landed:
            self._suspended.setdefault(owner, _Suspension(until_s=time.monotonic() + _TRY_AGAIN_S))
