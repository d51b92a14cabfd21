"""Turns a submission into what the engine schedules and what a back end launches."""

import os
import pwd
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from math import ceil
from pathlib import Path

from shunter.backends.launch import ArrayTask, Launch, User, parse_signal
from shunter.backends.request import BEST_AVAILABLE, JobRequest, Option
from shunter.backends.training import Training
from shunter.model.job import Elastic, Job
from shunter.service.submission import Alternative, Submission
from shunter.service.tasks import NO_TASK, Spec, Task

Environments = dict[str, dict[str, str]]
"""What each kind adds, and under the empty name the submitter's own."""

_NO_GROUP = 65534
_ANY_KIND = {BEST_AVAILABLE: Alternative()}


def without_secrets(submission: Submission) -> Submission:
    kinds = {kind: own.model_copy(update={"env": {}}) for kind, own in submission.kinds.items()}
    public = {"env": {}, "kinds": kinds, "array": submission.array[:1], "key": None}
    return submission.model_copy(update=public)


def environments_of(submission: Submission) -> Environments:
    return {"": submission.env} | {kind.lower(): own.env for kind, own in submission.kinds.items()}


def request_of(spec: Spec) -> JobRequest:
    body, elastic = spec.body, None
    if body.is_elastic:
        elastic = Elastic(
            body.devices,
            body.max_devices or body.devices,
            body.batch_size,
            body.max_batch_size or body.batch_size,
            max_device_batch=body.max_batch_per_device,
        )
    training = Training(body.batch_size, body.steps, elastic)
    batch_size, steps = training.in_core_terms(body.devices)
    job = Job(
        spec.id,
        spec.submit_s,
        configs=(),
        user=spec.user,
        team=spec.team,
        priority=body.priority,
        time_limit_s=body.time_limit_s,
        preemptible=body.preemptible,
        model=body.model or None,
        batch_size=batch_size,
        steps=steps,
        elastic=elastic,
        device_memory_mib=body.device_memory_mib,
        name=spec.script,
    )
    kinds = body.kinds or _ANY_KIND
    options = {kind.lower(): _option(body, own, training) for kind, own in kinds.items()}
    return JobRequest(job, options, body.pack)


def _option(body: Submission, own: Alternative, training: Training) -> Option:
    launch = Launch(
        command=tuple(own.command or body.command),
        workdir=Path(body.workdir),
        # The job's sample says nothing about a kind that runs another command.
        sample_command=tuple(own.sample or (None if own.command else body.sample) or ()),
        time_limit_s=body.time_limit_s,
        grace_s=body.grace_s,
        training=training,
        preemptible=body.preemptible,
        stop_signal=parse_signal(body.signal),
        recipient=body.recipient,
        image=body.image,
        device_memory_mib=body.device_memory_mib,
    )
    cpus = body.cpus if own.cpus is None else own.cpus
    memory_mib = body.memory_mib if own.memory_mib is None else own.memory_mib
    return Option(launch, own.devices or body.devices, ceil(cpus * 1000), memory_mib)


def user_of(spec: Spec) -> User | None:
    if spec.uid == os.geteuid():
        return None
    try:
        return User(spec.uid, pwd.getpwuid(spec.uid).pw_gid)
    except KeyError:
        # The group with the same number could be somebody else's.
        return User(spec.uid, _NO_GROUP)


def log_of(task: Task) -> Path | None:
    if (pattern := task.spec.body.output) is None:
        return None
    parts = {"j": task.id, "A": task.spec.id, "a": str(max(task.index, 0)), "%": "%"}
    return Path(re.sub("%([jAa%])", lambda match: parts[match[1]], pattern))


class TaskLaunches(Mapping[tuple[str, str], Launch]):
    """Made on demand, so that waiting jobs' environments take no memory."""

    def __init__(
        self,
        tasks: Mapping[str, Task],
        environments: Callable[[Spec], Environments],
        family: Callable[[str], str],
    ) -> None:
        self._tasks, self._environments, self._family = tasks, environments, family

    def __getitem__(self, key: tuple[str, str]) -> Launch:
        task, kind = self._tasks[key[0]], key[1]
        spec = task.spec
        variables = self._environments(spec)
        return replace(
            spec.bound.launches[kind],
            base_env=variables[""],
            env=variables.get(kind.lower(), variables.get(self._family(kind), {})),
            user=user_of(spec),
            log=log_of(task),
            array=None if task.index == NO_TASK else ArrayTask(spec.id, task.index, spec.size),
            restarts=max(task.runs - 1, 0),
            used_s=task.served_s,
        )

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return (
            (task.id, kind) for task in self._tasks.values() for kind in task.spec.bound.launches
        )

    def __len__(self) -> int:
        return sum(1 for _ in self)
