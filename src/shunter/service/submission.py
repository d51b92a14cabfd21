"""What a user hands to the service, and the limits on it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from shunter.backends.launch import DEFAULT_GRACE_S, Recipient, parse_signal

MAX_ARGUMENTS = 4096
MAX_VARIABLES = 2048
MAX_WORD_BYTES = 128 * 1024 - 1
"""Linux passes no longer argument or variable to a program."""
MAX_TEXT_BYTES = 512 * 1024
"""Commands and environments together."""
MAX_NAME_CHARACTERS = 200
MAX_ARRAY_TASKS = 10_000
MAX_DEPENDENCIES = 1000
MAX_KINDS = 32
MAX_RETRIES = 100
JOB_ID = r"^[1-9][0-9]{0,14}(_(0|[1-9][0-9]{0,8}))?$"
_YEAR_S = 366 * 86400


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
Devices = Annotated[int, Field(ge=1, le=100_000)]
Count = Annotated[int, Field(ge=1, le=10**15)]
Cpus = Annotated[float, Field(ge=0, le=10**6)]
Mebibytes = Annotated[int, Field(ge=0, le=2**40)]
Condition = Literal["afterok", "afterany", "afternotok"]


class _Part(BaseModel):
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
    condition: Condition
    job: JobId


class Submission(_Part):
    command: Command
    workdir: AbsolutePath
    env: Environment = Field({}, description="The job's whole environment.")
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
    time_limit_s: float | None = Field(None, gt=0, le=_YEAR_S)
    priority: int = Field(0, ge=-(10**6), le=10**6)
    preemptible: bool = False
    signal: Annotated[Name, AfterValidator(lambda name: parse_signal(name).name[3:])] = "TERM"
    recipient: Recipient = Field(Recipient.TREE, description="Who gets the signal.")
    grace_s: float = Field(DEFAULT_GRACE_S, ge=0, le=3600)
    pack: bool = False
    sample: Command | None = None
    model: Name | None = None
    batch_size: Count | None = None
    max_batch_size: Count | None = None
    max_batch_per_device: Count | None = None
    steps: Count | None = None
    output: AbsolutePath | None = Field(
        None, description="The log file. %j is the job's id, %A its array's, %a its index."
    )
    array: list[Annotated[int, Field(ge=0, lt=10**9)]] = Field(
        [], max_length=MAX_ARRAY_TASKS, description="The tasks' indexes."
    )
    throttle: Count | None = Field(None, description="The most tasks under way at once.")
    dependencies: list[Dependency] = Field([], max_length=MAX_DEPENDENCIES)
    retries: int = Field(0, ge=0, le=MAX_RETRIES)
    hold: bool = False
    key: Name | None = Field(None, description="A repeat with the same key adds no job.")

    @property
    def is_elastic(self) -> bool:
        more_devices = (self.max_devices or 0) > self.devices
        return more_devices or (self.max_batch_size or 0) > (self.batch_size or 0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if fault := next(self._faults(), None):
            raise ValueError(fault)
        return self

    def _faults(self) -> Iterator[str]:
        parts = self.kinds.values()
        counts = [each.devices or self.devices for each in parts] or [self.devices]
        if len(" ".join(self._words()).encode()) >= MAX_TEXT_BYTES:
            yield f"the command and environment are over {MAX_TEXT_BYTES // 1024} KiB"
        if len(set(self.array)) < len(self.array):
            yield "the array repeats an index"
        if self.throttle and not self.array:
            yield "a throttle needs an array"
        if (self.max_devices or self.devices) < self.devices:
            yield "max_devices is below devices"
        if self.max_batch_size and not (self.batch_size and self.batch_size <= self.max_batch_size):
            yield "max_batch_size needs a batch_size that is no larger"
        if self.is_elastic and set(counts) != {self.devices}:
            yield "a range is the whole job's, and no kind of such a job has its own count"
        if self.batch_size and self.batch_size < max(counts):
            yield f"the batch size is over all devices, so it must be at least {max(counts)}"
        if self.max_batch_per_device and not (self.is_elastic and self.batch_size):
            yield "max_batch_per_device needs a batch size, and a range for that or for the devices"
        if self.pack and min(counts) > 1:
            yield "only a job that can run on one device can share it"

    def _words(self) -> list[str]:
        words: list[str] = []
        parts: list[Submission | Alternative] = [self, *self.kinds.values()]
        for part in parts:
            words += (*(part.command or ()), *(part.sample or ()), *part.env, *part.env.values())
        return words
