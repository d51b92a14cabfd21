"""Writes that nothing waits for, and that are repeated until they land."""

import time
from collections.abc import Iterable
from functools import partial

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.writes import WriteFailure, Writes
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.kubernetes.runs.pod_run import PodRun

_TRY_AGAIN_S = 5.0


class Sweeper:
    """Deletes the pods that are not wanted: a cancelled job's, and copies whose originals stay."""

    def __init__(self, cache: ClusterCache, writes: Writes, runs: dict[str, PodRun]) -> None:
        self._cache, self._writes, self._runs = cache, writes, runs
        self._unwanted: dict[str, Pod] = {}
        self._due_s = 0.0

    def discard(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            if not pod.is_terminating:
                self._unwanted[pod.info.uid] = pod
                self._cache.discard(pod)

    def sweep(self) -> None:
        cache = self._cache
        for origin in cache.changed:
            run = self._runs.get(origin)
            for pod in () if run and run.ending else cache.members(origin):
                if pod.replaces and not pod.info.node and cache.is_spare(pod):
                    self._drop_copy(pod, cache.pods[pod.replaces], run)
        if self._unwanted and time.monotonic() >= self._due_s:
            pods, self._unwanted = self._unwanted, {}
            self._writes.ask(partial(self._writes.delete, pods.values()), partial(self._hear, pods))

    def _drop_copy(self, copy: Pod, original: Pod, run: PodRun | None) -> None:
        """No eviction may begin meanwhile, as it would take this copy for its own."""

        def hear(_: None) -> None:
            if run:
                run.requests -= 1

        if run:
            run.requests += 1
        self._writes.ask(partial(self._writes.drop_copy, copy, original), hear)

    def _hear(self, pods: dict[str, Pod], failure: WriteFailure | None) -> None:
        if failure:
            self._unwanted |= pods
            self._due_s = time.monotonic() + _TRY_AGAIN_S


class GangMarks:
    """Notes on a gang's pods that it was wholly bound, which no later list of pods could show."""

    def __init__(self, cache: ClusterCache, writes: Writes) -> None:
        self._cache, self._writes = cache, writes
        self._owed: set[str] = set()
        self._asked: set[str] = set()
        self._due_s = 0.0

    def note_whole(self, run: PodRun) -> None:
        """Every member gets a mark, as any of them may be the last that is left."""
        if run.size > 1:
            self._owed.update(run.assigned)

    def send(self) -> None:
        if time.monotonic() < self._due_s:
            return
        owed, self._owed = self._owed - self._asked, set()
        for uid in owed:
            pod = self._cache.pods.get(uid)
            if pod and not (pod.gang_was_whole or pod.is_terminating):
                self._asked.add(uid)
                self._writes.ask(partial(self._writes.mark_whole, pod), partial(self._hear, uid))

    def _hear(self, uid: str, has_landed: bool) -> None:
        self._asked.remove(uid)
        if not has_landed:
            self._owed.add(uid)
            self._due_s = time.monotonic() + _TRY_AGAIN_S
