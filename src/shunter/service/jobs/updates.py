"""Changes the request of a job that has not ended. For the writer's thread."""

from dataclasses import replace
from math import inf

from pydantic import ValidationError

from shunter.formats.jobs.changes import WHILE_RUNNING, changed
from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.values import Fields
from shunter.formats.text.durations import brief
from shunter.model.reasons import OverCap, OverLimit
from shunter.service.access import Caller, team_for
from shunter.service.errors import Conflict, Unrunnable
from shunter.service.jobs.intake import Intake
from shunter.service.jobs.runs import MISFIT
from shunter.service.jobs.tasks import Submission, Task, TaskRun
from shunter.service.loop.scheduler import Scheduler

_NEED_RIGHTS = {"priority", "grace_s", "time_limit_s", "team"}


def update(scheduler: Scheduler, caller: Caller, submission: Submission, changes: Fields) -> None:
    """All of it is checked before anything changes."""
    register, old = scheduler.register, submission.description
    if any(own.keys() - {"devices"} for own in changes.get("kinds", {}).values()):
        raise Unrunnable("only the devices of a kind can be updated")
    limits = scheduler.setup.limits
    if changes.get("endless") and old.time_limit_s == limits.default_time:
        changes = {"time_limit_s": limits.max_time} | changes
    new = _described(changed(old.model_dump(exclude_defaults=True), changes))
    differing = {name for name in changes if getattr(new, name) != getattr(old, name)}
    tasks = list(submission.live.values())
    if all(task.run for task in tasks) and differing - WHILE_RUNNING:
        raise Conflict(
            f"job {submission.id} is running, so its request cannot change; its --time can"
        )
    draft = replace(
        submission, description=new, team=_team(scheduler, caller, submission, new, differing)
    )
    Intake(scheduler).bind(draft)
    if "dependencies" in differing:
        _check_dependencies(scheduler, draft)
    if "time_limit_s" in differing:
        if not caller.is_admin:
            limits.check_time(new.time_limit_s)
        for task in tasks:
            _check_limit(scheduler, caller, task, draft)
    register.log("update", job=submission.id, by=caller.name, cause=", ".join(sorted(differing)))
    register.update(submission, draft, scheduler.reads.finished_well)
    for task in tasks:
        if task.is_held and task.error == MISFIT:
            register.set_fate(task, None)


def _described(fields: Fields) -> JobDescription:
    try:
        return JobDescription.model_validate(fields)
    except ValidationError as error:
        raise Unrunnable(error.errors()[0]["msg"].removeprefix("Value error, ")) from None


def _team(
    scheduler: Scheduler, caller: Caller, was: Submission, new: JobDescription, differing: set[str]
) -> str:
    """What an admin has granted earlier needs no rights now."""
    asked = {name: getattr(new, name) for name in differing & _NEED_RIGHTS}
    request = JobDescription(command=["-"], workdir="/", **asked)
    team = team_for(caller._replace(name=was.user), request, scheduler.setup.settings.teams)
    return team if "team" in differing else was.team


def _check_dependencies(scheduler: Scheduler, draft: Submission) -> None:
    for each in draft.description.dependencies:
        # So no jobs can wait for each other in a circle.
        if int(each.job.partition("_")[0]) >= draft.number:
            raise Unrunnable(f"job {draft.id} can wait only for jobs that were submitted before it")
        broken = "afternotok" if scheduler.reads.finished_well(each.job) else "afterok"
        if each.condition == broken and not scheduler.register.live(each.job):
            raise Unrunnable(f"{each.condition}:{each.job} can never be met")


def _check_limit(scheduler: Scheduler, caller: Caller, task: Task, draft: Submission) -> None:
    run = task.run if task.run and task.run.start.sample is None else None
    served_s = task.served_s + (scheduler.register.now_s - run.start_s if run else 0.0)
    if (limit_s := draft.description.time_limit_s) and limit_s <= served_s:
        raise Conflict(f"job {task.id} has run for {brief(served_s)} already; `cancel` ends it")
    if run and run.stopping:
        raise Conflict(f"job {task.id} is being stopped; try again when it has left its GPUs")
    is_longer = (limit_s or inf) > (task.description.time_limit_s or inf)
    if run and is_longer and not caller.is_admin and (passed := _overtaken(scheduler, task, run)):
        raise Conflict(
            f"job {task.id} went ahead of job {passed.id}, which still waits,"
            " so only an admin can give it more time"
        )
    if run and (cause := scheduler.backend.why_limit_stays(run.start, draft.job, caller.is_admin)):
        raise Conflict(f"the time limit of job {task.id} cannot change: {cause}")


def _overtaken(scheduler: Scheduler, task: Task, run: TaskRun) -> Task | None:
    """A short limit may be why it went first, so a longer one would jump the queue."""
    for other in scheduler.register.tasks.values():
        theirs = other.submission
        if (
            other.offered
            and not other.run
            and theirs.number < task.submission.number
            and theirs.uid != task.submission.uid
            and any(config.kind == run.start.config.kind for config in theirs.job.configs)
            and not isinstance(scheduler.engine.reason(other.id), OverCap | OverLimit)
        ):
            return other
    return None
