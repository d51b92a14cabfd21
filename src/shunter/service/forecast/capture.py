"""Copies the live state for a forecast, in two short turns on the writer's thread."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from shunter.engine.snapshot import SavedJob, Snapshot
from shunter.service.answers import JobPhase
from shunter.service.forecast.figures import Forecast, Withheld
from shunter.service.forecast.inputs import Deferrals, Deferred, ForecastInput, Throttle, capture
from shunter.service.jobs.register import Register
from shunter.service.jobs.tasks import NO_TASK, Fate, Submission, Task
from shunter.service.loop.recovery import past_use
from shunter.service.loop.scheduler import Scheduler
from shunter.service.loop.writer import Writer


class _Entry(NamedTuple):
    """A submission, as it stood."""

    submission: Submission
    tasks: list[Task]
    deferred: list[Task]
    after: list[str]
    withheld: Withheld | None


def inputs_of(
    scheduler: Scheduler, writer: Writer, advise: Sequence[str], trial: Submission | None = None
) -> ForecastInput:
    """A `trial` takes part as one job, with its spec's id."""
    snapshot, entries = writer.read(partial(_glance, scheduler, trial))
    deferred, throttles = [], dict[str, Throttle]()
    for submission, tasks, kept_back, after, withheld in entries:
        if submission.is_array and submission is not trial:
            throttle = Throttle(submission.id, submission.throttle, len(tasks))
            throttles |= dict.fromkeys((task.id for task in tasks), throttle)
        for task in kept_back:
            saved = SavedJob(task.job(), task.runs, task.served_s, task.done)
            deferred.append(Deferred(saved, after, Withheld.HELD if task.is_held else withheld))
    live = scheduler.engine.ledger, scheduler.estimator, scheduler.setup.policy
    return capture(*live, snapshot, Deferrals(deferred, throttles), advise, writer.read)


def still_true(forecast: Forecast, task: Task | None) -> Forecast:
    """A forecast may be older than its job's hold, or its start."""
    if task and task.fate and task.is_held:
        return Forecast(withheld=Withheld.HELD)
    if task and task.description.endless and not task.description.time_limit_s:
        forecast = replace(forecast, finish=None, withheld=None if task.run else forecast.withheld)
    if forecast.start and task and task.phase is JobPhase.RUNNING:
        return replace(forecast, start=None)
    return forecast


def _glance(scheduler: Scheduler, trial: Submission | None) -> tuple[Snapshot, list[_Entry]]:
    register, entries = scheduler.register, []
    for submission in register.submissions.values():
        # The engine has all that a plain job needs.
        if submission.is_array or not submission.live[submission.id].offered:
            entries.append(_entry(register, submission, list(submission.live.values())))
    if trial:
        task = Task(trial, NO_TASK, Fate.HELD if trial.description.hold else None)
        entries.append(_entry(register, trial, [task]))
    past = tuple(past_use(scheduler.reads, register.now_s))
    return scheduler.engine.snapshot()._replace(now_s=register.now_s, past_use=past), entries


def _entry(register: Register, submission: Submission, tasks: list[Task]) -> _Entry:
    tasks = [task for task in tasks if task.fate is not Fate.CANCELLED]
    awaited = [
        each
        for each in submission.description.dependencies
        if any(task.fate is not Fate.CANCELLED for task in register.live(each.job))
    ]
    namesake = register.gates.namesake_ahead(submission)
    needs_failure = any(each.condition == "afternotok" for each in awaited)
    return _Entry(
        submission,
        tasks,
        [task for task in tasks if not task.offered],
        [each.job for each in awaited] + ([namesake.id] if namesake else []),
        Withheld.AWAITS_FAILURE if needs_failure else None,
    )
