"""The jobs, devices and estimates, in the words that all views share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import exp

from shunter.backends.launch import batch_of
from shunter.backends.local.logs import LogFolder
from shunter.backends.network.switches import Switches
from shunter.estimate.estimator import Estimator
from shunter.formats.jobs.description import JobDescription
from shunter.model.cluster import Cluster
from shunter.model.commands import Start
from shunter.model.job import RunOption
from shunter.model.records import JobFailed
from shunter.model.references import Estimate, Origin
from shunter.report.reasons import duration
from shunter.service.answers import JobPhase
from shunter.service.jobs.register import Notice
from shunter.service.jobs.tasks import Task, TaskRun

_ORIGINS = {
    Origin.GUESS: ("G", "guess"),
    Origin.HISTORY: ("H", "history"),
    Origin.SIMILAR: ("L", "like models"),
    Origin.SAME_MODEL: ("M", "same model"),
    Origin.SAMPLED: ("S", "sampled"),
    Origin.OBSERVED: ("R", "reported"),
}


_SHARED_SPREAD = 0.1


class State(StrEnum):
    """Where a job stands, in the words of `shunter run`."""

    WAITING = "waiting"
    SAMPLING = "sampling"
    RUNNING = "running"
    STOPPING = "stopping"
    FINISHED = "finished"
    FAILED = "failed"
    UNRUNNABLE = "unrunnable"
    INTERRUPTED = "interrupted"


@dataclass(slots=True)
class JobStatus:
    """A job of the file, with what the service does not keep of it."""

    description: JobDescription
    task: Task | None = None
    refusal: str = ""
    runs: list[TaskRun] = field(default_factory=list)
    """Samples are left out."""
    estimates: dict[str, Estimate] = field(default_factory=dict)
    """The whole job's time, on each kind for which that is worth showing."""
    expected: dict[int, Estimate | None] = field(default_factory=dict)
    """By run id, the estimate when it began."""
    is_killed: bool = False

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def state(self) -> State:
        task = self.task
        if self.is_killed or (task and task.phase is JobPhase.CANCELLED):
            return State.INTERRUPTED
        if not task:
            return State.UNRUNNABLE if self.refusal else State.WAITING
        is_sampling = task.run and task.run.start.sample and not task.run.stopping
        return State.SAMPLING if is_sampling else State(task.phase)

    @property
    def error(self) -> str:
        return self.task.error if self.task and self.state is State.FAILED else self.refusal

    @property
    def present_run(self) -> TaskRun | None:
        return self.runs[-1] if self.runs and not self.runs[-1].outcome else None

    @property
    def ran_s(self) -> float:
        """Over the runs that have ended."""
        return sum(run.ran_s for run in self.runs)

    def refresh_estimates(self, estimator: Estimator) -> None:
        """A job that has ended keeps its last figures, as the estimator has forgotten it."""
        if not (task := self.task) or task.fate:
            return
        job = task.job()
        is_described = job.model or job.elastic
        if not (is_described or job.sample_kinds or task.done is not None):
            return
        options = {config.kind: RunOption(config, job.batch_size) for config in job.configs}
        for latest in self.runs[-1:]:
            options[latest.start.config.kind] = RunOption(
                latest.start.config, latest.start.batch_size
            )
        for kind, option in options.items():
            found = estimator.total(job, option)
            # One sample cannot tell start-up from work.
            is_sampled = found.origin is Origin.SAMPLED and estimator.next_sample(job, kind) is None
            if is_described or is_sampled or found.origin is Origin.OBSERVED:
                self.estimates[kind] = found
        if (run := self.present_run) and run.shared_report:
            # The estimator speaks of the job alone, and whoever watches wants the pace that it has.
            pace = Estimate(1 / run.shared_report.done_per_s, _SHARED_SPREAD, Origin.OBSERVED)
            self.estimates[run.start.config.kind] = pace


@dataclass(frozen=True, slots=True)
class RunView:
    """All that the views show. While the service lives, only its thread may use this."""

    jobs: dict[str, JobStatus]
    cluster: Cluster
    logs: LogFolder
    switches: Switches
    began_s: float

    def note(self, notices: Iterable[Notice], estimator: Estimator) -> None:
        for task, cause, run in notices:
            if isinstance(cause, JobFailed):
                self.jobs[cause.job_id].refusal = cause.error
            elif task:
                status = self.jobs[task.id]
                status.task, is_new = task, isinstance(cause, Start) and cause.sample is None
                status.runs += [run] if run and is_new else []
                if run:
                    status.refresh_estimates(estimator)
                if run and is_new:
                    status.expected[run.start.run_id] = status.estimates.get(run.start.config.kind)

    def close(self, now_s: float) -> None:
        """The service has gone, and has killed what was left."""
        for status in self.jobs.values():
            status.is_killed = not (status.refusal or (status.task and status.task.end_s))
            if run := status.present_run:
                run.ran_s = now_s - run.start_s

    def devices(self, run: Start) -> str:
        """The kind, and each device's number among those of its kind on its node."""
        kind, nodes = run.config.kind, self.cluster.nodes
        numbers = {
            nodes[node].name: ",".join(str(nodes[node].devices[:at].count(kind)) for at in indexes)
            for node, indexes in run.placement
        }
        if len(nodes) == 1:
            return f"{kind}:{numbers[nodes[0].name]}"
        return f"{kind} ({' '.join(map(':'.join, numbers.items()))})"

    def batch_size(self, run: Start) -> int | None:
        batch = batch_of(self.jobs[run.job_id].description, run)
        return batch.size if batch else None

    def setting(self, run: Start, partners: Sequence[str] = ()) -> str:
        """The run's devices, its batch size, and whom it shares with."""
        parts = [self.devices(run)]
        if batch_size := self.batch_size(run):
            parts.append(f"batch {batch_size}")
        if partners:
            parts.append(f"with {', '.join(dict.fromkeys(partners))}")
        return " ".join(parts)

    def estimated_kinds(self, statuses: Iterable[JobStatus]) -> list[str]:
        kinds = {kind for status in statuses for kind in status.estimates}
        return [kind for kind in self.cluster.devices if kind in kinds]

    def tally(self) -> str:
        counts = Counter(status.state for status in self.jobs.values())
        return ", ".join(f"{counts[state]} {state}" for state in State if counts[state])


def estimate_cell(estimate: Estimate | None) -> str:
    return f"{_with_spread(estimate)} {_ORIGINS[estimate.origin][0]}" if estimate else ""


def estimate_words(estimate: Estimate) -> str:
    return f"{_with_spread(estimate)} ({_ORIGINS[estimate.origin][1]})"


def legend(statuses: Iterable[JobStatus]) -> str:
    """Explains the letters in these jobs' cells."""
    origins = {each.origin for status in statuses for each in status.estimates.values()}
    return ", ".join(": ".join(_ORIGINS[origin]) for origin in sorted(origins))


def _with_spread(estimate: Estimate) -> str:
    """A wide spread is a factor, as a time cannot be 200% less."""
    factor = exp(estimate.spread)
    spread = f"±{factor - 1:.0%}" if factor < 1.5 else f"\u00d7\u00f7{factor:.1f}"
    return f"{duration(estimate.value)} {spread}"
