"""Counts and slices of the live state, which stay small however long the queue is."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from shunter.model.cluster import spanned_leaves
from shunter.model.fabric import Fabric, Route
from shunter.service.access import Caller
from shunter.service.answers import JobPhase, JobView
from shunter.service.jobs.tasks import Task
from shunter.service.loop.scheduler import Scheduler
from shunter.service.loop.writer import Writer
from shunter.service.queries.views import Views, view_of
from shunter.service.store.reads import Reads
from shunter.service.store.writes import JobStep

_STEPS = 500
_JOBS_SEARCHED = 20_000


@dataclass
class QueueSlice:
    """One page of the queue."""

    jobs: list[JobView]
    matches: int
    states: Counter[JobPhase]
    """Of the whole queue."""


class Crossing(NamedTuple):
    """A running job with ranks under several leaves."""

    job: str
    leaves: list[int]
    route: Route | None


class LogEntry(NamedTuple):
    """An entry of the service's log about one job."""

    time_s: float
    event: str
    details: list[str]


class Overview:
    """The dashboard's questions. Any thread may call."""

    def __init__(self, scheduler: Scheduler, views: Views, writer: Writer) -> None:
        self._scheduler, self._views, self._writer = scheduler, views, writer
        self._register = scheduler.register

    def queue(
        self,
        caller: Caller,
        state: JobPhase | None,
        wanted: Callable[[Task], bool],
        window: Callable[[int], slice],
    ) -> QueueSlice:
        """`window` is given the number of matches, and picks those to show."""

        def read() -> QueueSlice:
            tasks = self._views.in_queue_order()
            phases = [task.phase for task in tasks]
            found = [
                task
                for task, phase in zip(tasks, phases, strict=True)
                if state in (None, phase) and wanted(task)
            ]
            jobs = [*map(partial(self._views.view, caller=caller), found[window(len(found))])]
            return QueueSlice(jobs, len(found), Counter(phases))

        return self._writer.read(read)

    def history(self, caller: Caller, wanted: Callable[[Task], bool], most: int) -> list[JobView]:
        """The last to end come first."""
        with closing(self._scheduler.database.reader()) as db:
            found = islice(filter(wanted, Reads(db).newest_first(_JOBS_SEARCHED)), most)
            return [view_of(task, caller) for task in found]

    def jobs_by_team(self) -> Counter[tuple[str, JobPhase]]:
        tasks = self._register.tasks.values()
        return self._writer.read(
            lambda: Counter((task.submission.team, task.phase) for task in tasks)
        )

    def network(self) -> tuple[Fabric | None, list[Crossing]]:
        """Together, as a site's next report may number the leaves anew."""

        def read() -> tuple[Fabric | None, list[Crossing]]:
            if not (fabric := self._scheduler.setup.cluster.fabric):
                return None, []
            crossings = []
            for task in self._scheduler.runs.tasks.values():
                assert task.run
                start = task.run.start
                if leaves := list(spanned_leaves(fabric, start.placement)):
                    crossings.append(Crossing(task.id, leaves, start.route))
            return fabric, crossings

        return self._writer.read(read)

    def steps(self, caller: Caller, job_id: str) -> list[LogEntry]:
        """The latest. Why a run failed may quote the command, so that is for the owner."""

        def read() -> list[LogEntry]:
            task = self._views.tasks(job_id)[0]
            steps, is_own = (
                self._scheduler.reads.steps(task, _STEPS),
                caller.owns(task.submission.uid),
            )
            shown = [
                _entry(step, is_own) for step in steps if task.id == job_id or step.task is None
            ]
            return [LogEntry(task.submission.submit_s, "submitted", []), *shown]

        return self._writer.read(read)


def _entry(step: JobStep, is_own: bool) -> LogEntry:
    details = step.devices, step.outcome, (is_own or step.event == "stop") and step.cause
    return LogEntry(step.time_s, step.event, [str(each) for each in details if each])
