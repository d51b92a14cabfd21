"""Puts the parts together, and takes the service's commands to them."""

import time
from collections.abc import Collection, Container, Iterable, Mapping
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO, NamedTuple

from shunter.backends.base import DeviceUse, Exit
from shunter.backends.kubernetes.cache import ClusterCache, view_namespace, view_node
from shunter.backends.kubernetes.claim_cache import PLURALS, view
from shunter.backends.kubernetes.client.api import Api, ApiError, RateLimit
from shunter.backends.kubernetes.client.connection import Connection
from shunter.backends.kubernetes.client.lease import Lease
from shunter.backends.kubernetes.client.paths import path_of
from shunter.backends.kubernetes.client.removals import Removals, ShadowRemovals
from shunter.backends.kubernetes.client.writes import ShadowWrites, Writes
from shunter.backends.kubernetes.config_maps import ConfigMaps
from shunter.backends.kubernetes.explainer import Explainer
from shunter.backends.kubernetes.pending import PendingPods
from shunter.backends.kubernetes.pod_view import Pod, view_pod
from shunter.backends.kubernetes.reporter import PodReporter
from shunter.backends.kubernetes.rosters import Rosters
from shunter.backends.kubernetes.runs.binder import Seat, seat_all
from shunter.backends.kubernetes.runs.gangs import Gangs
from shunter.backends.kubernetes.runs.life_cycle import count_members
from shunter.backends.kubernetes.runs.pod_run import PodRun, Vacancy
from shunter.backends.kubernetes.runs.pod_tail import LOOKS_A_SECOND, PodTail
from shunter.backends.kubernetes.submitted.image_jobs import (
    ImageJobs,
    PodLogs,
    origin_of,
)
from shunter.backends.launch import Launches, User
from shunter.backends.site import NodeState, Preemption, SiteReport, Wait
from shunter.backends.tails import LogTail
from shunter.formats.jobs.description import JobDescription
from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.dra.claims import SLICES
from shunter.formats.kubernetes.dra.devices import Inventory
from shunter.formats.kubernetes.fitting import assign
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.nodes import own_taint
from shunter.formats.kubernetes.owners import why_irreplaceable
from shunter.model.cluster import Cluster, Placement
from shunter.model.commands import Command, SetPhase, Start, Stop
from shunter.model.errors import InputError
from shunter.model.events import Event, Outcome
from shunter.model.job import Job

_TICK_S = 0.25
_DEPLOYMENT = "/apis/apps/v1/namespaces/{}/deployments/{}"


class KubernetesAccess(NamedTuple):
    """A cluster's API server, and what this scheduler may do there."""

    api: Api
    scheduler_name: str
    lease_namespace: str
    is_shadow: bool = False
    job_namespaces: frozenset[str] = frozenset()
    job_template: Json | None = None
    deployment: str | None = None


def present_cluster(api: Api) -> Cluster:
    """Raises ApiError."""
    listed = (each for page in api.pages("/api/v1/nodes") for each in page["items"] or ())
    nodes = {node.name: node for node in map(view_node, listed)}
    try:
        slices = [
            view(SLICES, it) for page in api.pages(path_of(SLICES)) for it in page["items"] or ()
        ]
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        slices = []
    return NodeIndex(
        list(map(Inventory(filter(None, slices), nodes).equip, nodes.values()))
    ).cluster


class KubernetesBackend:
    """A Kubernetes cluster as a site of the service."""

    def __init__(self, access: KubernetesAccess, logs: Path, launches: Launches) -> None:
        api, name, namespace, is_shadow, allowed, template, deployment = access
        lease = None if is_shadow else Lease(api, namespace, name)
        connection = self._connection = Connection(api, lease)
        cache = self._cache = ClusterCache(is_shadow)
        writes = (ShadowWrites if is_shadow else Writes)(connection, name)
        self._explainer = Explainer(cache, writes)
        removals = (ShadowRemovals if is_shadow else Removals)(writes)
        rosters = Rosters(connection, cache)
        self._gangs = Gangs(cache, writes, removals, rosters, self._explainer)
        self._pending = PendingPods(cache, rosters, ConfigMaps(connection, cache))
        self._reporter = PodReporter(cache, self._gangs, self._pending, self._explainer)
        self._origins: dict[str, str] = {}
        self._stored: list[PodRun] = []
        pod_logs = PodLogs(api, logs)
        self._images = ImageJobs(
            cache, self._gangs, writes, pod_logs, launches, name, allowed, template or {}
        )
        self._looks, self._is_shadow = RateLimit(LOOKS_A_SECOND), is_shadow
        self._deployment = deployment and _DEPLOYMENT.format(namespace, deployment)
        self._is_current = False
        connection.watch("nodes", partial(view_node, own_key=own_taint(name)), cache.hear_nodes)
        connection.watch("pods", partial(view_pod, name, cache.pods), cache.hear_pods)
        connection.watch("namespaces", view_namespace, cache.hear_namespaces)
        for plural in PLURALS:
            connection.watch(plural, partial(view, plural), partial(cache.claims.hear, plural))

    def wait(self, timeout_s: float) -> list[Event]:
        gangs, cache = self._gangs, self._cache
        is_due = self._is_current and (gangs.events or self._pending.retries)
        self._connection.sleep(0.0 if is_due else min(timeout_s, _TICK_S))
        # Asked first, as a watch is current only once it has posted what it had missed.
        self._is_current = not self._connection.trouble()
        self._connection.deliver()
        cache.take_in_claims()
        if self._is_current:
            self._resume_stored()
            self._images.tend()
            gangs.kept_room.tend()
            changed = (gangs.runs[each] for each in cache.changed if each in gangs.runs)
            due = gangs.runs.values() if cache.fleet_is_stale else {*changed, *gangs.unsettled}
            for run in list(due):
                # A stored run's size is not known before the first resync.
                count_members(cache, run)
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
            gangs.remover.resume_owners()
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
            self._cache.take_in_claims()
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

    def nodes(
        self, known: Mapping[int, NodeState], drained: Collection[str]
    ) -> Iterable[NodeState]:
        self._cache.drain(drained)
        return self._reporter.nodes(known)

    def why_unstoppable(self, job_id: str) -> str:
        origin = self._origins.get(job_id, "")
        pods = () if origin in self._gangs.disposable else self._cache.members(origin)
        # Once it has a run, a pod may be bound although the watch has not said so yet.
        has_run = origin in self._gangs.runs
        causes = (
            why_irreplaceable(pod.info, pod.owner)
            for pod in pods
            if self._cache.is_live(pod) or (has_run and pod.is_active and not pod.info.node)
        )
        return next(filter(None, causes), "")

    def in_rank_order(self, start: Start) -> Placement:
        run, nodes = self._gangs.by_id.get(start.run_id), self._cache.fleet.nodes
        pods = (
            [self._cache.pods[it] for it in run.assigned if it in self._cache.pods] if run else []
        )
        ranks = {pod.info.uid: pod.info.rank for pod in pods}
        order = [run.assigned[uid] for uid in sorted(ranks, key=ranks.__getitem__)] if run else []
        if not all(nodes[slot.node].name in order for slot in start.placement):
            return start.placement
        return tuple(sorted(start.placement, key=lambda slot: order.index(nodes[slot.node].name)))

    def why_rules_may_miss(self, job_id: str) -> str:
        pods = [it for it in self._cache.members(self._origins.get(job_id, "")) if it.is_active]
        is_sure = pods and all(pod.has_host_network for pod in pods)
        return "" if is_sure else "its pods lack hostNetwork, and may send from their own addresses"

    def bind(self, job: Job, description: JobDescription) -> Job:
        return self._images.bind(job, description)

    def enlist(self, job_id: str, origin: str | None, job: Job) -> str:
        if not origin:
            self._reporter.submitted.add(origin := origin_of(job_id, job))
            self._gangs.disposable.add(origin)
        self._origins[job_id] = origin
        return origin

    def delist(self, job_id: str) -> None:
        self._reporter.forget(self._origins.pop(job_id))

    def why_limit_stays(self, start: Start, job: Job, is_for_admin: bool) -> str:
        return "its pods have been made with a deadline"

    def update(self, job_id: str, start: Start | None) -> None:
        """Pods are made only when a run starts."""

    def join(self, start: Start, command: list[str], terminal: str) -> None:
        raise InputError("use `kubectl exec`")

    def dismiss(self, job_id: str) -> None:
        origin = self._origins[job_id]
        self._gangs.disposable.add(origin)
        members = self._cache.members(origin)
        self._gangs.sweeper.discard(pod for pod in members if not pod.info.has_ended)

    def keep_room(self, preemptions: Mapping[str, Preemption]) -> None:
        self._gangs.kept_room.promised = preemptions

    def wants_reasons(self) -> Iterable[str]:
        return self._explainer.due() if self._is_current and not self._gangs.binder.is_busy else ()

    def explain(self, reasons: Mapping[str, Wait]) -> None:
        own = self._pending.obstacles
        self._explainer.explain(
            {
                key: it._replace(lacks_node=own.get(key, it.lacks_node))
                for key, it in reasons.items()
            },
            self._gangs.kept_room.promised,
        )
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
        taints = self._gangs.kept_room.taints
        if taints.are_any and not (self._is_shadow or self._has_successor()):
            taints.lift()
        self._connection.close()

    def _has_successor(self) -> bool:
        """Whether another service is coming, which will want the room that this one has kept."""
        try:
            found = self._connection.api.find(self._deployment) if self._deployment else None
        except ApiError:
            return False
        return bool(
            found and found["spec"]["replicas"] and "deletionTimestamp" not in found["metadata"]
        )

    def _start(self, start: Start) -> None:
        cache, gangs, origin = self._cache, self._gangs, self._origins[start.job_id]
        run = gangs.open(PodRun(origin, 1, time.time(), kind=start.config.kind))
        gangs.place(run, start)
        if origin in self._reporter.submitted:
            self._images.start(run)
            return
        found = self._pending.candidate(origin)
        layouts = found.shape.layouts if found else ()
        if not (
            found and (layout := next((it for it in layouts if it.config == start.config), None))
        ):
            gangs.finish(run, Outcome.NOT_STARTED, error="its pods have changed")
            return
        try:
            nodes = assign(layout, start.placement, cache.fleet, cache.occupancy)
            pods, demands = dict(enumerate(found.pods)), layout.demands
            seats = [Seat(pods[at], nodes[at], demands[at].kind) for at in nodes if at in pods]
            seat_all(cache, seats)
        except ValueError as error:
            if not any(cache.closure(cache.fleet.nodes[node].name) for node, _ in start.placement):
                self._pending.note_refusal(origin)
            gangs.finish(run, Outcome.NOT_STARTED, error=str(error))
            return
        run.size, run.roster, run.generation = len(nodes), found.roster, pods[0].generation
        run.vacancies = [
            Vacancy(nodes[at], dict(demands[at].amounts)) for at in nodes if at not in pods
        ]
        # The core may have dealt a pinned gang's parts to its nodes otherwise.
        gangs.needs_resync |= bool(layout.homes) and len(set(layout.config.parts)) > 1
        self._pending.started(origin)
        gangs.binder.bind(run, seats)

    def _resume_stored(self) -> None:
        """The store says only which job each run is. The pods say the rest."""
        for run in self._stored:
            bound = self._cache.bound(run.origin)
            if not (bound or run.ending):
                run.leave(Outcome.NOT_STARTED)
            if all(pod.info.has_ended for pod in bound):
                run.ended_s = max(filter(None, (pod.ended_s for pod in bound)), default=None)
            run.began_s = min([run.began_s, *(pod.started_s for pod in bound)])
            run.assigned = {pod.info.uid: pod.info.node for pod in bound}
            run.size, run.was_whole = len(bound) or 1, bool(bound)
            run.generation = max(bound, key=lambda pod: pod.created_s).generation if bound else ""
            self._gangs.unsettled.add(run)
        self._stored.clear()
