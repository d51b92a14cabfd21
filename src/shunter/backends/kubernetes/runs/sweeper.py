"""Deletes the pods that are not wanted: a cancelled job's, and copies whose originals stay."""

import time
from collections.abc import Iterable
from functools import partial

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.connection import Connection
from shunter.backends.kubernetes.client.writes import WriteFailure, Writes
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.kubernetes.runs.pod_run import PodRun

_TRY_AGAIN_S = 5.0


class Sweeper:
    def __init__(
        self, link: Connection, cache: ClusterCache, writes: Writes, runs: dict[str, PodRun]
    ) -> None:
        self._link, self._cache, self._writes, self._runs = link, cache, writes, runs
        self._unwanted: dict[str, Pod] = {}
        self._due_s = 0.0

    def discard(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            if not pod.is_leaving:
                self._unwanted[pod.info.uid] = pod
                self._cache.disown(pod)

    def sweep(self) -> None:
        cache = self._cache
        for origin in cache.stirred:
            run = self._runs.get(origin)
            for pod in () if run and run.ending else cache.members(origin):
                if pod.replaces and not pod.info.node and cache.is_spare(pod):
                    self._drop_copy(pod, cache.pods[pod.replaces], run)
        if self._unwanted and time.monotonic() >= self._due_s:
            pods, self._unwanted = self._unwanted, {}
            self._link.ask(partial(self._writes.delete, pods.values()), partial(self._hear, pods))

    def _drop_copy(self, copy: Pod, original: Pod, run: PodRun | None) -> None:
        """No eviction may begin meanwhile, as it would take this copy for its own."""

        def hear(_: None) -> None:
            if run:
                run.requests -= 1

        if run:
            run.requests += 1
        self._link.ask(partial(self._writes.drop_copy, copy, original), hear)

    def _hear(self, pods: dict[str, Pod], failure: WriteFailure | None) -> None:
        if failure:
            self._unwanted |= pods
            self._due_s = time.monotonic() + _TRY_AGAIN_S
