"""A submission, each of its jobs, and a job's run, with what a back end is told of them."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from shunter.backends.binding import recognised
from shunter.backends.launch import ArrayTask, Launch, user_of
from shunter.backends.local.slurm_setting import short_host_name
from shunter.formats.jobs import grid
from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.file_patterns import expand, literal
from shunter.formats.jobs.recognition import Recognition
from shunter.formats.logs.beginning import Reached
from shunter.formats.logs.reader import Reading
from shunter.model.commands import Start
from shunter.model.events import JobResubmitted, Outcome, RunProgressed
from shunter.model.job import Job
from shunter.model.logs import CounterId
from shunter.model.references import Estimate
from shunter.service.answers import JobPhase

NO_TASK = -1
"""The index of a job that is not part of an array."""
RESTORED = "the store was restored from a backup, and this job may have run since that was made"
STARTED_OVER = "started_over"
STARTS_OVER = (
    "it began again from zero after it was stopped, so now only a priority or a guarantee"
    " preempts it; `client.resume` makes most trainings resume"
)
NO_ENVIRONMENT = "its environment was lost when the store was restored; submit it again"


class Fate(StrEnum):
    """What keeps a job from running, for now or for good."""

    HELD = "held"
    HELD_BY_ADMIN = "held by an admin"
    CANCELLED = "cancelled"
    FINISHED = "finished"
    FAILED = "failed"


@dataclass(eq=False)
class Submission:
    """A description that was accepted: one job, or all those of an array."""

    number: int
    uid: int
    user: str
    team: str
    submit_s: float
    size: int
    description: JobDescription
    """Without environments, which stay in the store, and with at most one index of its array."""
    origin: str | None = None
    """What a site calls it, if it arrived there and was not submitted here."""
    goes_by_name: bool = False
    job: Job = field(init=False)
    """As bound to the cluster. Only while some of its jobs have not ended."""
    live: dict[str, "Task"] = field(default_factory=dict)
    all_finished: bool = True
    """Of those that have ended."""
    stored_bytes: int = 0
    has_environment: bool = True
    has_started: bool = False

    @property
    def id(self) -> str:
        return self.name if self.goes_by_name else str(self.number)

    @property
    def is_array(self) -> bool:
        return bool(self.description.array)

    @property
    def array_size(self) -> int:
        return self.description.array_size or self.size

    @property
    def throttle(self) -> int:
        return 1 if self.description.singleton else self.description.throttle or self.size

    @cached_property
    def name(self) -> str:
        return self.description.shown_name

    @cached_property
    def request(self) -> str:
        return self.description.request

    def become(self, draft: "Submission") -> None:
        self.description, self.team, self.job = draft.description, draft.team, draft.job
        self.name, self.request = draft.name, draft.request


@dataclass(slots=True)
class TaskRun:
    """One run of a job, as the service follows it."""

    start: Start
    start_s: float
    stopping: bool = False
    is_recovered: bool = False
    """Whether an earlier service began it."""
    saved_s: float = 0.0
    """When it last reported a checkpoint."""
    ran_s: float = 0.0
    outcome: Outcome | None = None
    """None, and the time zero, until it ends."""
    expected: Estimate | None = None
    """The whole job's time, as estimated when its first run began."""
    resumes_at: float | None = None
    """How far its job had come, until the run has shown where it began."""
    partners: list[str] = field(default_factory=list)
    """The jobs that have shared its device."""
    reports_alone: list[RunProgressed] = field(default_factory=list)
    shared_report: RunProgressed | None = None
    """Its latest, if that was made beside a partner."""
    is_outdated: bool = False
    """Whether its job has been updated, so that the engine's request is no longer the right one."""
    warned_s: float | None = None
    """When its owner was told that its GPUs are idle, by the monotonic clock."""


@dataclass(slots=True, eq=False)
class Task:
    """One job. Its fields from `index` to `devices` are stored."""

    submission: Submission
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
    run: TaskRun | None = None
    starts_over: bool = False
    """Whether it has turned out not to resume. Its steps in the store say so."""
    reading: Reading | None = None
    """The last of its log, if `done` came from there."""
    partial: CounterId | None = None
    """A counter in its log that has turned out to be only a part of the job."""
    reached: Reached = field(default=Reached())
    """How far its log has gone, for its next run's log to be compared with."""
    has_saved: bool = False
    """Whether it has reported a checkpoint, and so is taken to resume."""
    left_s: float = 0.0
    """When its last run ended."""
    obstacle: str = ""
    """Why its site could not start it, at the last report. No release lifts that."""
    offered: bool = False
    """Whether the engine has it."""
    id: str = field(init=False)

    def __post_init__(self) -> None:
        self.id = (
            self.submission.id if self.index == NO_TASK else f"{self.submission.id}_{self.index}"
        )

    @property
    def description(self) -> JobDescription:
        return self.submission.description

    @property
    def params(self) -> dict[str, str]:
        return grid.values_at(self.description.params, max(self.index, 0))

    @property
    def taken_for(self) -> Recognition:
        found = self.description.taken_for
        return found.with_values(self.params) if self.description.params else found

    @property
    def resumes(self) -> bool:
        return self.description.preemptible and not self.starts_over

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
        return replace(
            self.submission.job,
            id=self.id,
            submit_s=self.eligible_s or self.submission.submit_s,
            starts_over=self.starts_over,
            **(recognised(self.taken_for) if self.description.params else {}),
        )

    def resubmitted(self, job: Job | None = None) -> JobResubmitted:
        job = job or self.job()
        waiting_since_s = max(job.submit_s, self.left_s)
        return JobResubmitted(job, self.runs, self.served_s, self.done, waiting_since_s)


def launch_of(task: Task, description: JobDescription) -> Launch:
    submission = task.submission
    array = (
        None
        if task.index == NO_TASK
        else ArrayTask(submission.id, task.index, submission.array_size)
    )
    restarts = max(task.runs - bool(task.run), 0)
    return Launch(
        description,
        user_of(submission.uid),
        log_of(task),
        array,
        restarts,
        task.served_s,
        _file_of(task, description.error_output),
        _file_of(task, description.input),
        may_begin=submission.has_environment and task.error != RESTORED,
    )


def log_of(task: Task) -> Path | None:
    return _file_of(task, task.description.output)


def _file_of(task: Task, pattern: str | None) -> Path | None:
    if pattern is None:
        return None
    submission, index = task.submission, max(task.index, 0)
    values = {"j": task.id, "J": task.id, "A": submission.id, "a": str(index), "b": str(index % 10)}
    names = {"N": short_host_name(), "u": submission.user, "x": submission.name.replace("/", "_")}
    pattern = grid.filled(pattern, {name: literal(it) for name, it in task.params.items()})
    return Path(expand(pattern, values | names))
