"""Puts the parts together, and takes the service's commands to them."""

import time
from collections.abc import Container, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from shunter.backends.base import DeviceUse, Exit
from shunter.backends.kubernetes.cache import CLAIMS, VOLUMES, ClusterCache, view_node, view_storage
from shunter.backends.kubernetes.client.api import Api, RateLimit
from shunter.backends.kubernetes.client.connection import Connection
from shunter.backends.kubernetes.client.lease import Lease
from shunter.backends.kubernetes.client.writes import ShadowWrites, Writes
from shunter.backends.kubernetes.explainer import Explainer
from shunter.backends.kubernetes.pending import GangSizes, PendingPods
from shunter.backends.kubernetes.pod_view import Pod, view_pod
from shunter.backends.kubernetes.reporter import PodReporter
from shunter.backends.kubernetes.runs.gangs import Gangs
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.backends.kubernetes.runs.pod_tail import LOOKS_A_SECOND, PodTail
from shunter.backends.kubernetes.submitted.image_jobs import (
    ImageJobs,
    PodLogs,
    bind_image,
    origin_of,
)
from shunter.backends.launch import Launches, User
from shunter.backends.site import NodeState, SiteReport
from shunter.backends.tails import LogTail
from shunter.formats.jobs.description import JobDescription
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.model.cluster import Cluster
from shunter.model.commands import Command, SetPhase, Start, Stop
from shunter.model.events import Event, Outcome
from shunter.model.job import Job
from shunter.model.masks import mask_of

_TICK_S = 0.25


class KubernetesAccess(NamedTuple):
    """A cluster's API server, and what this scheduler may do there."""

    api: Api
    scheduler_name: str
    lease_namespace: str
    is_shadow: bool = False
    job_namespaces: frozenset[str] = frozenset()


def present_cluster(api: Api) -> Cluster:
    """Raises ApiError."""
    listed = (each for page in api.pages("/api/v1/nodes") for each in page["items"] or ())
    return NodeIndex([view_node(each) for each in listed]).cluster


class KubernetesBackend:
    """A Kubernetes cluster as a site of the service."""

    def __init__(self, access: KubernetesAccess, logs: Path, launches: Launches) -> None:
        api, name, namespace, is_shadow, allowed = access
        lease = None if is_shadow else Lease(api, namespace, name)
        connection = self._connection = Connection(api, lease)
        cache = self._cache = ClusterCache(is_shadow)
        writes = (ShadowWrites if is_shadow else Writes)(connection, name)
        self._explainer = Explainer(cache, writes)
        self._gangs = Gangs(cache, writes, self._explainer)
        self._pending = PendingPods(cache, GangSizes(connection, cache))
        self._reporter = PodReporter(cache, self._gangs, self._pending, self._explainer)
        self._origins: dict[str, str] = {}
        self._stored: list[PodRun] = []
        pod_logs = PodLogs(api, logs)
        self._images = ImageJobs(cache, self._gangs, writes, pod_logs, launches, name, allowed)
        self._looks, self._is_shadow = RateLimit(LOOKS_A_SECOND), is_shadow
        self._is_current = False
        connection.watch("nodes", view_node, cache.hear_nodes)
        connection.watch("pods", partial(view_pod, name), cache.hear_pods)
        for plural in (CLAIMS, VOLUMES):
            connection.watch(plural, view_storage, partial(cache.hear_storage, plural))

    def wait(self, timeout_s: float) -> list[Event]:
        gangs, cache = self._gangs, self._cache
        is_due = self._is_current and (gangs.events or self._pending.retries)
        self._connection.sleep(0.0 if is_due else min(timeout_s, _TICK_S))
        # Asked first, as a watch is current only once it has posted what it had missed.
        self._is_current = not self._connection.trouble()
        self._connection.deliver()
        if self._is_current:
            self._resume_stored()
            self._images.tend()
            changed = (gangs.runs[each] for each in cache.changed if each in gangs.runs)
            due = gangs.runs.values() if cache.fleet_is_stale else {*changed, *gangs.unsettled}
            for run in list(due):
                # A stored run's size is not known before the first resync.
                gangs.count_members(run)
                if self._reporter.has_synced or not run.assigned:
                    gangs.review(run)
            cache.last_seen = {
                uid: pod
                for uid, pod in cache.last_seen.items()
                if pod.origin in gangs.runs and uid in gangs.runs[pod.origin].assigned
            }
            gangs.binder.dispatch()
            if not gangs.binder.is_busy:
                gangs.marks.send()
            gangs.sweeper.sweep()
        events, gangs.events = gangs.events, []
        return events

    def report(self) -> SiteReport | None:
        return self._reporter.report() if self._is_current else None

    def send(self, commands: Iterable[Command]) -> None:
        gangs = self._gangs
        for command in commands:
            if isinstance(command, Start):
                if command.run_id not in gangs.by_id and command.run_id not in gangs.exits:
                    self._start(command)
            elif isinstance(command, Stop) and (run := gangs.by_id.get(command.run_id)):
                gangs.stop(run)
            elif isinstance(command, SetPhase) and (run := gangs.by_id.get(command.run_id)):
                self._images.set_phase(run, command.cadence)
        if gangs.binder.is_busy and not self._connection.trouble():
            # The pass took time, in which other schedulers may have bound pods.
            self._connection.deliver()
            gangs.binder.dispatch()

    def recover(self, live: Iterable[Start], stopping: Container[int] = ()) -> list[Event]:
        for start in live:
            run = PodRun(self._origins[start.job_id], 1, time.time(), start)
            self._stored.append(self._gangs.open(run))
            if run.origin in self._reporter.submitted:
                self._images.follow(run)
            if start.run_id in stopping:
                self._gangs.stop(run)
        return []

    def adopt(self, starts: Iterable[Start]) -> None:
        self._gangs.on_node.clear()
        for start in starts:
            self._gangs.place(self._gangs.runs[self._origins[start.job_id]], start)

    def nodes(self, known: Mapping[int, NodeState]) -> Iterable[NodeState]:
        return self._reporter.nodes(known)

    def bind(self, job: Job, description: JobDescription) -> Job:
        return bind_image(job, description, self._cache.fleet, self._images.namespaces)

    def enlist(self, job_id: str, origin: str | None, job: Job) -> str:
        if not origin:
            self._reporter.submitted.add(origin := origin_of(job_id, job))
            self._gangs.disposable.add(origin)
        self._origins[job_id] = origin
        return origin

    def delist(self, job_id: str) -> None:
        self._reporter.forget(self._origins.pop(job_id))

    def dismiss(self, job_id: str) -> None:
        origin = self._origins[job_id]
        self._gangs.disposable.add(origin)
        members = self._cache.members(origin)
        self._gangs.sweeper.discard(pod for pod in members if not pod.info.has_ended)

    def wants_reasons(self) -> Iterable[str]:
        return self._explainer.due() if self._is_current and not self._gangs.binder.is_busy else ()

    def explain(self, reasons: Mapping[str, str]) -> None:
        self._explainer.explain(reasons)
        if self._is_current and not self._gangs.binder.is_busy:
            self._explainer.send_events()

    def trouble(self) -> str:
        return self._connection.trouble()

    def exit_of(self, run_id: int) -> Exit:
        return self._gangs.exits[run_id]

    def acknowledge(self, run_id: int) -> None:
        self._gangs.exits.pop(run_id, None)

    def observe(self) -> list[DeviceUse]:
        return []

    def tail(self, start: Start) -> LogTail | None:
        # In shadow mode it has no right to read logs.
        if self._is_shadow or not (run := self._gangs.by_id.get(start.run_id)):
            return None

        def first_pod() -> Pod | None:
            """On the reader's thread."""
            pods = filter(None, map(self._cache.pods.get, list(run.assigned)))
            return min(pods, key=lambda pod: pod.info.rank, default=None)

        return PodTail(self._connection.api, self._looks, first_pod)

    def open_log(self, job_id: str, log: Path | None, user: User | None) -> BinaryIO:
        origin = self._origins.get(job_id)
        if origin and origin not in self._reporter.submitted:
            raise OSError(0, "its pods have it; use kubectl logs")
        return self._images.open_log(job_id)

    def wake(self) -> None:
        self._connection.wake()

    def close(self) -> None:
        self._connection.close()

    def _start(self, start: Start) -> None:
        cache, gangs, origin = self._cache, self._gangs, self._origins[start.job_id]
        run = gangs.open(PodRun(origin, 1, time.time(), kind=start.config.kind))
        gangs.place(run, start)
        if origin in self._reporter.submitted:
            self._images.start(run)
            return
        pods, shape = self._pending.gang(origin) or ([], None)
        if not shape or start.config not in shape.configs:
            gangs.finish(run, Outcome.NOT_STARTED, error="its pods have changed")
            return
        layout, fleet = shape.layout(run.kind), cache.fleet
        closed = mask_of(bool(cache.closure(n.name)) for n in fleet.nodes) if layout.apart else 0
        try:
            nodes = shape.assign(run.kind, start.placement, fleet, cache.occupancy, closed)
        except ValueError as error:
            if not any(cache.closure(fleet.nodes[node].name) for node, _ in start.placement):
                part = max(layout.parts, key=len)
                self._pending.note_crowding(origin, tuple(shape.demands[each] for each in part))
            gangs.finish(run, Outcome.NOT_STARTED, error=str(error))
            return
        run.size = len(pods)
        self._pending.started(origin)
        gangs.binder.bind(run, list(zip(pods, nodes, strict=True)))

    def _resume_stored(self) -> None:
        """The store says only which job each run is. The pods say the rest."""
        for run in self._stored:
            bound = self._cache.bound(run.origin)
            run.ending = run.ending or (None if bound else Outcome.NOT_STARTED)
            if all(pod.info.has_ended for pod in bound):
                run.ended_s = max(filter(None, (pod.ended_s for pod in bound)), default=None)
            run.began_s = min([run.began_s, *(pod.started_s for pod in bound)])
            run.assigned = {pod.info.uid: pod.info.node for pod in bound}
            run.size, run.was_whole = len(bound) or 1, bool(bound)
            self._gangs.unsettled.add(run)
        self._stored.clear()
