"""Writes that nothing waits for, and that are repeated until they land."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.removals import Removals
from shunter.backends.kubernetes.client.writes import Patched, WriteFailure, Writes
from shunter.backends.kubernetes.pod_view import ORIGIN, WHOLE, Pod
from shunter.backends.kubernetes.runs.pod_run import PodRun

_TRY_AGAIN_S = 5.0


class Sweeper:
    """Deletes a cancelled job's pods, and undoes what was done for a step that was then not taken.

    It goes by what the cluster shows, so it also clears up after a leader that has died.
    """

    def __init__(
        self, cache: ClusterCache, writes: Writes, removals: Removals, runs: dict[str, PodRun]
    ) -> None:
        self._cache, self._writes, self._removals, self._runs = cache, writes, removals, runs
        self._unwanted: dict[str, Pod] = {}
        self._undoing: set[str] = set()
        self._again: dict[str, None] = {}
        self._put_off: dict[str, None] = {}
        """Those with a step under way, whose end may not show as a change of any pod."""
        self._due_s = 0.0

    def discard(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            if not pod.is_terminating:
                self._unwanted[pod.info.uid] = pod
                self._cache.discard(pod)

    def sweep(self) -> None:
        cache, is_due = self._cache, time.monotonic() >= self._due_s
        again, self._again = (self._again, {}) if is_due else ({}, self._again)
        origins, self._put_off = cache.changed | again | self._put_off, {}
        for origin in () if cache.is_shadow else origins:
            run = self._runs.get(origin)
            for pod in cache.members(origin):
                if (run and run.ending) or self._is_in_hand(pod):
                    self._put_off[origin] = None
                elif pod.is_active:
                    self._undo(pod, run)
        if self._unwanted and is_due:
            pods, self._unwanted = self._unwanted, {}
            self._writes.ask(partial(self._writes.delete, pods.values()), partial(self._hear, pods))

    def _is_in_hand(self, pod: Pod) -> bool:
        info = pod.info
        is_claiming = info.demand.claim_keys and not info.node and info.uid in self._cache.node_of
        return bool(is_claiming) or info.uid in self._undoing

    def _undo(self, pod: Pod, run: PodRun | None) -> None:
        cache, uid = self._cache, pod.info.uid
        if pod.is_untracked:
            self._ask(pod, run, partial(self._removals.track_again, pod))
        elif pod.replaces and not pod.info.node and cache.is_spare(pod):
            self._ask(pod, run, partial(self._removals.drop_copy, pod, cache.pods[pod.replaces]))
        elif uid not in cache.node_of and (keys := pod.info.demand.claim_keys):
            withdrawals = (cache.occupancy.allocator.withdrawal(uid, key) for key in keys)
            if patches := list(filter(None, withdrawals)):
                self._ask(pod, None, partial(self._writes.apply, patches))

    def _ask(self, pod: Pod, run: PodRun | None, work: Callable[[], Patched | bool]) -> None:
        """No removal may begin meanwhile, as it would take what is being undone for its own."""

        def hear(result: Patched | bool) -> None:
            self._undoing.remove(pod.info.uid)
            if run:
                run.requests -= 1
            if isinstance(result, Patched):
                self._cache.claims.absorb(result.things)
            if result is False or (isinstance(result, Patched) and result.failure):
                self._again[pod.origin], self._due_s = None, time.monotonic() + _TRY_AGAIN_S

        self._undoing.add(pod.info.uid)
        if run:
            run.requests += 1
        self._writes.ask(work, hear)

    def _hear(self, pods: dict[str, Pod], failure: WriteFailure | None) -> None:
        if failure:
            self._unwanted |= pods
            self._due_s = time.monotonic() + _TRY_AGAIN_S


class PodMarks:
    """Notes on pods what no later list of them could show."""

    def __init__(self, cache: ClusterCache, writes: Writes) -> None:
        self._cache, self._writes = cache, writes
        self._owed: dict[str, dict[str, str]] = {}
        self._asked: set[str] = set()
        self._moved: set[str] = set()
        self._due_s = 0.0

    def note_whole(self, run: PodRun) -> None:
        """Every member gets a mark, as any of them may be the last that is left."""
        for uid in run.assigned.keys() - self._asked if run.size > 1 else ():
            if not self._cache.pods[uid].gang_was_whole:
                self._owed[uid] = self._owed.get(uid, {}) | {WHOLE: uid}

    def send(self) -> None:
        moved = self._cache.moved
        for uid in moved.keys() - self._moved:
            if self._cache.pods[uid].owner:
                self._owed[uid] = self._owed.get(uid, {}) | {ORIGIN: moved[uid].partition("/")[2]}
        self._moved = set(moved)
        if time.monotonic() < self._due_s:
            return
        owed, self._owed = self._owed, {}
        for uid, notes in owed.items():
            if (pod := self._cache.pods.get(uid)) and not pod.is_terminating:
                self._asked.add(uid)
                work = partial(self._writes.mark, pod, {"annotations": notes})
                self._writes.ask(work, partial(self._hear, uid, notes))

    def _hear(self, uid: str, notes: dict[str, str], has_landed: bool) -> None:
        self._asked.discard(uid)
        if not has_landed:
            self._owed[uid], self._due_s = notes, time.monotonic() + _TRY_AGAIN_S
