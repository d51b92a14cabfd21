"""Sends bindings, a few at a time, and checks each gang against the books at the last moment."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.connection import WORKERS, Connection
from shunter.backends.kubernetes.client.writes import WriteFailure, Writes
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.kubernetes.runs.assignment import obstacle
from shunter.backends.kubernetes.runs.pod_run import PodRun

_MOST_UNDER_WAY = 4 * WORKERS
"""Enough to keep the workers busy through a pass. Their own queue is not checked again."""


@dataclass(slots=True)
class _Batch:
    run: PodRun
    seats: list[tuple[Pod, str]]
    is_trial: bool
    unanswered: int = 0
    failures: dict[str, WriteFailure] = field(default_factory=dict)


class Binder:
    """`answered` hears of each batch once, after the pods that failed have lost their seats."""

    def __init__(
        self,
        link: Connection,
        cache: ClusterCache,
        writes: Writes,
        answered: Callable[[PodRun, list[tuple[Pod, str]], WriteFailure | None], None],
    ) -> None:
        self._link, self._cache, self._writes, self._answered = link, cache, writes, answered
        self._queue: deque[_Batch] = deque()
        self._under_way = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._under_way or self._queue)

    def bind(self, run: PodRun, seats: list[tuple[Pod, str]]) -> None:
        """Several are first bound as a dry run, so that most refusals leave nothing to undo."""
        for pod, node in seats:
            self._cache.claim(pod, node)
            run.seats[pod.info.uid] = node
        run.requests += 1
        self._queue.append(_Batch(run, seats, is_trial=len(seats) > 1))

    def dispatch(self) -> None:
        while self._queue and self._under_way < _MOST_UNDER_WAY:
            batch = self._queue.popleft()
            if cause := "it was stopped" if batch.run.ending else self._recheck(batch):
                self._give_up(batch, WriteFailure(cause, may_pass=True))
                continue
            batch.unanswered = len(batch.seats)
            self._under_way += len(batch.seats)
            for pod, node in batch.seats:
                work = partial(self._writes.bind, pod, node, batch.is_trial)
                self._link.ask(work, partial(self._hear, batch, pod.info.uid))

    def _recheck(self, batch: _Batch) -> str:
        cache = self._cache
        for seated, node in batch.seats:
            pod = cache.pods.get(seated.info.uid)
            if not pod or pod.info.node or pod.info.has_ended:
                return f"the pod {seated.info.name} no longer waits"
            cache.release(pod.info.uid)
            if cause := obstacle(cache, pod, node):
                return cause
            cache.claim(pod, node)
        return ""

    def _hear(self, batch: _Batch, uid: str, failure: WriteFailure | None) -> None:
        self._under_way -= 1
        batch.unanswered -= 1
        if failure:
            batch.failures[uid] = failure
        if batch.unanswered:
            return
        first = next(iter(batch.failures.values()), None)
        if not batch.is_trial:
            self._conclude(batch, first)
        elif first:
            self._give_up(batch, first)
        else:
            batch.is_trial = False
            self._queue.appendleft(batch)

    def _give_up(self, batch: _Batch, failure: WriteFailure) -> None:
        batch.failures = {pod.info.uid: failure for pod, _ in batch.seats}
        self._conclude(batch, failure)

    def _conclude(self, batch: _Batch, failure: WriteFailure | None) -> None:
        run = batch.run
        for uid in batch.failures:
            pod = self._cache.pods.get(uid)
            if not (pod and pod.info.node):
                self._cache.release(uid)
                run.vacated.append(run.seats.pop(uid))
        run.requests -= 1
        bound = [seat for seat in batch.seats if seat[0].info.uid not in batch.failures]
        self._answered(run, bound, failure)
