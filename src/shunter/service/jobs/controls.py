"""What users and admins ask of jobs and nodes that exist. For the writer's thread."""

from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

from shunter.backends.base import Allocation
from shunter.formats.jobs.values import Fields
from shunter.model.errors import InputError
from shunter.model.events import NodeDrained, NodeUndrained
from shunter.service.access import Caller
from shunter.service.errors import Conflict, NotFound, no_such_job
from shunter.service.jobs.tasks import Fate, Task
from shunter.service.jobs.updates import update
from shunter.service.loop.scheduler import Scheduler

_IN_SLURM = {
    "cancel": "scancel ",
    "update": "scontrol update JobId=",
    "join": "srun --overlap --jobid=",
}


class Changes(NamedTuple):
    """The ids of the jobs that a request has changed, and of those that it has left running."""

    changed: list[str]
    spared: list[str]
    are_all_stops: bool

    @staticmethod
    def of(tasks: Sequence[Task], spared: Sequence[Task] = ()) -> "Changes":
        are_all_stops = all(task.run for task in tasks)
        return Changes([task.id for task in tasks], [task.id for task in spared], are_all_stops)


class Controls:
    """Checks a caller's right to a change, and makes it."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._register = scheduler.register

    def cancel(self, caller: Caller, job_id: str) -> Changes:
        """Cancelling what has ended is no error, as its end may only just have come."""
        changes = Changes.of(tasks := self._owned(caller, job_id, "cancel"))
        self._register.log("cancel", job=job_id, by=caller.name)
        for task in tasks:
            if task.fate is not Fate.CANCELLED:
                self._register.cancel(task, f"cancelled by {caller.name}")
        return changes

    def hold(self, caller: Caller, job_id: str, discard_work: bool = False) -> Changes:
        tasks = self._unended(caller, job_id, "hold")
        site = self._scheduler.setup.site
        if site and (cause := site.why_unstoppable(tasks[0].id)):
            raise Conflict(f"job {job_id} would not come back: {cause}; `shunter cancel` ends it")
        spared = [] if discard_work else [task for task in tasks if _would_lose_work(task)]
        if len(spared) == len(tasks):
            raise Conflict(
                f"job {job_id} is running and cannot resume; with --discard-work it is stopped,"
                " and starts from the beginning once it is released"
            )
        changes = Changes.of(held := [*filterfalse(set(spared).__contains__, tasks)], spared)
        self._register.log("hold", job=job_id, by=caller.name)
        for task in held:
            fate = Fate.HELD if caller.uid == task.submission.uid else Fate.HELD_BY_ADMIN
            if task.fate is not Fate.HELD_BY_ADMIN and (task.fate is not fate or task.error):
                self._register.set_fate(task, fate)
        return changes

    def release(self, caller: Caller, job_id: str) -> Changes:
        tasks = self._unended(caller, job_id, "release")
        if any(task.fate is Fate.HELD_BY_ADMIN for task in tasks):
            caller.must_be_admin("release a job that an admin has held")
        self._register.log("release", job=job_id, by=caller.name)
        for task in tasks:
            if task.is_held:
                self._register.set_fate(task, Fate.HELD if task.obstacle else None, task.obstacle)
        return Changes([task.id for task in tasks], [], are_all_stops=False)

    def update(self, caller: Caller, job_id: str, changes: Fields) -> Changes:
        tasks = self._unended(caller, job_id, "update")
        submission = tasks[0].submission
        if submission.origin:
            raise Conflict(f"job {job_id} came from the cluster, so change it there")
        if job_id != submission.id and len(submission.live) > 1:
            raise Conflict(f"an array's tasks have one request, so update job {submission.id}")
        update(self._scheduler, caller, submission, changes)
        return Changes([task.id for task in tasks], [], are_all_stops=False)

    def join(
        self, caller: Caller, job_id: str, command: list[str], terminal: str
    ) -> Allocation | None:
        """Starts a terminal's relay in the job. Under Slurm it says how srun can join it."""
        task, *others = self._unended(caller, job_id, "join")
        caller.must_be(task.submission.uid, job_id)
        if others:
            raise Conflict(f"job {job_id} is an array; name one of its tasks, such as {task.id}")
        if not task.run or task.run.stopping:
            raise Conflict(f"job {job_id} is not running, but {task.phase}")
        try:
            return self._scheduler.backend.join(task.run.start, command, terminal)
        except InputError as error:
            raise Conflict(f"job {job_id} cannot be joined: {error}") from None

    def drain(self, caller: Caller, node: str, note: str | None) -> None:
        """Without a note, undrain."""
        register, action = self._register, "undrain" if note is None else "drain"
        caller.must_be_admin(f"{action} a node")
        names = [each.name for each in self._scheduler.setup.cluster.nodes]
        if node not in names:
            raise NotFound(f"there is no node {node[:80]!r}")
        register.changes.drained[node] = note
        if note is None:
            register.drained.pop(node, None)
            if node not in register.closed:
                register.events.append(NodeUndrained(names.index(node)))
        else:
            register.drained[node] = note
            register.events.append(NodeDrained(names.index(node)))
        register.log(action, node=node, by=caller.name, note=note)

    def _owned(self, caller: Caller, job_id: str, action: str) -> list[Task]:
        """Those under this id that have not ended."""
        live = self._register.live(job_id)
        any_task = live[0] if live else next(self._scheduler.reads.named(job_id), None)
        if not any_task:
            raise no_such_job(job_id)
        if live and any_task.submission.origin and self._scheduler.setup.batch_site:
            program = _IN_SLURM.get(action, f"scontrol {action} ")
            raise Conflict(f"job {job_id} is Slurm's; use `{program}{any_task.submission.origin}`")
        caller.must_own(any_task.submission.uid, job_id)
        return live

    def _unended(self, caller: Caller, job_id: str, action: str) -> list[Task]:
        owned = self._owned(caller, job_id, action)
        if tasks := [task for task in owned if task.fate is not Fate.CANCELLED]:
            return tasks
        raise Conflict(f"cannot {action} job {job_id}: it has ended")


def _would_lose_work(task: Task) -> bool:
    run = task.run
    return bool(run and not (run.stopping or run.start.sample or task.submission.job.preemptible))
