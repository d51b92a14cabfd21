"""Takes a gang's pods through the steps of a binding, and checks their nodes before each."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.connection import WORKERS
from shunter.backends.kubernetes.client.writes import Patched, WriteFailure, Writes
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.formats.kubernetes.demands import Demand
from shunter.model.masks import narrow

VOLUMES_S = 600.0
"""How long volumes may take to be made, as under kube-scheduler."""

RIVALS_S = 0.5
_MOST_UNDER_WAY = 4 * WORKERS
"""Enough to keep the workers busy through a pass. Their own queue is not checked again."""


class Seat(NamedTuple):
    """Where a pod is to go."""

    pod: Pod
    node: str
    kind: str | None = None
    """Of the GPUs that its claims are to get."""


class _Step(Enum):
    """In their order."""

    GIVE_WAY = auto()
    """Devices that have just come free may be given out by another scheduler at this instant."""
    TRY = auto()
    """A dry run, so that most refusals of a gang leave nothing to undo."""
    CLAIM = auto()
    SETTLE = auto()
    """Nothing stops it from allocating them too, so its claims get time to show."""
    AWAIT_VOLUMES = auto()
    BIND = auto()


_WAITS = (_Step.GIVE_WAY, _Step.SETTLE, _Step.AWAIT_VOLUMES)


@dataclass(slots=True)
class _Batch:
    """The pods of one run that are bound together."""

    run: PodRun
    seats: list[Seat]
    steps: list[_Step]
    unanswered: int = 0
    failures: dict[str, WriteFailure] = field(default_factory=dict)
    until_s: float = 0.0


@dataclass
class Binder:
    """Sends a few requests at a time. The sweeper frees the claims of a pod that is not bound."""

    cache: ClusterCache
    writes: Writes
    answered: Callable[[PodRun, list[Seat], WriteFailure | None], None]
    """Hears of each batch once, after the pods that failed have lost their nodes."""
    _queue: deque[_Batch] = field(default_factory=deque)
    _awaiting: list[_Batch] = field(default_factory=list)
    _under_way: int = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._under_way or self._queue)

    def bind(self, run: PodRun, seats: list[Seat]) -> None:
        """For pods that have just been given their room."""
        demands, may_write = [each.pod.info.demand for each in seats], not self.cache.is_shadow
        has_volumes = may_write and any(each.volumes for each in demands)
        has_claims = may_write and any(each.claim_keys for each in demands)
        is_due = {
            _Step.GIVE_WAY: may_write and bool(self.cache.rivals),
            _Step.TRY: len(seats) > 1,
            _Step.CLAIM: has_volumes or has_claims,
            _Step.SETTLE: has_claims,
            _Step.AWAIT_VOLUMES: has_volumes,
            _Step.BIND: True,
        }
        for pod, node, _ in seats:
            run.assigned[pod.info.uid] = node
            if run.size > 1:
                run.amounts[pod.info.uid] = self.cache.occupancy.amounts(pod.info.uid)
        run.requests += 1
        self._queue.append(_Batch(run, seats, [step for step in is_due if is_due[step]]))

    def dispatch(self) -> None:
        awaiting, self._awaiting = self._awaiting, []
        for batch in awaiting:
            self._wait(batch)
        while (
            self._queue and self._under_way < _MOST_UNDER_WAY and not self.writes.api.is_throttled
        ):
            batch = self._queue.popleft()
            if batch.steps[0] in _WAITS:
                is_long = batch.steps[0] is _Step.AWAIT_VOLUMES
                batch.until_s = time.monotonic() + (VOLUMES_S if is_long else RIVALS_S)
                self._wait(batch)
            elif cause := "it was stopped" if batch.run.ending else self._recheck(batch):
                self._give_up(batch, WriteFailure(cause, may_pass=True))
            else:
                batch.unanswered = len(batch.seats)
                self._under_way += len(batch.seats)
                for seat in batch.seats:
                    self._send(batch, seat)

    def _send(self, batch: _Batch, seat: Seat) -> None:
        pod, hear = seat.pod, partial(self._hear, batch, seat.pod.info.uid)
        if batch.steps[0] is not _Step.CLAIM:
            is_dry_run = batch.steps[0] is _Step.TRY
            self.writes.ask(partial(self.writes.bind, pod, seat.node, is_dry_run), hear)
            return

        def absorb(patched: Patched) -> None:
            self.cache.claims.absorb(patched.things)
            hear(patched.failure)

        self.writes.ask(partial(self.writes.apply, self.cache.occupancy.patches(pod.info)), absorb)

    def _wait(self, batch: _Batch) -> None:
        if batch.steps[0] is _Step.AWAIT_VOLUMES:
            self._look_at_volumes(batch)
        elif self.cache.rivals and time.monotonic() < batch.until_s:
            self._awaiting.append(batch)
        else:
            self._go_on(batch)

    def _look_at_volumes(self, batch: _Batch) -> None:
        storage, pods = self.cache.occupancy.storage, self.cache.pods
        try:
            if batch.run.ending or any(each.pod.info.uid not in pods for each in batch.seats):
                raise ValueError("it was stopped")
            if all(storage.are_bound(it.node, it.pod.info.demand.volumes) for it in batch.seats):
                self._go_on(batch)
            elif time.monotonic() > batch.until_s:
                raise ValueError(f"its volumes were not bound in {VOLUMES_S:g} s")
            else:
                self._awaiting.append(batch)
        except ValueError as error:
            self._give_up(batch, WriteFailure(str(error)))

    def _recheck(self, batch: _Batch) -> str:
        for queued, node, kind in batch.seats:
            pod = self.cache.pods.get(queued.info.uid)
            if not pod or pod.info.node or pod.info.has_ended:
                return f"the pod {queued.info.name} no longer waits"
            self.cache.release(pod.info.uid)
            if cause := seat_if_free(self.cache, Seat(pod, node, kind)):
                return cause
        return ""

    def _hear(self, batch: _Batch, uid: str, failure: WriteFailure | None) -> None:
        self._under_way -= 1
        batch.unanswered -= 1
        if failure:
            batch.failures[uid] = failure
        if batch.unanswered:
            return
        first = next(iter(batch.failures.values()), None)
        if batch.steps[0] is _Step.BIND:
            self._conclude(batch, first)
        elif first:
            self._give_up(batch, first)
        else:
            self._go_on(batch)

    def _go_on(self, batch: _Batch) -> None:
        del batch.steps[0]
        self._queue.appendleft(batch)

    def _give_up(self, batch: _Batch, failure: WriteFailure) -> None:
        batch.failures = {each.pod.info.uid: failure for each in batch.seats}
        self._conclude(batch, failure)

    def _conclude(self, batch: _Batch, failure: WriteFailure | None) -> None:
        run = batch.run
        for uid in batch.failures:
            pod = self.cache.pods.get(uid)
            if not (pod and pod.info.node):
                self.cache.release(uid)
                self.cache.changed[run.origin] = None
                run.vacate(uid)
        run.requests -= 1
        bound = [each for each in batch.seats if each.pod.info.uid not in batch.failures]
        self.answered(run, bound, failure)


def seat_all(cache: ClusterCache, seats: list[Seat]) -> None:
    """Or else none. Raises ValueError with the cause."""
    for seat in seats:
        if cause := seat_if_free(cache, seat):
            for each in seats:
                cache.release(each.pod.info.uid)
            raise ValueError(cause)


def seat_if_free(cache: ClusterCache, seat: Seat) -> str:
    """Gives a pod its room, or says why not, as the watches know it this instant."""
    pod, name, kind = seat
    if closure := cache.closure(name, counts_pods=False):
        return f"{name} is {closure}"
    node, fleet, info = cache.nodes[name], cache.fleet, cache.resolved(pod)
    if info.faults or info.gates or pod.is_terminating:
        return f"the pod {info.name} has changed"
    index = fleet.index.get(name)
    known = None if index is None else fleet.nodes[index]
    if index is None or not known or (known.labels, known.taints) != (node.labels, node.taints):
        return f"{name} has changed"
    demand = replace(info.demand, kind=kind) if kind else info.demand
    is_open, cause = narrow(1 << index, _selected(cache, demand))
    if not is_open:
        return f"{name} is {cause.replace('1 node', 'a node', 1)}"
    if lack := cache.occupancy.obstacle(fleet, node, demand):
        return f"{name} is a node {lack}"
    cache.reserve(pod, name, demand)
    return ""


def _selected(cache: ClusterCache, demand: Demand) -> tuple[tuple[int, str], ...]:
    return (*cache.fleet.closures(demand.constraints), *map(cache.fleet.unmatched, demand.near))
