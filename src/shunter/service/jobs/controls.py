"""What users and admins change: holds, cancellations and drains. For the writer's thread."""

from shunter.model.events import NodeDrained, NodeUndrained
from shunter.service.access import Caller
from shunter.service.errors import Conflict, NotFound, no_such_job
from shunter.service.jobs.tasks import Fate, Task
from shunter.service.loop.scheduler import Scheduler


class Controls:
    """Checks a caller's right to a change, and makes it."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._register = scheduler.register

    def cancel(self, caller: Caller, job_id: str) -> None:
        """Cancelling what has ended is no error, as its end may only just have come."""
        for task in self._owned(caller, job_id, "cancel"):
            self._register.set_fate(task, Fate.CANCELLED, f"cancelled by {caller.name}")
            self._register.outbox.cancelled.append(task.id)

    def hold(self, caller: Caller, job_id: str) -> None:
        for task in self._unended(caller, job_id, "hold"):
            if task.fate is not Fate.HELD_BY_ADMIN:
                own = caller.uid == task.submission.uid
                self._register.set_fate(task, Fate.HELD if own else Fate.HELD_BY_ADMIN)

    def release(self, caller: Caller, job_id: str) -> None:
        held = [task for task in self._unended(caller, job_id, "release") if task.is_held]
        if any(task.fate is Fate.HELD_BY_ADMIN for task in held):
            caller.must_be_admin("release a job that an admin has held")
        for task in held:
            self._register.set_fate(task, None)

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
        """Those under this id that have not ended, nor been cancelled."""
        live = self._register.live(job_id)
        any_task = live[0] if live else next(self._scheduler.reads.named(job_id), None)
        if not any_task:
            raise no_such_job(job_id)
        if live and any_task.submission.origin and self._scheduler.setup.batch_site:
            program = "scancel" if action == "cancel" else f"scontrol {action}"
            raise Conflict(f"job {job_id} is Slurm's; use `{program} {any_task.submission.origin}`")
        caller.must_own(any_task.submission.uid, job_id)
        self._register.log(action, job=job_id, by=caller.name)
        return [task for task in live if task.fate is not Fate.CANCELLED]

    def _unended(self, caller: Caller, job_id: str, action: str) -> list[Task]:
        if tasks := self._owned(caller, job_id, action):
            return tasks
        raise Conflict(f"cannot {action} job {job_id}: it has ended")
