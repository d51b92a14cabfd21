"""What the service tells its callers. Instants are seconds since the epoch."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from shunter.model.reasons import Reason
from shunter.service.forecast.figures import Forecast


class JobPhase(StrEnum):
    """Where a job stands."""

    WAITING = "waiting"
    HELD = "held"
    RUNNING = "running"
    STOPPING = "stopping"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def has_ended(self) -> bool:
        return self in (JobPhase.FINISHED, JobPhase.FAILED, JobPhase.CANCELLED)


@dataclass(slots=True)
class TakenFor:
    """What a job was recognised as, and what is known of such jobs."""

    script: str
    variant: str
    """Its settings that bear on its length."""
    model: str | None
    """As declared, or else the model in the references that stands in for it."""
    parameters: int | None
    runs: dict[str, int]
    """By kind, the recent runs of such jobs that were timed."""
    times_s: dict[str, float]
    """By kind, how long the whole job should take, if any was."""


@dataclass
class JobView:
    """A job as a caller may see it."""

    id: str
    name: str
    user: str
    team: str
    state: JobPhase
    request: str
    """Such as `a100:2|cpu:1`."""
    priority: int
    preemptible: bool
    time_limit_s: float | None
    submit_s: float
    start_s: float | None = None
    end_s: float | None = None
    ran_s: float = 0.0
    kind: str | None = None
    """Of its present or last run."""
    devices: tuple[str, ...] = ()
    """`node:index`, likewise."""
    done: float | None = None
    runs: int = 0
    preemptions: int = 0
    retries_used: int = 0
    exit_code: int | None = None
    """Once it has ended, and never 0 unless it finished."""
    error: str = ""
    reason: Reason | None = None
    """Why it waits, as recorded. `report.reasons.describe` words it."""
    idle_s: float | None = None
    """For how long its GPUs have done nothing."""
    warning: str = ""
    """What its owner should know, though it runs on."""
    command: tuple[str, ...] | None = None
    """This and the next three are only in `status`, and only for its owner or an admin."""
    workdir: str | None = None
    log: str | None = None
    taken_for: TakenFor | None = None
    reason_type: str | None = None
    """This and the next two are added by the API."""
    reason_words: str = ""
    forecast: Forecast | None = None
    site_id: str | None = None
    """What Slurm calls it."""
    site_words: str = ""
    """Slurm's own reason, and in shadow mode what Shunter would do."""
    network: str = ""
    """In `status`, for a gang that spans leaves: whether it is isolated now, and why not."""
    params: dict[str, str] = field(default_factory=dict)
    """Its values in its grid, for its owner or an admin."""
    endless: bool = False
    is_external: bool = False
    """Whether it arrived at Slurm or Kubernetes, and was not submitted to the service."""


@dataclass(slots=True)
class Original:
    """A job as it was submitted, for its owner to run again."""

    fields: dict[str, Any]
    """Those of its description, without its environment."""
    states: dict[int, JobPhase]
    """Of each task that was asked for, by its index. A single job has the index -1."""


@dataclass(slots=True)
class Receipt:
    """The answer to a submission."""

    id: str
    tasks: int
    repeated: bool = False
    """Whether its key had been seen, so that nothing was added."""


@dataclass(slots=True)
class LogChunk:
    """A piece of a job's output."""

    data: bytes
    offset: int
    """Where the next read begins."""
    has_ended: bool
    """Whether the job has ended and this is the end of its log."""


@dataclass(slots=True)
class DeviceView:
    """One device, and who holds it."""

    index: int
    kind: str
    jobs: list[str] = field(default_factory=list)
    held_outside: bool = False
    idle_s: float | None = None
    """For how long a job has held it without using it."""
    fault: str = ""
    """Why it is out of use, if so."""
    users: list[str] = field(default_factory=list)
    """The owner of each of those jobs."""


@dataclass(slots=True)
class NodeView:
    """One node, and what is in use on it."""

    name: str
    state: str
    """`up`, `draining`, `drained` or `down`."""
    note: str
    devices: list[DeviceView]
    cpus: float | None
    """None, like the memory, where it is not limited."""
    cpus_used: float
    memory_mib: float | None
    memory_used_mib: float


@dataclass(slots=True)
class UsageView:
    """What one user has had of one kind."""

    user: str
    team: str
    kind: str
    device_s: float
    holding: float
    """Devices now."""
    measured_s: float = 0.0
    """The part of `device_s` in which their utilisation was read."""
    used_s: float = 0.0
    """That time, weighed by their utilisation."""


@dataclass(slots=True)
class Counters:
    """Since the service started."""

    submitted: int = 0
    started: int = 0
    preemptions: int = 0
    retries: int = 0
    plans_rejected: int = 0
    store_failures: int = 0
    ended: dict[str, int] = field(default_factory=dict)
    """By state."""
    first_starts: int = 0
    wait_s: float = 0.0
    """Summed over the first starts."""
    lost_device_s: dict[str, float] = field(default_factory=dict)
    """By kind: the time of work that has to be done again."""
    estimates: int = 0
    estimate_error: float = 0.0
    """Summed over the estimates, each over the larger of itself and the true time."""
    passes: int = 0
    pass_s: float = 0.0
    """Summed over the passes."""


@dataclass(slots=True)
class Metrics:
    """All that `/metrics` reports."""

    counters: Counters
    jobs: dict[str, int]
    """Those that have not ended, by state."""
    waiting: dict[str, int]
    """By the name of the reason's type."""
    nodes: list[NodeView]
    usage: list[UsageView]


@dataclass(slots=True)
class Health:
    """Whether the service lives, and takes work."""

    alive: bool
    ready: bool
    """Whether it takes new work."""
    problem: str = ""
