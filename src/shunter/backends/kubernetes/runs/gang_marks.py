"""Notes on a gang's pods that it was wholly bound, which no later list of pods could show."""

import time
from functools import partial

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.connection import Connection
from shunter.backends.kubernetes.client.writes import Writes
from shunter.backends.kubernetes.runs.pod_run import PodRun

_TRY_AGAIN_S = 5.0


class GangMarks:
    """Every member gets one, as any of them may be the last that is left."""

    def __init__(self, link: Connection, cache: ClusterCache, writes: Writes) -> None:
        self._link, self._cache, self._writes = link, cache, writes
        self._owed: set[str] = set()
        self._asked: set[str] = set()
        self._due_s = 0.0

    def note_whole(self, run: PodRun) -> None:
        if run.size > 1:
            self._owed.update(run.seats)

    def send(self) -> None:
        if time.monotonic() < self._due_s:
            return
        owed, self._owed = self._owed - self._asked, set()
        for uid in owed:
            if (pod := self._cache.pods.get(uid)) and not (pod.gang_was_whole or pod.is_leaving):
                self._asked.add(uid)
                self._link.ask(partial(self._writes.mark_whole, pod), partial(self._hear, uid))

    def _hear(self, uid: str, has_landed: bool) -> None:
        self._asked.remove(uid)
        if not has_landed:
            self._owed.add(uid)
            self._due_s = time.monotonic() + _TRY_AGAIN_S
