"""Describes each group of pods to the service as a job, and again whenever that changes."""

import time
from dataclasses import replace
from itertools import islice
from math import ceil

from shunter.backends.binding import job_of
from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.gang_sizes import UNREAD, GangSizes
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.backends.site import ExternalJob
from shunter.formats.kubernetes.layouts import GangLayout
from shunter.formats.kubernetes.pods import Demand, PodInfo
from shunter.formats.kubernetes.shapes import GangShape, describe_pods, shape_of
from shunter.model.job import NO_DEVICE, Config
from shunter.model.masks import Closure
from shunter.state.bits import members

_RETRIES_A_PASS = 100
"""The engine does not count pods, and would put any number of tiny ones on the next node too."""
_QUICK_RETRIES = 50
_RECONSIDER_EVERY_S = 1.0


class PendingPods:
    def __init__(self, cache: ClusterCache, sizes: GangSizes) -> None:
        self.told: dict[str, ExternalJob] = {}
        self.held_back: dict[str, None] = {}
        self.retries: dict[str, None] = {}
        self._cache, self._sizes = cache, sizes
        self._shapes: dict[str, tuple[list[str], GangShape]] = {}
        self._tries: dict[str, int] = {}
        self._crowded: dict[str, tuple[Demand, ...]] = {}
        """What was refused for a host port, or for a resource that the engine does not count."""
        self._closures: dict[tuple[tuple[Demand, ...], int], tuple[Closure, ...]] = {}
        self._gangs: dict[str, None] = {}
        """Those that wait, and could be dealt to their nodes in several ways."""
        self._roomy: dict[tuple[tuple[Demand, ...], Config], int] = {}
        self._has_moved, self._looked_s = False, 0.0

    def gang(self, origin: str) -> tuple[list[Pod], GangShape] | None:
        """The pods that the job's configurations were made for, if they all still wait."""
        uids, shape = self._shapes.get(origin, ([], None))
        waiting = {pod.info.uid: pod for pod in self._cache.waiting(origin)}
        if shape and all(uid in waiting for uid in uids):
            return [waiting[uid] for uid in uids], shape
        return None

    def note_crowding(self, origin: str, demands: tuple[Demand, ...]) -> None:
        self._crowded[origin] = demands

    def retry(self, origin: str, has_run: bool) -> None:
        """Without the engine's back-off, unless that has been tried too often."""
        self._tries[origin] = 0 if has_run else self._tries.get(origin, 0) + 1
        if self._tries[origin] <= _QUICK_RETRIES:
            self.retries[origin] = None

    def take_retries(self) -> list[str]:
        taken = list(islice(self.retries, _RETRIES_A_PASS))
        for origin in taken:
            del self.retries[origin]
        return taken

    def note_movement(self) -> None:
        self._has_moved = True

    def reconsidered(self) -> list[str]:
        """The jobs whose offers depend on the books, if those have changed. It begins a pass."""
        self._closures.clear()
        self._roomy.clear()
        if not self._has_moved or time.monotonic() < self._looked_s + _RECONSIDER_EVERY_S:
            return []
        self._has_moved, self._looked_s = False, time.monotonic()
        return [*self._crowded, *self._gangs]

    def describe(self, origin: str, run: PodRun | None) -> ExternalJob | None:
        cache = self._cache
        self.held_back.pop(origin, None)
        self._shapes.pop(origin, None)
        self._gangs.pop(origin, None)
        if run:
            return self._describe_running(run)
        if not (pods := cache.waiting(origin)):
            return None
        size, cause = self._sizes.of(pods[0]), ""
        if isinstance(size, str):
            cause = size
        elif len(pods) < (needed := max(size - self._finished(pods[0]), 1)):
            cause = f"its gang has {len(pods):,} of its {size:,} pods"
        else:
            pods = pods[:needed]
        infos = [cache.resolved(pod) for pod in pods]
        shape = shape_of(infos, cache.fleet, self._closed_to(origin))
        if cause and not any(info.faults for info in infos):
            shape = GangShape(shape.demands, (), cause)
        if cause:
            self.held_back[origin] = None
        else:
            if infos[1:] and shape.layouts:
                self._gangs[origin] = None
                shape = self._spread(infos, shape, self._closed_to(origin))
            self._shapes[origin] = [info.uid for info in infos], shape
        return _external_job(pods, shape, shape.cause or cause)

    def awaits_size(self, job: ExternalJob | None) -> bool:
        return job is not None and job.obstacle == UNREAD

    def started(self, origin: str) -> None:
        self._crowded.pop(origin, None)
        self._gangs.pop(origin, None)

    def forget(self, origin: str) -> None:
        for each in (self.told, self.retries, self._tries, self._crowded, self.held_back):
            each.pop(origin, None)
        self._sizes.forget(origin)

    def _describe_running(self, run: PodRun) -> ExternalJob | None:
        seated = (self._cache.pods[uid] for uid in run.seats if uid in self._cache.pods)
        pods = sorted(seated, key=lambda pod: pod.info.rank)
        if not pods:
            return self.told.get(run.origin)
        infos = [self._cache.resolved(pod) for pod in pods]
        return _external_job(pods, shape_of(infos, self._cache.fleet), "")

    def _spread(
        self, pods: list[PodInfo], tight: GangShape, closed: tuple[Closure, ...]
    ) -> GangShape:
        """On the fewest nodes that have room now, or else on the fewest that ever could."""
        shape, most = tight, len(pods)
        while not any(self._has_room(shape, layout) for layout in shape.layouts):
            if not shape.layouts or most == 1:
                return tight
            most = ceil(min(most, max(len(each.parts[-1]) for each in shape.layouts)) / 2)
            first = pods[0]._replace(declared=pods[0].declared._replace(pods_per_node=most))
            shape = shape_of([first, *pods[1:]], self._cache.fleet, closed)
        return shape

    def _has_room(self, shape: GangShape, layout: GangLayout) -> bool:
        cache, config = self._cache, layout.config
        demands = tuple(shape.demands[each] for each in layout.parts[0])
        if (demands, config) not in self._roomy:
            hosts = members(cache.fleet.cluster.hosts(config, config.parts[0]))
            self._roomy[demands, config] = sum(
                not (cache.closure(node.name) or cache.books.lack(node, demands))
                for node in map(cache.fleet.nodes.__getitem__, hosts)
            )
        return self._roomy[demands, config] >= len(layout.parts)

    def _finished(self, pod: Pod) -> int:
        """Members that will not come again, having succeeded. Those of a namesake do not count."""
        return sum(
            each.info.has_ended and not each.exit_code and each.controller == pod.controller
            for each in self._cache.members(pod.origin)
            if pod.controller or pod.replaces
        )

    def _closed_to(self, origin: str) -> tuple[Closure, ...]:
        if not (demands := self._crowded.get(origin)):
            return ()
        books, fleet = self._cache.books, self._cache.fleet
        # Equal demands may have other labels, and so be repelled from other nodes.
        key = demands, books.repelled(fleet, demands)
        if key not in self._closures:
            self._closures[key] = books.closures(fleet, demands)
        return self._closures[key]


def _external_job(pods: list[Pod], shape: GangShape, obstacle: str) -> ExternalJob:
    first, infos = pods[0].info, [pod.info for pod in pods]
    description = describe_pods(first.gang.name if first.gang else first.name, infos, shape)
    job = replace(
        job_of(description, "", min(pod.created_s for pod in pods), *[first.namespace] * 2),
        configs=shape.configs,
        may_preempt=all(info.may_preempt for info in infos),
    )
    devices = sum(sum(info.demand.devices.values()) for info in infos)
    kinds = [each.kind for each in job.configs if each.kind != NO_DEVICE]
    request = f"{kinds[0] if len(kinds) == 1 else 'gpu'}:{devices}"
    return ExternalJob(description, job, request, obstacle)
