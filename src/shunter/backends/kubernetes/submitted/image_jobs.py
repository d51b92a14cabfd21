"""The jobs of `submit --image`. A pod's requests cannot change, so each run makes its own pods.

They are made unbound, and then bound as any others are: admission may add to what they ask for.
"""

import io
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO

from shunter.backends.binding import bind_to_hosts
from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.api import Api, ApiError
from shunter.backends.kubernetes.client.writes import WriteFailure, Writes
from shunter.backends.kubernetes.pod_view import SIZE, SUBMISSION, TIMED_OUT, Pod, submission_origin
from shunter.backends.kubernetes.runs.gangs import Gangs
from shunter.backends.kubernetes.runs.life_cycle import PATIENCE_S
from shunter.backends.kubernetes.runs.pod_run import PodRun, Vacancy
from shunter.backends.kubernetes.runs.progress import hear_lines
from shunter.backends.kubernetes.submitted.manifests import (
    cadence_patch,
    image_eligibility,
    image_pods,
)
from shunter.backends.launch import Launches
from shunter.backends.site import submission_token
from shunter.formats.jobs.description import JobDescription
from shunter.formats.kubernetes import Json
from shunter.model.errors import InputError
from shunter.model.events import Outcome
from shunter.model.gpu_names import closest_name
from shunter.model.job import Job
from shunter.model.traffic import Cadence

_UNSTORED = "0"
"""The id of a job while its submission is being checked."""
_LOOK_EVERY_S = 2.0
_LOOK_WHILE_STOPPING_S = 0.25
_MOST_BYTES = 16 * 2**20
"""Of one run's log."""

_LINES_A_LOOK = 200


def origin_of(job_id: str, job: Job) -> str:
    return submission_origin(job.team or "default", submission_token(job_id, job))


@dataclass(slots=True)
class _Watched:
    """A run whose pods the service made, and how far its log has been read."""

    run: PodRun
    job_id: str
    run_id: int
    unseen_until_s: float | None = None
    """While its new pods are awaited from the watch."""
    look_s: float = 0.0
    is_looking: bool = False
    is_kept: bool = False
    was_ending: bool = False

    @property
    def name(self) -> str:
        return f"shunter-{self.run.origin.rpartition('/')[2]}-{self.run_id}"

    @property
    def first_path(self) -> str:
        return f"/api/v1/namespaces/{self.run.origin.partition('/')[0]}/pods/{self.name}-0"


class PodLogs:
    """Copies of the logs that would go with their pods. Any thread may call, and calls block."""

    def __init__(self, api: Api, folder: Path) -> None:
        self._api, self._folder = api, folder

    def tail(self, pod_path: str) -> list[str]:
        text = self._fetch(pod_path, f"tailLines={_LINES_A_LOOK}&")
        return text.decode(errors="replace").split("\n")[:-1]

    def keep(self, job_id: str, run_id: int, pod_path: str) -> None:
        """As much as there is by now."""
        folder = self._folder / job_id
        if text := self._fetch(pod_path, ""):
            with suppress(OSError):
                folder.mkdir(0o700, parents=True, exist_ok=True)
                with NamedTemporaryFile(dir=folder, delete=False) as file:
                    file.write(text)
                path = folder / f"{run_id:012}.log"
                if not path.exists() or path.stat().st_size < len(text):
                    Path(file.name).replace(path)
                else:
                    Path(file.name).unlink()

    def open(self, job_id: str) -> BinaryIO:
        """Its runs' logs, one after another."""
        paths = sorted((self._folder / job_id).glob("*.log"))
        return io.BytesIO(b"".join(path.read_bytes() for path in paths))

    def _fetch(self, pod_path: str, options: str) -> bytes:
        self._api.await_turn()
        try:
            return self._api.call("GET", f"{pod_path}/log?{options}limitBytes={_MOST_BYTES}")
        except ApiError:
            # Its container has not begun, or has gone.
            return b""


@dataclass
class ImageJobs:
    """Makes the pods of these jobs' runs, reads their logs, and removes them."""

    cache: ClusterCache
    gangs: Gangs
    writes: Writes
    logs: PodLogs
    launches: Launches
    scheduler_name: str
    namespaces: frozenset[str]
    template: Json
    _watched: dict[str, _Watched] = field(default_factory=dict)

    def bind(self, job: Job, description: JobDescription) -> Job:
        fleet, namespace = self.cache.fleet, job.team or "default"
        # Stored jobs are bound again after a restart, and the list may have shrunk since.
        if job.id == _UNSTORED and (bar := _bar(namespace, self.namespaces)):
            raise InputError(bar)
        job = bind_to_hosts(job, description, fleet.cluster)
        configs = list(job.configs)
        # As for any pod, a slice is no stand-in for a whole GPU unless it is named.
        slices = {it for pools in fleet.kinds.values() for it in pools if not pools[it].is_whole}
        if any(each.devices and each.kind not in slices for each in configs):
            unnamed = {kind for kind in slices if not closest_name(description.kinds, kind)}
            configs = [each for each in configs if each.kind not in unnamed]
        open_to = partial(
            image_eligibility,
            fleet,
            self.cache.occupancy,
            template=self.template,
            namespace=namespace,
        )
        configs = [each._replace(eligible=open_to(each.kind)) for each in configs]
        sampled = job.sample_kinds & {each.kind for each in configs}
        return replace(job, configs=tuple(configs), sample_kinds=sampled)

    def follow(self, run: PodRun) -> _Watched:
        assert run.start
        watched = _Watched(run, run.start.job_id, run.start.run_id)
        self._watched[watched.job_id] = watched
        return watched

    def start(self, run: PodRun) -> None:
        assert run.start
        namespace, _, token = run.origin.split("/")
        if bar := _bar(namespace, self.namespaces):
            self.gangs.finish(run, Outcome.FAILED, error=bar)
            return
        start, watched = run.start, self.follow(run)
        launch = self.launches(start)
        run.size = len(start.placement)
        manifests = image_pods(
            start,
            launch,
            self.cache.fleet,
            name=watched.name,
            namespace=namespace,
            scheduler_name=self.scheduler_name,
            template=self.template,
            annotations={SUBMISSION: token, SIZE: str(run.size)},
        )
        run.vacancies = [Vacancy(each["spec"].pop("nodeName"), {}) for each in manifests]
        self.gangs.sweeper.discard(self.cache.members(run.origin))
        run.requests += 1
        self.writes.ask(
            partial(self.writes.create, manifests), partial(self._hear_creation, watched)
        )

    def set_phase(self, run: PodRun, cadence: Cadence | None) -> None:
        pods = [self.cache.pods[uid] for uid in run.assigned if uid in self.cache.pods]
        if run.meter:
            run.meter.restart()
        self.writes.ask(partial(self.writes.patch, pods, cadence_patch(cadence)))

    def tend(self) -> None:
        """Before the runs are reviewed, as a log must be kept before its run's end is told."""
        for watched in list(self._watched.values()):
            run, members = watched.run, self.cache.members(watched.run.origin)
            if self.gangs.runs.get(run.origin) is not run:
                del self._watched[watched.job_id]
                # A pod that has failed is left to be looked at, until the job is tried again.
                self.gangs.sweeper.discard(pod for pod in members if not pod.exit_code)
                continue
            own = [pod for pod in members if pod.info.name.startswith(f"{watched.name}-")]
            self.gangs.sweeper.discard(pod for pod in members if pod not in own)
            until_s = watched.unseen_until_s
            if until_s and (len(own) >= run.size or time.monotonic() > until_s):
                watched.unseen_until_s, run.requests = None, run.requests - 1
                self.gangs.unsettled.add(run)
            self._end_if_failed(run, own)
            self._look(watched, own)

    def open_log(self, job_id: str) -> BinaryIO:
        """From any thread."""
        if (watched := self._watched.get(job_id)) and _is_whole_run(watched.run):
            self.logs.keep(job_id, watched.run_id, watched.first_path)
        return self.logs.open(job_id)

    def _hear_creation(self, watched: _Watched, failure: WriteFailure | None) -> None:
        run = watched.run
        watched.unseen_until_s = time.monotonic() + (_LOOK_EVERY_S if failure else PATIENCE_S)
        if failure:
            run.leave(run.ending or Outcome.NOT_STARTED, failure.cause)
            run.failures += 1

    def _end_if_failed(self, run: PodRun, own: list[Pod]) -> None:
        """Nothing will replace a rank, so the others would wait for it for ever."""
        failed = [pod for pod in own if pod.exit_code and not pod.is_terminating]
        if failed and not run.ending:
            run.leave(Outcome.FAILED, failed[0].error_among(run.size))
            run.timed_out = any(pod.error == TIMED_OUT for pod in failed)

    def _look(self, watched: _Watched, own: list[Pod]) -> None:
        run, now_s = watched.run, time.monotonic()
        first = min(own, key=lambda pod: pod.info.rank, default=None)
        if not (first and first.info.node) or watched.is_kept:
            return
        # The pod may go at any moment after its end or its eviction, and its log with it.
        is_last = first.info.has_ended or (bool(run.ending) and not watched.was_ending)
        if not is_last and (watched.is_looking or now_s < watched.look_s):
            return
        watched.is_kept, watched.was_ending = first.info.has_ended, bool(run.ending)
        watched.look_s = now_s + (_LOOK_WHILE_STOPPING_S if run.ending else _LOOK_EVERY_S)
        watched.is_looking, run.requests = True, run.requests + is_last
        keeps = _is_whole_run(run) and bool(is_last or run.ending or first.is_terminating)

        def read() -> list[str]:
            if keeps:
                self.logs.keep(watched.job_id, watched.run_id, watched.first_path)
            return self.logs.tail(watched.first_path)

        def hear(tail: list[str]) -> None:
            watched.is_looking, run.requests = False, run.requests - is_last
            self.gangs.events += hear_lines(run, tail)
            if is_last:
                self.gangs.unsettled.add(run)

        self.writes.ask(read, hear)


def _is_whole_run(run: PodRun) -> bool:
    return bool(run.start and run.start.sample is None)


def _bar(namespace: str, allowed: frozenset[str]) -> str:
    if namespace in allowed:
        return ""
    setting = "the service's job_namespaces (the chart's jobNamespaces)"
    return f"its pods would go to the namespace {namespace!r}, which is not in {setting}"
