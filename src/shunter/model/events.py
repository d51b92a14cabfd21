"""What the world tells the engine. Events about a run may arrive late or twice."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from shunter.model.commands import Start
from shunter.model.job import Job
from shunter.model.traffic import Traffic


class Outcome(Enum):
    """How a run ended."""

    COMPLETED = "completed"
    """It ran to its end; for a sample, to the end of the sample."""
    FAILED = "failed"
    """The job's own command failed."""
    STOPPED = "stopped"
    """It obeyed a Stop."""
    NOT_STARTED = "not started"
    """The back end refused it, and a later try may work."""
    LOST = "lost"
    """One of its nodes failed."""


@dataclass(frozen=True, slots=True)
class JobSubmitted:
    """A new job has arrived."""

    job: Job


@dataclass(frozen=True, slots=True)
class JobResubmitted:
    """A job that was withdrawn, or that failed, comes back with what it has had so far."""

    job: Job
    runs: int = 0
    served_s: float = 0.0
    done: float | None = None
    waiting_since_s: float | None = None
    """If it began to wait before now."""


class FoundRun(NamedTuple):
    """A run that is under way, whatever the engine had thought."""

    job: JobResubmitted
    start: Start
    """Without a placement if nobody knows where it is."""
    start_s: float
    is_stopping: bool = False
    """Then its job is left out, until it is submitted again."""


@dataclass(frozen=True, slots=True)
class RunsFound:
    """Runs turned out to be under way.

    They replace all that was known of their jobs, and end what others hold on their nodes.
    """

    runs: tuple[FoundRun, ...]


@dataclass(frozen=True, slots=True)
class JobWithdrawn:
    """A job was cancelled or held. Its run is stopped, preemptible or not."""

    job_id: str


@dataclass(frozen=True, slots=True)
class RunEnded:
    """The run's processes are gone, so its devices are free."""

    run_id: int
    outcome: Outcome
    done: float | None = None
    """The fraction of the job that is now saved, if the job reports its progress."""
    measured_s: float | None = None
    """How long a completed sample took."""
    error: str = ""
    ran_s: float | None = None
    """For how long, if this news may be late."""


@dataclass(frozen=True, slots=True)
class RunProgressed:
    """A running job's own report. Its rates leave out start-up, and are those since the last."""

    run_id: int
    done: float
    """The fraction of the whole job."""
    done_per_s: float
    samples_per_s: float | None = None
    noise_scale: float | None = None
    """The gradient noise scale, which says how much a larger batch would waste."""


@dataclass(frozen=True, slots=True)
class LogRead:
    """How far a running job's log says that it is. That is no word on what it has saved."""

    run_id: int
    done: float | None
    """None takes back what was read earlier."""
    done_per_s: float = 0.0


@dataclass(frozen=True, slots=True)
class RunStartedOver:
    """A preemptible job's run has begun from zero, and not where the last one stopped."""

    run_id: int


@dataclass(frozen=True, slots=True)
class TimeLimitChanged:
    """A running job's owner has given it another limit, or none."""

    run_id: int
    time_limit_s: float | None


@dataclass(frozen=True, slots=True)
class RunCheckpointed:
    """A job has saved its work. One that never says so saves when told to stop."""

    run_id: int


@dataclass(frozen=True, slots=True)
class TrafficObserved:
    """A running job's Up phases, as they are in its least delayed iterations."""

    run_id: int
    traffic: Traffic
    links: frozenset[Hashable] | None = None
    """Names of the links between switches that it crosses, if the world can trace them."""


@dataclass(frozen=True, slots=True)
class NodeFailed:
    """A node has gone down, and its runs with it."""

    node: int


@dataclass(frozen=True, slots=True)
class NodeRecovered:
    """A failed node is back."""

    node: int


@dataclass(frozen=True, slots=True)
class NodeDrained:
    """A node is closed: nothing more starts there, and what runs there goes on."""

    node: int


@dataclass(frozen=True, slots=True)
class NodeUndrained:
    """A drained node takes jobs again."""

    node: int


@dataclass(frozen=True, slots=True)
class HeldOutside:
    """All that others hold on a node now, in place of what was last said."""

    node: int
    devices: frozenset[int] = frozenset()
    cpu_milli: int = 0
    memory_mib: int = 0


NodeEvent = NodeFailed | NodeRecovered | NodeDrained | NodeUndrained | HeldOutside

Event = (
    JobSubmitted
    | JobResubmitted
    | RunsFound
    | JobWithdrawn
    | RunProgressed
    | LogRead
    | RunStartedOver
    | TimeLimitChanged
    | RunCheckpointed
    | TrafficObserved
    | RunEnded
    | NodeEvent
)
