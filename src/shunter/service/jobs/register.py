"""The jobs that have not ended, and every change of their state. It does no I/O."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shunter.formats.jobs.values import Occasion
from shunter.formats.text.durations import brief
from shunter.model.commands import Command
from shunter.model.events import Event, JobWithdrawn, TimeLimitChanged
from shunter.model.records import JobFailed, PlanRejected
from shunter.model.references import References
from shunter.service.answers import Counters
from shunter.service.jobs.gates import Gates
from shunter.service.jobs.tasks import Fate, Submission, Task, TaskRun
from shunter.service.notifier import Notification
from shunter.service.store.writes import JobStep, UnsavedChanges

NOT_RUN_CODE = 1
"""The exit code of a job that did not finish, and has no failing code of its own."""


class Notice(NamedTuple):
    """Something that has happened to a job. One that was refused has no task, nor has a plan."""

    task: Task | None
    cause: Command | Event | JobFailed | PlanRejected
    run: TaskRun | None = None


@dataclass
class Outbox:
    """What may leave the service only once the changes behind it are stored."""

    commands: list[Command] = field(default_factory=list)
    exits: list[int] = field(default_factory=list)
    cancelled: list[str] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)
    """Ids of jobs and of whole arrays."""
    log: list[dict[str, object]] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    measured: list[References] = field(default_factory=list)
    updated: list[Task] = field(default_factory=list)
    notifications: list[Notification] = field(default_factory=list)


class Register:
    """The service's own books, of which the engine sees only the jobs that may run."""

    def __init__(self) -> None:
        self.now_s = 0.0
        self.submissions: dict[str, Submission] = {}
        self.tasks: dict[str, Task] = {}
        self.drained: dict[str, str] = {}
        """Each drained node's note, by its name."""
        self.closed: dict[str, str] = {}
        """Why a site starts nothing on a node, by its name."""
        self.unlisted: list[Task] = []
        """Not yet made known to the site."""
        self.has_begun: Callable[[str], bool] = lambda job_id: False
        """Whether a site has started a job while the service was away."""
        self.gates = Gates()
        self.counters = Counters()
        self.changes = UnsavedChanges()
        self.outbox = Outbox()
        self.events: list[Event] = []
        """Not yet told to the engine."""
        self.jobs_by_uid = Counter[int]()
        self.bytes_by_uid = Counter[int]()

    def live(self, job_id: str) -> list[Task]:
        if submission := self.submissions.get(job_id):
            return list(submission.live.values())
        return [self.tasks[job_id]] if job_id in self.tasks else []

    def next_number(self, last_stored: int) -> int:
        """For a new submission. Those that arrived at a site may not be stored yet."""
        return max([last_stored, *(each.number for each in self.changes.submissions)]) + 1

    def log(self, event: str, **facts: object) -> None:
        self.outbox.log.append({"time": round(self.now_s, 3), "event": event, **facts})
        job_id = str(facts.get("job"))
        task = self.tasks.get(job_id)
        # A job's submission is told by its own row.
        if event != "submitted" and (
            whole := task.submission if task else self.submissions.get(job_id)
        ):
            details = (facts.get(key) or None for key in ("devices", "outcome", "cause"))
            index = task.index if task else None
            self.changes.steps.append(JobStep(whole.number, index, self.now_s, event, *details))

    def enter(self, tasks: Iterable[Task], finished_well: Callable[[str], bool | None]) -> None:
        """Take in stored jobs. `finished_well` tells of dependencies that have ended already."""
        awaited: dict[str, None] = {}
        for task in tasks:
            submission = task.submission
            if submission.id not in self.submissions:
                self.submissions[submission.id] = submission
                self.bytes_by_uid[submission.uid] += submission.stored_bytes
                self.gates.open(submission)
                awaited |= dict.fromkeys(self.gates.unmet(submission))
            self.tasks[task.id] = submission.live[task.id] = task
            self.jobs_by_uid[submission.uid] += 1
            if task.run or not task.fate:
                self.gates.join(task)
        self._settle_ended(awaited, finished_well)

    def update(
        self, submission: Submission, draft: Submission, finished_well: Callable[[str], bool | None]
    ) -> None:
        """Its waiting jobs go to the engine anew, and keep the time that they have waited."""
        with self.gates.changing(submission):
            submission.become(draft)
        self.changes.updated[submission] = None
        self.outbox.updated += submission.live.values()
        for task in submission.live.values():
            self.touch(task)
            if task.run:
                task.run.is_outdated = True
                if task.run.start.sample is None:
                    limit_s = submission.description.time_limit_s
                    self.events.append(TimeLimitChanged(task.run.start.run_id, limit_s))
            elif not task.fate:
                self.take_back(task)
                self.set_aside(task)
        self._settle_ended(self.gates.unmet(submission), finished_well)

    def notify(
        self,
        submission: Submission,
        job_id: str,
        occasions: set[Occasion],
        verb: str,
        news: str,
        also: str | None = None,
    ) -> None:
        """Others may read it, so it holds nothing that the queue does not show to all."""
        body, user = submission.description, submission.user
        chosen = body.notify if occasions.intersection(body.notify_on) else []
        name = "".join(letter if letter.isprintable() else " " for letter in submission.name)
        text = f"Job {job_id} ({name}) of {user} {verb}: {news}."
        for destination in dict.fromkeys(filter(None, [*chosen, also])):
            self.outbox.notifications.append(
                Notification(destination, user, f"Job {job_id} {verb}", text)
            )

    def take_events(self) -> list[Event]:
        for task in self.gates.let_through():
            if task.eligible_s is None:
                task.eligible_s = self.now_s
                self.touch(task)
            task.offered = True
            self.events.append(task.resubmitted())
        events, self.events = self.events, []
        return events

    def shift_instants(self, step_s: float) -> None:
        """As the store's were, when the clock was set."""
        self.now_s += step_s
        for submission in self.submissions.values():
            submission.submit_s += step_s
            submission.job = replace(submission.job, submit_s=submission.job.submit_s + step_s)
        for task in self.tasks.values():
            task.eligible_s = task.eligible_s and task.eligible_s + step_s
            task.start_s = task.start_s and task.start_s + step_s
            task.left_s = task.left_s and task.left_s + step_s
            if run := task.run:
                run.start_s, run.saved_s = (
                    run.start_s + step_s,
                    run.saved_s and run.saved_s + step_s,
                )

    def touch(self, task: Task) -> None:
        self.changes.tasks[task] = None

    def take_back(self, task: Task) -> None:
        """From the engine, which stops its run."""
        if task.offered or (task.run and not task.run.stopping):
            task.offered = False
            self.events.append(JobWithdrawn(task.id))

    def set_fate(self, task: Task, fate: Fate | None, cause: str = "") -> None:
        """Hold, release or cancel. With a run under way, the rest follows when that has left."""
        task.fate, task.error = fate, cause
        self.take_back(task)
        self.touch(task)
        if not task.run:
            self.set_aside(task)

    def cancel(self, task: Task, cause: str) -> None:
        self.set_fate(task, Fate.CANCELLED, cause)
        self.outbox.cancelled.append(task.id)

    def set_aside(self, task: Task) -> None:
        """Put a job that has no run, and that the engine lacks, where its fate says."""
        self.gates.leave(task)
        if task.is_held:
            task.eligible_s = None
        elif task.fate:
            self._spread(deque(self._end(task)))
        else:
            self.gates.join(task)

    def _settle_ended(
        self, awaited: Iterable[str], finished_well: Callable[[str], bool | None]
    ) -> None:
        over = [it for it in awaited if not (it in self.submissions or it in self.tasks)]
        self._spread(deque((job_id, bool(finished_well(job_id))) for job_id in over))

    def _notify_of_end(self, last: Task) -> None:
        whole = last.submission
        occasions = {Occasion.END} | (set() if whole.all_finished else {Occasion.FAIL})
        if whole.is_array:
            verb = "has finished" if whole.all_finished else "has ended"
            how = "all of its tasks" if whole.all_finished else "not all of its tasks"
            news = f"{how} succeeded"
        else:
            verb = "was cancelled" if last.fate is Fate.CANCELLED else f"has {last.fate}"
            news = f"it ran for {brief(last.ran_s)}, and its exit code is {last.exit_code}"
        self.notify(whole, whole.id, occasions, verb, news)

    def _spread(self, news: deque[tuple[str, bool]]) -> None:
        """Tell dependants of ends, down a chain of any length."""
        while news:
            for submission, cause in self.gates.settle(*news.popleft()):
                for task in list(submission.live.values()):
                    if task.run or self.has_begun(task.id):
                        continue
                    task.fate, task.error = Fate.CANCELLED, cause
                    news += self._end(task)

    def _end(self, task: Task) -> list[tuple[str, bool]]:
        assert task.fate
        submission, finished, ended = (
            task.submission,
            task.fate is Fate.FINISHED,
            self.counters.ended,
        )
        task.end_s = task.end_s or self.now_s
        task.exit_code = 0 if finished else task.exit_code or NOT_RUN_CODE
        self.touch(task)
        self.log(task.fate, job=task.id, exit_code=task.exit_code, cause=task.error)
        ended[task.fate.value] = ended.get(task.fate, 0) + 1
        del self.tasks[task.id], submission.live[task.id]
        self.jobs_by_uid[submission.uid] -= 1
        submission.all_finished &= finished
        news = {task.id: finished}
        if not submission.live:
            del self.submissions[submission.id]
            self.bytes_by_uid[submission.uid] -= submission.stored_bytes
            self.gates.close(submission)
            news[submission.id] = submission.all_finished
            if submission.description.notify:
                self._notify_of_end(task)
        self.outbox.ended += news
        return list(news.items())
