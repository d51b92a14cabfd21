"""One job of a jobs file: its keys, their rules, and the request that they make."""

import os
import re
from math import ceil
from pathlib import Path
from signal import SIGTERM
from typing import Annotated, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    model_validator,
)

from shunter.backends.launch import DEFAULT_GRACE_S, FRACTION, Launch, Recipient, parse_signal
from shunter.backends.local.environment import RESERVED
from shunter.backends.request import ANY_CPU, ANY_GPU, BEST_AVAILABLE, JobRequest, Option
from shunter.backends.training import Training
from shunter.formats import values
from shunter.formats.jobs_fields import Command, Section, Text, scalar, with_python
from shunter.formats.spans import Span, parse_span
from shunter.formats.traffic import check_groups, parse_collective, parse_traffic
from shunter.formats.yaml_file import PartError
from shunter.model.job import Elastic, Job
from shunter.model.limits import MAX_NAME_CHARACTERS
from shunter.model.traffic import Collective, Traffic

_NONE, _ONE = Span(0, 0), Span(1, 1)


def _name(text: str) -> str:
    if not 0 < len(text.strip()) <= MAX_NAME_CHARACTERS:
        raise ValueError(f"a name has 1 to {MAX_NAME_CHARACTERS} characters")
    return values.plain_name(text)


def _kind(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", _name(text)):
        advice = "list several as [a100, cpu]" if "," in text else "use letters, digits and . _ -"
        raise ValueError(f"{values.quoted(text)} cannot name a kind; {advice}")
    return text.strip().lower()


def _variable(name: str) -> str:
    if not name or "=" in name:
        raise ValueError("write a variable as `NAME: value`")
    if name in RESERVED:
        raise ValueError("Shunter sets this variable itself")
    return name


def _recipient(text: str) -> Recipient:
    if text.strip().lower() not in list(Recipient):
        raise ValueError(f"the recipient is {' or '.join(Recipient)}")
    return Recipient(text.strip().lower())


def _by_kind(given: object) -> object:
    """A name or a list of names is short for a mapping that changes nothing for any kind."""
    if isinstance(given, str):
        given = [given]
    if isinstance(given, list):
        if not all(isinstance(name, str) for name in given):
            raise ValueError("give a list of names, or `KIND: {...}` pairs without dashes")
        given = dict.fromkeys(given)
    if not isinstance(given, dict) or not given:
        raise ValueError("name at least one kind")
    return {name: {} if changes is None else changes for name, changes in given.items()}


Kind = Annotated[str, scalar(_kind)]
_Owner = Annotated[str, scalar(values.plain_name)]
Count = Annotated[int, scalar(values.parse_positive_count)]
Number = Annotated[float, scalar(values.parse_number)]
Duration = Annotated[float, scalar(values.parse_duration)]
_Memory = Annotated[int, scalar(values.parse_memory_mib)]
_Truth = Annotated[bool, scalar(values.parse_truth)]
_Span = Annotated[Span, PlainValidator(parse_span)]
Env = dict[Annotated[str, scalar(_variable)], Text]


class _Configuration(Section):
    """The keys that a job gives, and that each of its kinds may change."""

    command: Command | None = None
    sample: Command | None = None
    env: Env = Field(default={})
    devices: _Span | None = None
    cpus: Number | None = None
    memory: _Memory | None = None

    @model_validator(mode="after")
    def _check_configuration(self) -> Self:
        if self.devices and not self.devices.least:
            raise PartError("must be at least 1", "devices")
        if any(FRACTION in word for word in self.command or ()):
            raise PartError(f"{FRACTION} belongs in `sample`", "command")
        return self


class JobSection(_Configuration):
    name: Annotated[str, scalar(_name)]
    gpus: _Span | None = None
    kinds: Annotated[dict[Kind, _Configuration], BeforeValidator(_by_kind)] = Field(default={})
    user: _Owner = ""
    team: _Owner = ""
    priority: Annotated[int, scalar(values.parse_integer)] = 0
    time_limit: Duration | None = None
    preemptible: _Truth = False
    grace: Duration = DEFAULT_GRACE_S
    signal: Annotated[int, scalar(parse_signal)] = SIGTERM
    recipient: Annotated[Recipient, scalar(_recipient)] = Recipient.TREE
    workdir: Text = "."
    model: Annotated[str, scalar(_name)] | None = None
    steps: Count | None = None
    batch_size: _Span | None = None
    max_batch_per_device: Count | None = None
    pack: _Truth = False
    device_memory: _Memory | None = None
    iteration_ms: Number | None = None
    comm_ms: Text | None = None
    collective: Annotated[Collective, scalar(parse_collective)] | None = None

    @property
    def size(self) -> Span:
        return self.devices or max(self.gpus or _ONE, _ONE)

    @property
    def elastic(self) -> Elastic | None:
        if not (self.size.is_range or (self.batch_size and self.batch_size.is_range)):
            return None
        least, most = self.batch_size or (None, None)
        return Elastic(*self.size, least, most, max_device_batch=self.max_batch_per_device)

    @property
    def traffic(self) -> Traffic | None:
        return parse_traffic(self.iteration_ms or 0.0, self.comm_ms or "", self.collective)

    @model_validator(mode="after")
    def _check_traffic(self) -> Self:
        for key in ("iteration_ms", "collective"):
            if self.comm_ms is None and getattr(self, key) is not None:
                raise PartError("means nothing without `comm_ms`", key)
        try:
            if traffic := self.traffic:
                for own in self.kinds.values() or [self]:
                    check_groups(traffic, (own.devices or self.size).least)
        except ValueError as error:
            raise PartError(str(error), "comm_ms") from None
        if traffic and self.elastic:
            raise PartError("leave this out of a job with a range: its size changes it", "comm_ms")
        return self

    @model_validator(mode="after")
    def _check_job(self) -> Self:
        if self.gpus is not None and self.devices is not None:
            raise PartError("give `gpus` or `devices`, not both", "gpus")
        if self.gpus == _NONE and self.kinds:
            raise PartError("leave out `gpus: 0` where `kinds` says what to use", "gpus")
        if self.time_limit == 0:
            raise PartError("must be above zero; leave it out for no limit", "time_limit")
        if not self.command and not self.kinds:
            raise ValueError("the key 'command' is missing")
        for kind, changes in self.kinds.items():
            if not self.command and not changes.command:
                raise PartError("neither this kind nor its job has a `command`", "kinds", kind)
        return self

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        for kind, changes in self.kinds.items():
            if changes.devices and (self.elastic or changes.devices.is_range):
                cause = "a range is the whole job's, and no kind of such a job has its own count"
                raise PartError(cause, "kinds", kind, "devices")
        counts = [(own.devices or self.size).least for own in self.kinds.values()]
        counts = counts or [self.size.least]
        if self.batch_size and self.batch_size.least < max(counts):
            cause = f"is over all devices, so it must be at least {max(counts)}"
            raise PartError(cause, "batch_size")
        if self.max_batch_per_device and not (self.elastic and self.batch_size):
            cause = "needs `batch_size`, and a range for that or for the devices"
            raise PartError(cause, "max_batch_per_device")
        if self.pack and min(counts) > 1:
            raise PartError("only a job that can run on one device can share it", "pack")
        if self.device_memory == 0:
            raise PartError("must be above zero; leave it out if it is unknown", "device_memory")
        return self

    def request(self, folder: Path) -> JobRequest:
        implied = {None: BEST_AVAILABLE, _NONE: ANY_CPU}.get(self.gpus, ANY_GPU)
        kinds = self.kinds or {implied: _Configuration()}
        training = Training(
            self.batch_size.least if self.batch_size else None, self.steps, self.elastic
        )
        batch_size, steps = training.in_core_terms(self.size.least)
        job = Job(
            self.name,
            submit_s=0.0,
            configs=(),
            user=self.user,
            team=self.team,
            priority=self.priority,
            time_limit_s=self.time_limit,
            preemptible=self.preemptible,
            model=self.model,
            batch_size=batch_size,
            steps=steps,
            elastic=training.elastic,
            device_memory_mib=self.device_memory,
            traffic=self.traffic,
        )
        options = {kind: self._option(own, folder, training) for kind, own in kinds.items()}
        return JobRequest(job, options, self.pack)

    def _option(self, own: _Configuration, folder: Path, training: Training) -> Option:
        launch = Launch(
            command=with_python(own.command or self.command),
            # Unlike Path's, this expanduser leaves an unknown user's name for the job to report.
            workdir=folder / os.path.expanduser(self.workdir),  # noqa: PTH111
            # The job's sample says nothing about a kind that runs another command.
            sample_command=with_python(own.sample or (None if own.command else self.sample)),
            env=self.env | own.env,
            time_limit_s=self.time_limit,
            grace_s=self.grace,
            stop_signal=self.signal,
            recipient=self.recipient,
            training=training,
            preemptible=self.preemptible,
        )
        cpus = self.cpus if own.cpus is None else own.cpus
        memory_mib = self.memory if own.memory is None else own.memory
        devices = (own.devices or self.size).least
        return Option(launch, devices, ceil((cpus or 0) * 1000), memory_mib or 0)
