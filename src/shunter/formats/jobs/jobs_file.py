"""The file of jobs that `shunter run` takes."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    create_model,
    model_validator,
)

from shunter.formats.config.network_access import NetworkAccess
from shunter.formats.config.network_section import Network
from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.options import OPTIONS, TIME, Fields, JobOption
from shunter.formats.jobs.submission import from_files
from shunter.formats.jobs.values import ANY_GPU, FRACTION, parse_kind, parse_name, parse_variable
from shunter.formats.text import values
from shunter.formats.text.durations import parse_duration_with_unit
from shunter.formats.text.yaml_file import Command, Section, Text, parsed_by, read_yaml, source_of
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError, PartError, quoted
from shunter.model.settings import Settings

_MOST_CORES = 4096


@dataclass(frozen=True, slots=True)
class SlotKind:
    """A kind of device that is made of CPU cores."""

    name: str
    cores: int = 1
    count: int = 1
    env: Mapping[str, str] = field(default_factory=dict)


class ListedJob(NamedTuple):
    """A job of the file, and whose share it counts against."""

    user: str
    description: JobDescription


class JobsFile(NamedTuple):
    """All that the file says."""

    jobs: list[ListedJob]
    slots: list[SlotKind]
    sample_fractions: tuple[float, float]
    restart_cost: float
    network: NetworkAccess


def read_jobs_file(path: Path, cluster: Cluster | None = None) -> JobsFile:
    """`cluster` is the declared one, whose nodes the file may name."""

    class FileForCluster(_File):
        @model_validator(mode="after")
        def _check_network(self) -> Self:
            self.network.check_against(cluster)
            return self

    file = read_yaml(path, FileForCluster)
    # Other jobs start again only after samples, whose times already hold what a start costs.
    resumes = any(job.description.preemptible for job in file.jobs)
    return JobsFile(
        file.jobs,
        [SlotKind(slot.name, slot.cores, slot.count, slot.env) for slot in file.slots],
        (file.sample_fractions[0], file.sample_fractions[1]),
        Settings().restart_cost * resumes if file.restart_cost is None else file.restart_cost,
        file.network,
    )


def _key(option: JobOption) -> tuple[object, None]:
    def read(text: str) -> Fields:
        if option.metavar == TIME and re.fullmatch(r"[\d.]+|\d+:\d+", text.strip()):
            # To sbatch these count minutes, and to most programs they do not.
            parse_duration_with_unit(text)
        return option.read(text)

    return Annotated[Any, parsed_by(read)], None


def _devices(text: str) -> Fields:
    if not (span := values.parse_span(text)).least:
        raise ValueError("must be at least 1")
    return {"devices": span.least} | ({"max_devices": span.most} if span.is_range else {})


def _gpus(text: str) -> Fields:
    if ":" not in text:
        values.parse_span(text)  # Or `gpus: yes` would name a kind.
    return OPTIONS["gpus"].read(text)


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


_Kind = Annotated[str, parsed_by(parse_kind)]
_Cores = Annotated[int, parsed_by(values.parse_positive_count), Field(le=_MOST_CORES)]
_Env = dict[Annotated[str, parsed_by(parse_variable)], Text]


class _KindKeys(Section):
    """The keys that a job gives, and that each of its kinds may change."""

    command: Command | None = None
    sample: Command | None = None
    env: _Env = Field(default={})
    devices: Annotated[Any, parsed_by(_devices)] = None
    cpus: Annotated[Any, parsed_by(OPTIONS["cpus"].read)] = None
    memory: Annotated[Any, parsed_by(OPTIONS["memory"].read)] = None

    @model_validator(mode="after")
    def _check_command(self) -> Self:
        if any(FRACTION in word for word in self.command or ()):
            raise PartError(f"{FRACTION} belongs in `sample`", "command")
        return self

    def fields(self) -> Fields:
        found: Fields = {"command": self.command, "sample": self.sample, "env": self.env}
        for key, value in self:
            if value and key not in ("command", "sample", "env", "kinds", "name", "user"):
                found |= value
        return found


class _JobKeys(_KindKeys):
    """Those of a job's keys that are not plain options."""

    name: Annotated[str, parsed_by(parse_name)]
    user: Annotated[str, parsed_by(values.plain_name)] = ""
    gpus: Annotated[Any, parsed_by(_gpus)] = None
    kinds: Annotated[dict[_Kind, _KindKeys], BeforeValidator(_by_kind)] = Field(default={})


def _describe(job: _JobKeys, info: ValidationInfo) -> ListedJob:
    fields, gpus = job.fields(), job.gpus
    if gpus and job.devices:
        raise PartError("give `gpus` or `devices`, not both", "gpus")
    if job.kinds:
        if gpus and list(gpus["kinds"]) != [ANY_GPU]:
            raise PartError("give only a count above 0 where `kinds` says what to use", "gpus")
        fields["kinds"] = {kind: own.fields() for kind, own in job.kinds.items()}
    for kind, own in fields["kinds"].items() if job.kinds else ():
        if "max_devices" in own:
            raise PartError("a range is the whole job's", "kinds", kind, "devices")
        if not (job.command or own["command"]):
            raise PartError("neither this kind nor its job has a `command`", "kinds", kind)
        fields["command"] = fields["command"] or own["command"]
    if not fields["command"]:
        raise ValueError("the key 'command' is missing")
    # Unlike Path's, this expanduser leaves an unknown user's name for the job to report.
    workdir = os.path.expanduser(fields.get("workdir", "."))  # noqa: PTH111
    fields["workdir"] = str(source_of(info).absolute().parent / workdir)
    fields["extra_env"] = fields.pop("env")
    try:
        fields |= from_files(fields)
    except InputError as error:
        raise PartError(str(error), "command") from None
    try:
        return ListedJob(job.user, JobDescription(name=job.name, **fields))
    except ValidationError as failure:
        raise _blaming_a_key(failure, "gpus" if gpus else "devices") from None


def _blaming_a_key(failure: ValidationError, size_key: str) -> PartError:
    error = failure.errors()[0]
    if isinstance(cause := error.get("ctx", {}).get("error"), PartError):
        return cause
    keys: dict[str | int, str] = {each.field: each.name for each in OPTIONS.values()}
    keys |= {"extra_env": "env", "max_devices": size_key, "max_batch_size": "batch_size"}
    first, *rest = error["loc"]
    location = [size_key if first == "devices" else keys.get(first, first), *rest]
    return PartError(str(cause or error["msg"].replace("Input should", "should")), *location)


_OPTION_KEYS: dict[str, Any] = {
    name: _key(option)
    for name, option in OPTIONS.items()
    if option.is_key and name not in _JobKeys.model_fields
}
if TYPE_CHECKING:
    _Listed = ListedJob
else:
    _Job = create_model("_Job", __base__=_JobKeys, **_OPTION_KEYS)
    _Listed = Annotated[_Job, AfterValidator(_describe)]


class _Slot(Section):
    """An entry under `slots`."""

    name: _Kind
    cores: _Cores = 1
    count: _Cores = 1
    env: _Env = Field(default={})


class _File(Section):
    """The file's top level."""

    jobs: list[_Listed]
    slots: list[_Slot] = Field(default=[])
    sample_fractions: list[Annotated[float, parsed_by(values.parse_number)]] = Field(
        default=list(Settings().sample_fractions)
    )
    restart_cost: Annotated[float, parsed_by(parse_duration_with_unit)] | None = None
    network: Network = NetworkAccess()

    @model_validator(mode="after")
    def _check_file(self) -> Self:
        if not self.jobs:
            raise PartError("the list is empty", "jobs")
        fractions = self.sample_fractions
        if len(fractions) != 2 or not 0 < fractions[0] < fractions[1] < 1:
            cause = "give two rising fractions between 0 and 1, such as [0.01, 0.02]"
            raise PartError(cause, "sample_fractions")
        _refuse_repeats([job.description.name for job in self.jobs], "jobs", set())
        _refuse_repeats([slot.name for slot in self.slots], "slots", {ANY_GPU})
        return self


def _refuse_repeats(names: list[str], key: str, taken: set[str]) -> None:
    for index, name in enumerate(names):
        if name in taken:
            raise PartError(f"{quoted(name)} is already taken", key, index, "name")
        taken.add(name)
