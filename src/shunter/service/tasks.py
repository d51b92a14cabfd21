"""The service's own entries: a submission, each of its jobs, and a job's present run."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from shunter.backends.request import BoundJob
from shunter.model.commands import Start
from shunter.model.job import Job
from shunter.service.board import Stay
from shunter.service.submission import Submission
from shunter.service.views import JobPhase

NO_TASK = -1
"""The index of a job that is not part of an array."""


class Fate(StrEnum):
    HELD = "held"
    HELD_BY_ADMIN = "held by an admin"
    CANCELLED = "cancelled"
    FINISHED = "finished"
    FAILED = "failed"


@dataclass(eq=False)
class Spec:
    """What a submission's jobs share."""

    number: int
    uid: int
    user: str
    team: str
    submit_s: float
    size: int
    body: Submission
    """Without environments, which stay in the store, and with at most one index of its array."""
    origin: str | None = None
    """What a site calls it, if it arrived there and was not submitted here."""
    bound: BoundJob = field(init=False)
    """Only while some of its jobs have not ended."""
    live: dict[str, "Task"] = field(default_factory=dict)
    all_finished: bool = True
    """Of those that have ended."""

    @property
    def id(self) -> str:
        return str(self.number)

    @cached_property
    def name(self) -> str:
        return self.body.name or Path(self.body.command[0]).name[:200]

    @cached_property
    def script(self) -> str:
        """Tells like jobs from others, which the name of an interpreter or launcher does not."""
        words = self.body.command
        files = [word for word in words if word.endswith((".py", ".sh"))]
        modules = [word for flag, word in pairwise(words) if flag == "-m"]
        return self.body.name or [*files, *modules, self.name][0][:200]

    @cached_property
    def request(self) -> str:
        body = self.body
        most = f"-{body.max_devices}" if (body.max_devices or 0) > body.devices else ""
        counts = {kind: own.devices or body.devices for kind, own in body.kinds.items()}
        pairs = counts.items() or [("any", body.devices)]
        return "|".join(f"{kind}:{count}{most}" for kind, count in pairs)


@dataclass(slots=True)
class LiveRun:
    stay: Stay
    stopping: bool = False
    saved_s: float = 0.0
    """When it last reported a checkpoint."""

    @property
    def start(self) -> Start:
        return self.stay.run


@dataclass(slots=True, eq=False)
class Task:
    """One job. Its fields from `index` to `devices` are stored."""

    spec: Spec
    index: int
    fate: Fate | None = None
    """A hold or a cancellation is noted here at once, though the run may be slow to leave."""
    eligible_s: float | None = None
    """When no hold, dependency or throttle kept it back any more."""
    start_s: float | None = None
    end_s: float | None = None
    ran_s: float = 0.0
    served_s: float = 0.0
    """The part of `ran_s` that counts against its time limit."""
    done: float | None = None
    runs: int = 0
    preemptions: int = 0
    retries_used: int = 0
    exit_code: int | None = None
    error: str = ""
    kind: str | None = None
    devices: str = ""
    run: LiveRun | None = None
    offered: bool = False
    """Whether the engine has it."""
    id: str = field(init=False)

    def __post_init__(self) -> None:
        self.id = self.spec.id if self.index == NO_TASK else f"{self.spec.id}_{self.index}"

    @property
    def is_held(self) -> bool:
        return self.fate in (Fate.HELD, Fate.HELD_BY_ADMIN)

    @property
    def phase(self) -> JobPhase:
        if self.run:
            return JobPhase.STOPPING if self.run.stopping else JobPhase.RUNNING
        if not self.fate:
            return JobPhase.WAITING
        return JobPhase.HELD if self.is_held else JobPhase(self.fate)

    def job(self) -> Job:
        """As the engine sees it. Time spent held back earns no seniority."""
        submit_s = self.eligible_s or self.spec.submit_s
        return replace(self.spec.bound.job, id=self.id, submit_s=submit_s)
