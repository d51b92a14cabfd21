"""Slurm's jobs in the service's terms."""

import time
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from shunter.backends.binding import job_of
from shunter.backends.site import ExternalJob
from shunter.backends.slurm.admission import Admission, applicant_of
from shunter.backends.slurm.comments import CommentOptions, SteeringStage, read_options
from shunter.backends.slurm.nodes import SlurmNodes
from shunter.backends.slurm.queue import SlurmJob, SlurmRequest
from shunter.backends.slurm.shapes import configs_of, needs_of, retyped
from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.recognition import recognise_name
from shunter.model.job import Config

_MOST_TAKE_BACKS = 5
_FIRST_PAUSE_S = 2.0
_CLOCK_SKEW_S = 2.0
_WATCHDOG_LATE_S = 120.0
_PAUSED = ("SUSPENDED", "STOPPED")


class SlurmShape(NamedTuple):
    """The configurations that honour a job's request, and the options in its comment."""

    configs: tuple[Config, ...] = ()
    options: CommentOptions = CommentOptions()
    cause: str = ""
    """Why it is for Slurm alone to place."""


class _Setback(NamedTuple):
    """How often in a row a job was taken back, until when it pauses, and why."""

    times: int
    until_s: float
    cause: str


class SlurmDescriber:
    """Describes Slurm's jobs to the service, with what keeps each from the engine."""

    def __init__(self, steers: bool, hand_back_s: float) -> None:
        self._steers, self._hand_back_s = steers, hand_back_s
        self.admission: Admission
        """Of the latest read."""
        self._setbacks: dict[str, _Setback] = {}

    def shape(self, entry: SlurmJob) -> SlurmShape:
        admission, request, job = self.admission, entry.original_request, applicant_of(entry)
        try:
            partitions = admission.rules.open_to(job, request.partitions)
        except ValueError as error:
            return SlurmShape(cause=str(error))
        request = request._replace(partitions=",".join(partitions))
        own, may_retype = (
            entry.comment.own if entry.comment else "",
            admission.rules.config.changes_gpu_types,
        )
        shape = _shape(request, own, admission.fleet, may_retype)
        if admission.rules.reservations or admission.rules.qos:
            waits = entry.id not in admission.use.charged
            configs = (admission.narrowed(it, job, partitions, waits=waits) for it in shape.configs)
            shape = shape._replace(configs=tuple(configs))
        cause = self._why_left_to_slurm(entry, shape)
        return shape._replace(cause=cause) if cause else shape

    def describe(self, entry: SlurmJob) -> ExternalJob:
        configs, options, cause = shape = self.shape(entry)
        description = JobDescription.of_external(
            entry.name,
            configs[0].devices if configs else 1,
            priority=0 if cause else options.priority,
            time_limit_s=entry.time_limit_s,
            preemptible=self.is_preemptible(entry, shape),
            model=options.model,
            batch_size=options.batch_size,
            steps=options.steps,
            recognition=recognise_name(entry.name),
        )
        job = replace(job_of(description, "", entry.submit_s, entry.user, ""), configs=configs)
        obstacle = self.obstacle(entry) or ("" if configs else "its partition is not up")
        obstacle = f"left to Slurm, as {cause}" if cause else obstacle
        request = _request_text(entry.original_request, options.kinds)
        return ExternalJob(description, job, request, obstacle if entry.is_pending else "")

    def is_preemptible(self, entry: SlurmJob, shape: SlurmShape) -> bool:
        _, options, cause = shape
        # An exit on the signal would start the jobs that wait for its end, or doom them. And
        # should the service die just then, Slurm must list the job until the watchdog has run.
        is_forgotten = (
            0 < self.admission.rules.config.remembers_s < self._hand_back_s + _WATCHDOG_LATE_S
        )
        if (
            cause
            or entry.state in _PAUSED
            or (options.signal and (entry.is_awaited or is_forgotten))
        ):
            return False
        return options.preemptible and entry.may_requeue

    def obstacle(self, entry: SlurmJob) -> str:
        """One that may pass."""
        if entry.is_held:
            return f"somebody has held it in Slurm, until `scontrol release {entry.id}`"
        if entry.dependency:
            return f"it depends on {entry.dependency[:200]} in Slurm"
        if has_own_begin(entry):
            return "its begin time has not come"
        if not self._steers and entry.is_limited:
            return "one of Slurm's limits applies to it"
        setback = self._setbacks.get(entry.id)
        if setback and time.monotonic() < setback.until_s:
            return f"taken back, to be tried again shortly: {setback.cause}"
        return ""

    def note_setback(self, origin: str, cause: str) -> None:
        times = self._setbacks[origin].times + 1 if origin in self._setbacks else 1
        until_s = time.monotonic() + _FIRST_PAUSE_S * 2 ** (times - 1)
        self._setbacks[origin] = _Setback(times, until_s, cause)

    def forget_setbacks(self, origin: str) -> None:
        self._setbacks.pop(origin, None)

    def _why_left_to_slurm(self, entry: SlurmJob, shape: SlurmShape) -> str:
        if self._steers and entry.comment and entry.comment.stage is SteeringStage.LEFT:
            return entry.comment.cause or "its comment says so"
        if "+" in entry.id:
            return "it is part of a heterogeneous job"
        if entry.is_throttled:
            return "its array has a throttle"
        if shape.options.priority > 0 and entry.uid != 0:
            return "only root's jobs may have a priority above 0"
        setback = self._setbacks.get(entry.id)
        if setback and setback.times >= _MOST_TAKE_BACKS:
            return f"it did not start in {setback.times} tries: {setback.cause}"
        return ""


def has_own_begin(entry: SlurmJob) -> bool:
    """A job with Shunter's note has the begin time that a requeue gave it."""
    is_noted = entry.is_steered and entry.comment and entry.comment.stage
    if entry.is_parked or entry.has_opt_in_delay or is_noted:
        return False
    return entry.begin_s > time.time() + _CLOCK_SKEW_S


@lru_cache(maxsize=4096)
def _shape(
    request: SlurmRequest, own_comment: str, fleet: SlurmNodes, may_retype: bool
) -> SlurmShape:
    try:
        options = read_options(own_comment)
        configs = configs_of(request, options.kinds, fleet)
        as_typed = tuple(
            each
            for each in configs
            if not retyped(request, each.kind, fleet.is_mixed(each.kind, each.eligible.nodes))
        )
    except ValueError as error:
        return SlurmShape(cause=str(error))
    if configs and not (may_retype or as_typed):
        return SlurmShape(cause="this version of Slurm cannot be told the type of its GPUs")
    return SlurmShape(configs if may_retype else as_typed, options)


def _request_text(request: SlurmRequest, kinds: frozenset[str]) -> str:
    try:
        needs = needs_of(request)
    except ValueError:
        return "gpu"
    return "|".join(f"{each}:{needs.gpus}" for each in sorted(kinds) or [needs.kind or "gpu"])
