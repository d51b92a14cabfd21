"""The one description of a job, and the limits on it."""

from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from weakref import WeakValueDictionary

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from shunter.formats.jobs import grid
from shunter.formats.jobs.recognition import (
    MAX_VARIANT_CHARACTERS,
    Recognition,
    invocation_of,
    recognise,
)
from shunter.formats.jobs.scripts import MAX_SCRIPT_BYTES
from shunter.formats.jobs.slurm_variables import tasks_in
from shunter.formats.jobs.steady_names import repository_of
from shunter.formats.jobs.values import DEFAULT_GRACE_S, Occasion, parse_signal
from shunter.formats.logs.pattern import parse_pattern
from shunter.formats.traffic import check_groups, parse_traffic
from shunter.model.errors import PartError
from shunter.model.gpu_names import closest_name
from shunter.model.job import Elastic
from shunter.model.limits import MAX_ARGUMENTS, MAX_NAME_CHARACTERS, MAX_SECONDS
from shunter.model.traffic import Collective, Traffic

MAX_VARIABLES = 2048
MAX_WORD_BYTES = 128 * 1024 - 1
"""Linux passes no longer argument or variable to a program."""
MAX_TEXT_BYTES = 512 * 1024
"""Commands and environments together."""
MAX_ARRAY_TASKS = 10_000
MAX_DEPENDENCIES = 1000
MAX_KINDS = 32
MAX_PARAMETERS = 32
MAX_RETRIES = 100
JOB_ID = r"^[1-9][0-9]{0,14}(_(0|[1-9][0-9]{0,8}))?$"
_MAX_DEVICES = 100_000
_EXTRA, _SCRIPTS = "*", "#!"
_RESUMING_GRACE_S = 120.0
"""A large model takes far longer to save than a process takes to exit."""
_EXTERNAL: "WeakValueDictionary[object, JobDescription]" = WeakValueDictionary()
"""Those of live jobs. Slurm reports every job at each read, and checking one again is slow."""


def _passable(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise ValueError("is not UTF-8") from None
    if size > MAX_WORD_BYTES:
        raise ValueError(f"is over {MAX_WORD_BYTES:,} bytes")
    return text


def _variables(env: dict[str, str]) -> dict[str, str]:
    """All at once, as a check for each would take longer than the rest of a submission."""
    if "" in env or "=" in "".join(env):
        raise ValueError("a variable's name is not empty and holds no =")
    with suppress(ValueError):
        _passable("".join([*env, *env.values()]))
        return env
    for name, value in env.items():
        try:
            _passable(name), _passable(value)
        except ValueError as error:
            raise ValueError(f"{name[:40]!a} {error}") from None
    return env


def _base64(text: str) -> str:
    if len(b64decode(text, validate=True)) > MAX_SCRIPT_BYTES:
        raise ValueError(f"is over {MAX_SCRIPT_BYTES:,} bytes")
    return text


def _as_name(text: str) -> str:
    return text.replace("\0", "").encode(errors="replace").decode()[:MAX_NAME_CHARACTERS]


def _bounded(found: Recognition) -> Recognition:
    for text, most in (
        (found.script, MAX_NAME_CHARACTERS),
        (found.model, MAX_NAME_CHARACTERS),
        (found.variant, MAX_VARIANT_CHARACTERS),
    ):
        if len(_passable(text)) > most:
            raise ValueError(f"holds a text of over {most:,} characters")
    if not all(
        0 <= each <= 10**15 for each in (found.parameters, found.epochs, found.steps, found.batches)
    ):
        raise ValueError("holds a count that is out of range")
    return found


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("must be an absolute path")
    return path


Word = Annotated[str, AfterValidator(_passable)]
Name = Annotated[str, Field(max_length=MAX_NAME_CHARACTERS), AfterValidator(_passable)]
AbsolutePath = Annotated[Word, Field(max_length=4096), AfterValidator(_absolute)]
Command = Annotated[list[Word], Field(min_length=1, max_length=MAX_ARGUMENTS)]
Environment = Annotated[dict[str, str], Field(max_length=MAX_VARIABLES), AfterValidator(_variables)]
Kind = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=MAX_NAME_CHARACTERS)]
JobId = Annotated[str, Field(pattern=JOB_ID)]
"""`71`, or `71_3` for a task of an array. An array's own id stands for all its tasks."""
Devices = Annotated[int, Field(ge=1, le=_MAX_DEVICES)]
Count = Annotated[int, Field(ge=1, le=10**15)]
Cpus = Annotated[float, Field(ge=0, le=10**6)]
Mebibytes = Annotated[int, Field(ge=0, le=2**40)]
Base64 = Annotated[str, AfterValidator(_base64)]
ParameterName = Annotated[str, Field(pattern=f"^{grid.NAME}$")]
Values = Annotated[
    list[Annotated[Word, Field(max_length=4096)]], Field(min_length=1, max_length=MAX_ARRAY_TASKS)
]
Condition = Literal["afterok", "afterany", "afternotok"]


Environments = dict[str, dict[str, str]]
"""A job's variables and scripts, which may be secret and so are stored apart."""


class Recipient(StrEnum):
    """Who gets the signal that stops a run."""

    TREE = "tree"
    COMMAND = "command"
    """Only the process that was started, which then tells its own workers."""


class _Part(BaseModel):
    """A piece of a description. It never changes, and refuses unknown fields."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Alternative(_Part):
    """What differs when the job runs on one kind."""

    devices: Devices | None = None
    command: Command | None = None
    sample: Command | None = None
    env: Environment = {}
    cpus: Cpus | None = None
    memory_mib: Mebibytes | None = None


class Dependency(_Part):
    """Another job's end, which this one waits for."""

    condition: Condition
    job: JobId


class JobDescription(_Part):
    """What a job runs, what it needs and how it stops, whichever way it was written."""

    command: Command
    workdir: AbsolutePath
    env: Environment = Field({}, description="The environment that the job inherits.")
    env_is_chosen: bool = Field(False, description="If so, another `env` makes it another job.")
    extra_env: Environment = Field(
        {}, description="Variables on top of that, which also win over Shunter's defaults."
    )
    env_names: list[Word] = Field(
        [],
        max_length=MAX_VARIABLES * (MAX_KINDS + 1),
        description="The service sets these: the variables on top, as `NAME` or `KIND:NAME`.",
    )
    scripts: dict[Word, Base64] = Field(
        {},
        max_length=2 * (MAX_KINDS + 1),
        description="Files as they were submitted, by the words that name them in commands.",
    )
    slurm_env: Environment | None = Field(
        None, description="For a Slurm script: the variables that its options give it."
    )
    umask: int | None = Field(None, ge=0, le=0o777)
    image: Annotated[str, Field(pattern=r"^[!-~]{1,512}$")] | None = Field(
        None, description="Under Kubernetes, where the command runs. It keeps its own variables."
    )
    name: Name = ""
    team: Name = ""
    kinds: dict[Kind, Alternative] = Field(
        {},
        max_length=MAX_KINDS,
        description="By a kind, `gpu` or `cpu`. Empty is any GPU, or a CPU slot if there is none.",
    )
    devices: Devices = 1
    max_devices: Devices | None = Field(None, description="Lets the job be resized up to this.")
    cpus: Cpus = 0
    memory_mib: Mebibytes = 0
    device_memory_mib: Count | None = None
    time_limit_s: float | None = Field(None, gt=0, le=MAX_SECONDS)
    endless: bool = Field(False, description="It runs until it is ended, as a server does.")
    terminal: bool = Field(False, description="It is the job of a `shunter shell`.")
    priority: int = Field(0, ge=-(10**15), le=10**15)
    preemptible: bool = False
    signal: Annotated[Name, AfterValidator(lambda name: parse_signal(name).name[3:])] = "TERM"
    recipient: Recipient = Field(Recipient.TREE, description="Who gets the signal.")
    grace_s: float | None = Field(
        None, ge=0, le=MAX_SECONDS, description="By default 10 s, or 120 s if it is preemptible."
    )
    warn_ahead_s: float | None = Field(
        None, ge=0, le=MAX_SECONDS, description="Send the signal this long before the time limit."
    )
    pack: bool = False
    sample: Command | None = None
    model: Name | None = None
    batch_size: Count | None = None
    max_batch_size: Count | None = None
    max_batch_per_device: Count | None = None
    steps: Count | None = None
    progress_pattern: Annotated[Name, AfterValidator(parse_pattern)] | None = Field(
        None, description="How its log gives its progress, such as `game {done}/{total}`."
    )
    recognition: Annotated[Recognition, AfterValidator(_bounded)] | None = Field(
        None,
        description="What its submitter's files say of it. By default, only its command tells.",
    )
    iteration_ms: float | None = Field(None, ge=0, le=10**15)
    comm_ms: Annotated[Word, Field(max_length=4096)] | None = Field(
        None, description="Its traffic in each iteration, written as in a trace."
    )
    collective: Collective | None = None
    output: AbsolutePath | None = Field(
        None, description="The log file. %j is the job's id, %A its array's, %a its index."
    )
    error_output: AbsolutePath | None = Field(None, description="If errors go apart from the log.")
    input: AbsolutePath | None = Field(None, description="The file on its standard input.")
    truncate: bool = Field(False, description="Whether its first run empties the output files.")
    array: list[Annotated[int, Field(ge=0, lt=10**9)]] = Field(
        [], max_length=MAX_ARRAY_TASKS, description="The tasks' indexes."
    )
    array_size: Count | None = Field(
        None, description="What its tasks are told, if they are only some of an earlier array's."
    )
    params: dict[ParameterName, Values] = Field(
        {},
        max_length=MAX_PARAMETERS,
        description="A task for each combination, or for those of `array`, replaces each `{NAME}`.",
    )
    throttle: Count | None = Field(None, description="The most tasks under way at once.")
    dependencies: list[Dependency] = Field([], max_length=MAX_DEPENDENCIES)
    singleton: bool = Field(False, description="It waits for its owner's jobs of the same name.")
    retries: int = Field(0, ge=0, le=MAX_RETRIES)
    hold: bool = False
    notify: list[Name] = Field([], max_length=16, description="Among the service's destinations.")
    notify_on: list[Occasion] = Field([Occasion.END, Occasion.IDLE], max_length=len(Occasion))
    nonce: Name = Field("", description="The service sets this to tell apart jobs with one id.")
    key: Name | None = Field(None, description="A repeat with the same key adds no job.")

    @staticmethod
    def of_external(name: str, devices: int, **declared: Any) -> "JobDescription":
        """For a job that arrived at a site. The site has accepted it, so nothing is refused."""
        if known := _EXTERNAL.get(key := (name, devices, *declared.items())):
            return known
        for field, text in {"name": name, "model": declared.get("model")}.items():
            declared[field] = text and _as_name(text)
        devices = min(max(devices, 1), _MAX_DEVICES)
        if declared.get("batch_size"):
            declared["batch_size"] = max(declared["batch_size"], devices)
        if limit_s := declared.get("time_limit_s"):
            declared["time_limit_s"] = min(limit_s, MAX_SECONDS)
        new = _EXTERNAL[key] = JobDescription(
            command=["-"], workdir="/", devices=devices, **declared
        )
        return new

    @property
    def shown_name(self) -> str:
        return self.name or Path(self.command[0]).name[:MAX_NAME_CHARACTERS]

    @property
    def indexes(self) -> Sequence[int]:
        """Those of its tasks. Empty unless it is an array."""
        return sorted(self.array) or range(grid.size_of(self.params) if self.params else 0)

    @property
    def unused_params(self) -> list[str]:
        """Ask while it has its environments."""
        used = set(grid.names_in(self._templates()))
        return [name for name in self.params if name not in used]

    @property
    def given_names(self) -> list[str]:
        """Likewise. They are those of the variables that its submitter has added."""
        by_kind = (f"{kind}:{name}" for kind, own in self.kinds.items() for name in own.env)
        return [*self.extra_env, *by_kind]

    @property
    def effective_grace_s(self) -> float:
        default_s = _RESUMING_GRACE_S if self.preemptible else DEFAULT_GRACE_S
        return default_s if self.grace_s is None else self.grace_s

    @property
    def slurm_tasks(self) -> int:
        return tasks_in(self.slurm_env or {})

    @property
    def taken_for(self) -> Recognition:
        if self.recognition:
            return self.recognition
        return recognise(
            invocation_of(self.command), self.name, repository_of(self.image or ""), self.extra_env
        )

    @property
    def request(self) -> str:
        """Such as `a100:2|cpu:1`."""
        most = f"-{self.max_devices}" if (self.max_devices or 0) > self.devices else ""
        counts = {kind: own.devices or self.devices for kind, own in self.kinds.items()}
        pairs = counts.items() or [("any", self.devices)]
        return "|".join(f"{kind}:{count}{most}" for kind, count in pairs)

    @property
    def elastic(self) -> Elastic | None:
        devices, size = self.max_devices or self.devices, self.max_batch_size or self.batch_size
        if (devices, size) == (self.devices, self.batch_size):
            return None
        return Elastic(self.devices, devices, self.batch_size, size, 1, self.max_batch_per_device)

    @property
    def has_estimates(self) -> bool:
        """Whether a model or a sample can tell its speed on each kind before it runs."""
        return bool(self.model or self.sample or any(own.sample for own in self.kinds.values()))

    @property
    def samples(self) -> int | None:
        """The whole job's. Without a batch size, a step is a sample."""
        return self.steps and self.steps * (self.batch_size or 1)

    @property
    def traffic(self) -> Traffic | None:
        if not self.comm_ms:
            return None
        return parse_traffic(self.iteration_ms or 0.0, self.comm_ms, self.collective)

    def on(self, kind: str, family: str) -> Self | None:
        """The job on a kind: by its own name, else `a100` for `a100-80gb`, else `gpu`."""
        if not self.kinds:
            return self
        named = {name.lower(): own for name, own in self.kinds.items()}
        if not (own := named.get(closest_name(named, kind) or family)):
            return None
        changes = {name: value for name, value in own if value is not None}
        changes["extra_env"] = self.extra_env | changes.pop("env")
        if own.command:
            # The job's sample says nothing about a kind that runs another command.
            changes["sample"] = own.sample
        return self.model_copy(update=changes)

    def of_task(self, index: int) -> Self:
        """With the values of that task of its grid, but for those in the names of files."""
        if not (values := grid.values_at(self.params, index)):
            return self

        def fill(part: "JobDescription | Alternative", variables: str) -> dict[str, object]:
            commands = {"command": part.command, "sample": part.sample}
            own = {name: grid.filled(it, values) for name, it in getattr(part, variables).items()}
            return {variables: own} | {
                field: words and [grid.filled(word, values) for word in words]
                for field, words in commands.items()
            }

        kinds = {kind: own.model_copy(update=fill(own, "env")) for kind, own in self.kinds.items()}
        changes = {"kinds": kinds, "recognition": self.taken_for.with_values(values)}
        return self.model_copy(update=fill(self, "extra_env") | changes)

    def environments(self) -> Environments:
        kinds = {kind.lower(): own.env for kind, own in self.kinds.items()}
        return {"": self.env, _EXTRA: self.extra_env, _SCRIPTS: self.scripts} | kinds

    def with_environments(self, variables: Environments) -> Self:
        kinds = {
            kind: own.model_copy(update={"env": variables.get(kind.lower(), {})})
            for kind, own in self.kinds.items()
        }
        places = {"env": "", "extra_env": _EXTRA, "scripts": _SCRIPTS}
        own = {field: variables.get(place, {}) for field, place in places.items()}
        return self.model_copy(update={**own, "kinds": kinds})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if fault := next(self._faults(), None):
            raise fault
        return self

    def _faults(self) -> Iterator[PartError]:
        counts = [each.devices or self.devices for each in self.kinds.values()] or [self.devices]
        if len(" ".join(self._words()).encode()) + self._most_filled() >= MAX_TEXT_BYTES:
            yield PartError(f"the command and environment are over {MAX_TEXT_BYTES // 1024} KiB")
        if len(set(self.array)) < len(self.array):
            yield PartError("the array repeats an index")
        if self.throttle and not (self.array or self.params):
            yield PartError("a throttle needs an array")
        if self.params:
            yield from self._grid_faults()
        if self.terminal and (self.array or self.params or self.preemptible or self.retries):
            yield PartError(
                "a shell runs once, so it is no array, and is neither preempted nor retried"
            )
        if (self.max_devices or self.devices) < self.devices:
            yield PartError("max_devices is below devices")
        if self.max_batch_size and not (self.batch_size and self.batch_size <= self.max_batch_size):
            yield PartError("max_batch_size needs a batch_size that is no larger")
        if self.elastic and set(counts) != {self.devices}:
            cause = "a range is the whole job's, and no kind of such a job has its own count"
            yield PartError(cause, "kinds")
        if self.batch_size and self.batch_size < max(counts):
            cause = f"the batch size is over all devices, so it must be at least {max(counts)}"
            yield PartError(cause, "batch_size")
        if self.max_batch_per_device and not (self.elastic and self.batch_size):
            cause = "a largest batch for a device needs a batch size, and a range for that or GPUs"
            yield PartError(cause, "max_batch_per_device")
        if self.pack and min(counts) > 1:
            yield PartError("only a job that can run on one device can share it", "pack")
        yield from self._traffic_faults(counts)

    def _grid_faults(self) -> Iterator[PartError]:
        if (size := grid.size_of(self.params)) > MAX_ARRAY_TASKS:
            yield PartError(
                f"the grid has {size:,} tasks, and an array at most {MAX_ARRAY_TASKS:,}"
            )
        if max(self.array, default=0) >= size:
            yield PartError(f"the grid's tasks are 0 to {size - 1}", "array")

    def _most_filled(self) -> int:
        """The bytes that its values may add."""
        longest = {name: max(len(it.encode()) for it in own) for name, own in self.params.items()}
        return sum(longest.get(it, 0) for it in grid.names_in(self._templates())) if longest else 0

    def _templates(self) -> list[str]:
        words = [*self.command, *(self.sample or ()), *self.extra_env.values()]
        for own in self.kinds.values():
            words += (*(own.command or ()), *(own.sample or ()), *own.env.values())
        return [*words, self.output or "", self.error_output or "", self.input or ""]

    def _traffic_faults(self, counts: list[int]) -> Iterator[PartError]:
        for field in ("iteration_ms", "collective"):
            if self.comm_ms is None and getattr(self, field) is not None:
                yield PartError(f"`{field}` means nothing without `comm_ms`", field)
        try:
            if traffic := self.traffic:
                for count in counts:
                    check_groups(traffic, count)
                if self.elastic:
                    raise ValueError("a job with a range declares no traffic: its size changes it")
        except ValueError as error:
            yield PartError(str(error), "comm_ms")

    def _words(self) -> list[str]:
        words = [*self.extra_env, *self.extra_env.values(), *(self.slurm_env or {}).values()]
        parts: list[JobDescription | Alternative] = [self, *self.kinds.values()]
        for part in parts:
            words += (*(part.command or ()), *(part.sample or ()), *part.env, *part.env.values())
        return words
