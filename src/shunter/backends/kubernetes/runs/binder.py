"""Chooses and checks pods' nodes, and binds them there."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.connection import WORKERS
from shunter.backends.kubernetes.client.writes import WriteFailure, Writes
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.model.job import NO_DEVICE
from shunter.model.masks import narrow

_MOST_UNDER_WAY = 4 * WORKERS
"""Enough to keep the workers busy through a pass. Their own queue is not checked again."""


@dataclass(slots=True)
class _Batch:
    """The bindings of one run that are sent together."""

    run: PodRun
    assigned: list[tuple[Pod, str]]
    is_dry_run: bool
    unanswered: int = 0
    failures: dict[str, WriteFailure] = field(default_factory=dict)


@dataclass
class Binder:
    """Sends bindings, a few at a time, and checks each gang's nodes at the last moment."""

    cache: ClusterCache
    writes: Writes
    answered: Callable[[PodRun, list[tuple[Pod, str]], WriteFailure | None], None]
    """Hears of each batch once, after the pods that failed have lost their nodes."""
    _queue: deque[_Batch] = field(default_factory=deque)
    _under_way: int = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._under_way or self._queue)

    def bind(self, run: PodRun, assigned: list[tuple[Pod, str]]) -> None:
        """Several are first bound as a dry run, so that most refusals leave nothing to undo."""
        for pod, node in assigned:
            self.cache.claim(pod, node)
            run.assigned[pod.info.uid] = node
        run.requests += 1
        self._queue.append(_Batch(run, assigned, is_dry_run=len(assigned) > 1))

    def dispatch(self) -> None:
        while self._queue and self._under_way < _MOST_UNDER_WAY:
            batch = self._queue.popleft()
            if cause := "it was stopped" if batch.run.ending else self._recheck(batch):
                self._give_up(batch, WriteFailure(cause, may_pass=True))
                continue
            batch.unanswered = len(batch.assigned)
            self._under_way += len(batch.assigned)
            for pod, node in batch.assigned:
                work = partial(self.writes.bind, pod, node, batch.is_dry_run)
                self.writes.ask(work, partial(self._hear, batch, pod.info.uid))

    def _recheck(self, batch: _Batch) -> str:
        cache = self.cache
        for queued, node in batch.assigned:
            pod = cache.pods.get(queued.info.uid)
            if not pod or pod.info.node or pod.info.has_ended:
                return f"the pod {queued.info.name} no longer waits"
            cache.release(pod.info.uid)
            if cause := _obstacle(cache, pod, node):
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
        if not batch.is_dry_run:
            self._conclude(batch, first)
        elif first:
            self._give_up(batch, first)
        else:
            batch.is_dry_run = False
            self._queue.appendleft(batch)

    def _give_up(self, batch: _Batch, failure: WriteFailure) -> None:
        batch.failures = {pod.info.uid: failure for pod, _ in batch.assigned}
        self._conclude(batch, failure)

    def _conclude(self, batch: _Batch, failure: WriteFailure | None) -> None:
        run = batch.run
        for uid in batch.failures:
            pod = self.cache.pods.get(uid)
            if not (pod and pod.info.node):
                self.cache.release(uid)
                run.vacated.append(run.assigned.pop(uid))
        run.requests -= 1
        bound = [(pod, node) for pod, node in batch.assigned if pod.info.uid not in batch.failures]
        self.answered(run, bound, failure)


def _obstacle(cache: ClusterCache, pod: Pod, name: str) -> str:
    """Why a pod that holds no room may not go to a node, as the watches know it this instant."""
    if closure := cache.closure(name, counts_pods=False):
        return f"{name} is {closure}"
    node, fleet, info = cache.nodes[name], cache.fleet, cache.resolved(pod)
    if info.faults or info.gates or pod.is_terminating:
        return f"the pod {info.name} has changed"
    index = fleet.index.get(name)
    known = None if index is None else fleet.nodes[index]
    if index is None or not known or (known.labels, known.taints) != (node.labels, node.taints):
        return f"{name} has changed"
    is_open, cause = narrow(1 << index, fleet.closures(info.demand.constraints))
    if not is_open:
        return f"{name} is {cause.replace('1 node', 'a node', 1)}"
    lack = cache.occupancy.obstacle(fleet, node, [info.demand])
    return lack and f"{name} is a node {lack}"


def assign_late(cache: ClusterCache, run: PodRun, pods: Sequence[Pod]) -> list[str] | None:
    """Claims a node for each of a running gang's late members, or else for none."""
    chosen: list[str] = []
    kinds = {run.kind} - {"", NO_DEVICE} or {
        pool.kind
        for uid, name in run.assigned.items()
        for pool in (cache.nodes[name].pools if name in cache.nodes else ())
        if cache.pods[uid].info.demand.amount(pool.resource)
    }
    infos = [each.info for each in (*map(cache.pods.__getitem__, run.assigned), *pods)]
    most = min(each.declared.pods_per_node or len(infos) for each in infos)
    workers = {each.uid for each in infos if each.demand.devices} or {each.uid for each in infos}
    crowd = Counter(name for uid, name in run.assigned.items() if uid in workers)
    for at, pod in enumerate(pods):
        demand, is_worker = pod.info.demand, pod.info.uid in workers
        for name in chain(run.vacated[at:], run.vacated, run.assigned.values(), cache.nodes):
            if is_worker and crowd[name] >= most:
                continue
            if not _obstacle(cache, pod, name) and all(
                pool.kind in (kinds or pod.info.declared.kinds or {pool.kind})
                for pool in cache.nodes[name].pools
                if demand.amount(pool.resource)
            ):
                cache.claim(pod, name)
                chosen.append(name)
                crowd[name] += is_worker
                break
        else:
            for each in pods:
                cache.release(each.info.uid)
            return None
    return chosen
