"""The pods that wait, as jobs."""

import time
from dataclasses import replace
from functools import partial
from itertools import islice
from math import ceil
from urllib.parse import quote

from shunter.backends.binding import job_of
from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.api import ApiError
from shunter.backends.kubernetes.client.connection import Connection
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.backends.site import ExternalJob
from shunter.formats.kubernetes.gang_markers import Gang, gang_size
from shunter.formats.kubernetes.pods import Demand, PodInfo
from shunter.formats.kubernetes.shapes import GangLayout, GangShape, describe_pods, shape_of
from shunter.model.job import NO_DEVICE, Config
from shunter.model.masks import Closure, members

UNREAD = "its gang's size is being read"

_ASK_AGAIN_S = 5.0
_RETRIES_A_PASS = 100
"""The engine does not count pods, and would put any number of tiny ones on the next node too."""
_QUICK_RETRIES = 50
_RECONSIDER_EVERY_S = 1.0


class GangSizes:
    """How many pods each gang needs, from its marker or from the object that the marker names.

    Those objects are read and not watched, as a cluster may lack their very kinds.
    """

    def __init__(self, connection: Connection, cache: ClusterCache) -> None:
        self.asking: set[str] = set()
        self._connection, self._cache = connection, cache
        self._known: dict[str, int | str] = {}
        self._ask_again_s = 0.0

    def of(self, pod: Pod) -> int | str:
        """Or why it is not known."""
        gang = pod.info.gang
        if not gang or gang.size:
            return (gang and gang.size) or pod.stated_size or 1
        if pod.origin not in self._known:
            self._known[pod.origin] = UNREAD
            self._ask(pod.origin, pod.info.namespace, gang)
        return self._known[pod.origin]

    def forget(self, origin: str) -> None:
        self._known.pop(origin, None)

    def refresh(self, held_back: dict[str, None]) -> None:
        """For the gangs that wait for their object, or for more members."""
        if time.monotonic() >= self._ask_again_s:
            self._ask_again_s = time.monotonic() + _ASK_AGAIN_S
            for origin in (held_back.keys() & self._known.keys()) - self.asking:
                for pod in self._cache.members(origin)[:1]:
                    if pod.info.gang:
                        self._ask(origin, pod.info.namespace, pod.info.gang)

    def _ask(self, origin: str, namespace: str, gang: Gang) -> None:
        self.asking.add(origin)
        self._connection.ask(partial(self._read, namespace, gang), partial(self._hear, origin))

    def _read(self, namespace: str, gang: Gang) -> int | str:
        assert gang.source
        version, kind, plural = gang.source
        name = gang.name[:253]
        path = f"/apis/{version}/namespaces/{namespace}/{plural}/{quote(name, safe='')}"
        self._connection.api.await_turn()
        try:
            return gang_size(gang, self._connection.api.find(path))
        except ApiError as error:
            return f"the {kind} {name} cannot be read: {error}"
        except ValueError as error:
            return str(error)

    def _hear(self, origin: str, size: int | str) -> None:
        self.asking.discard(origin)
        if self._known.get(origin, size) != size:
            self._known[origin] = size
            self._cache.changed[origin] = None


class PendingPods:
    """Describes each group of pods to the service as a job, and again whenever that changes."""

    def __init__(self, cache: ClusterCache, sizes: GangSizes) -> None:
        self.told: dict[str, ExternalJob] = {}
        self.held_back: dict[str, None] = {}
        self.retries: dict[str, None] = {}
        self._cache, self.sizes = cache, sizes
        self._shapes: dict[str, tuple[list[str], GangShape]] = {}
        self._tries: dict[str, int] = {}
        self._crowded: dict[str, tuple[Demand, ...]] = {}
        """What was refused for a host port, or for a resource that the engine does not count."""
        self._closures: dict[tuple[tuple[Demand, ...], int], tuple[Closure, ...]] = {}
        self._gangs: dict[str, None] = {}
        """Those that wait, and could be dealt to their nodes in several ways."""
        self._roomy: dict[tuple[tuple[Demand, ...], Config], int] = {}
        self.has_moved, self._looked_s = False, 0.0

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

    def reconsidered(self) -> list[str]:
        """The jobs whose shapes depend on the occupancy, if that has changed. It begins a pass."""
        self._closures.clear()
        self._roomy.clear()
        if not self.has_moved or time.monotonic() < self._looked_s + _RECONSIDER_EVERY_S:
            return []
        self.has_moved, self._looked_s = False, time.monotonic()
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
        size, cause = self.sizes.of(pods[0]), ""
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

    def started(self, origin: str) -> None:
        self._crowded.pop(origin, None)
        self._gangs.pop(origin, None)

    def forget(self, origin: str) -> None:
        for each in (self.told, self.retries, self._tries, self._crowded, self.held_back):
            each.pop(origin, None)
        self.sizes.forget(origin)

    def _describe_running(self, run: PodRun) -> ExternalJob | None:
        assigned = (self._cache.pods[uid] for uid in run.assigned if uid in self._cache.pods)
        pods = sorted(assigned, key=lambda pod: pod.info.rank)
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
                not (cache.closure(node.name) or cache.occupancy.lack(node, demands))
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
        occupancy, fleet = self._cache.occupancy, self._cache.fleet
        # Equal demands may have other labels, and so be repelled from other nodes.
        key = demands, occupancy.repelled(fleet, demands)
        if key not in self._closures:
            self._closures[key] = occupancy.closures(fleet, demands)
        return self._closures[key]


def _external_job(pods: list[Pod], shape: GangShape, obstacle: str) -> ExternalJob:
    first, infos = pods[0].info, [pod.info for pod in pods]
    description = describe_pods(
        first.gang.name if first.gang else first.name, infos, shape, pods[0].workload.recognition
    )
    job = replace(
        job_of(description, "", min(pod.created_s for pod in pods), *[first.namespace] * 2),
        configs=shape.configs,
        may_preempt=all(info.may_preempt for info in infos),
    )
    devices = sum(sum(info.demand.devices.values()) for info in infos)
    kinds = [each.kind for each in job.configs if each.kind != NO_DEVICE]
    request = f"{kinds[0] if len(kinds) == 1 else 'gpu'}:{devices}"
    return ExternalJob(description, job, request, obstacle)
