"""The service as its callers see it. Any thread may call, and each call blocks until answered.

A job's id may be an array's, which stands for all its tasks. A refused call raises Declined.
"""

import io
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from importlib import import_module
from math import inf
from pathlib import Path
from typing import Self

from shunter.backends.base import Allocation
from shunter.backends.launch import user_of
from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.values import Fields
from shunter.formats.traces.native import write_native
from shunter.model.cluster import Cluster
from shunter.model.records import JobFailed
from shunter.service.access import Caller
from shunter.service.answers import (
    Health,
    JobView,
    LogChunk,
    Metrics,
    NodeView,
    Original,
    Receipt,
    UsageView,
)
from shunter.service.errors import NEVER, Conflict, Declined, Forbidden, Unrunnable
from shunter.service.forecast.capture import inputs_of, still_true
from shunter.service.forecast.figures import Advice, Forecast
from shunter.service.forecast.forecaster import Forecaster
from shunter.service.jobs.controls import Changes, Controls
from shunter.service.jobs.register import Notice
from shunter.service.jobs.tasks import log_of
from shunter.service.loop.scheduler import Scheduler
from shunter.service.loop.writer import Writer
from shunter.service.queries.overview import Overview
from shunter.service.queries.views import Views, trace_rows, view_of
from shunter.service.setup import Setup
from shunter.service.store.database import Database, MemoryDatabase
from shunter.service.store.reads import Reads

LOG_CHUNK_BYTES = 1 << 20
_ADVICE_WAIT_S = 5.0
_SOLVER = "scipy.optimize"
"""Matches jobs to unlike kinds."""


class Service:
    """The live loop on its own thread, with its store and its forecasts."""

    def __init__(self, setup: Setup, state: Path | None) -> None:
        """Takes the state's lock, adopts the runs that it finds, and begins to schedule.

        Without a state, the store is kept in memory.
        """
        self._setup = setup
        self._needs_solver = len(setup.cluster.devices) > 1
        self._loader = ThreadPoolExecutor(1, "loader")
        with ExitStack() as stack:
            self._database = Database(state) if state else MemoryDatabase()
            stack.callback(self._database.close)
            scheduler = self._scheduler = Scheduler(setup, self._database)
            self._controls, self._views = Controls(scheduler), Views(scheduler)
            self._writer = Writer(scheduler)
            stack.callback(self._writer.stop)
            self.overview = Overview(scheduler, self._views, self._writer)
            self._forecaster = Forecaster(
                partial(inputs_of, scheduler, self._writer),
                lambda: scheduler.version,
            )
            stack.callback(self._forecaster.close)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Running jobs go on, for the next service to adopt."""
        self._cleanup.close()

    @property
    def cluster(self) -> Cluster:
        return self._setup.cluster

    @property
    def is_alive(self) -> bool:
        return self._writer.is_alive

    @property
    def has_crashed(self) -> bool:
        return self._writer.has_crashed

    def submit(self, caller: Caller, description: JobDescription) -> Receipt:
        return self.submit_soon(caller, description).result()

    def submit_soon(self, caller: Caller, description: JobDescription) -> Future[Receipt]:
        """Does not block."""
        if not (self._needs_solver and description.has_estimates):
            return self._writer.submit(caller, description)

        def load_and_submit() -> Receipt:
            # The policy would load it on first use, and for that second start no job.
            import_module(_SOLVER)
            self._needs_solver = False
            return self._writer.submit(caller, description).result()

        return self._loader.submit(load_and_submit)

    def submit_together(self, jobs: Sequence[tuple[Caller, JobDescription]]) -> None:
        """The policy sees them all at once. The watcher is told of those that can never run."""
        if self._needs_solver and any(each.has_estimates for _, each in jobs):
            import_module(_SOLVER)

        def submit() -> None:
            answers = self._writer.intake.accept(jobs, self._scheduler.trouble())
            for (_, job), answer in zip(jobs, answers, strict=True):
                if isinstance(answer, Unrunnable):
                    failure = JobFailed(job.name, str(answer).removeprefix(NEVER))
                    self._scheduler.register.outbox.notices.append(Notice(None, failure))
                elif isinstance(answer, Declined):
                    raise answer

        self._writer.change(submit)

    def cancel_all(self, caller: Caller) -> None:
        def cancel() -> None:
            for job_id in list(self._scheduler.register.submissions):
                self._controls.cancel(caller, job_id)

        self._writer.change(cancel)

    def has_work(self) -> bool:
        """Whether any job has not ended. Raises if a policy would leave them waiting for ever."""
        scheduler = self._scheduler
        if self._writer.read(lambda: scheduler.is_stalled):
            raise RuntimeError("the policy has left jobs waiting on an idle cluster for good")
        return self._writer.read(lambda: bool(scheduler.register.tasks))

    def dry_run(self, caller: Caller, description: JobDescription) -> Advice:
        """Refuses as `submit` would. An array is forecast by its first task."""
        submission = self._writer.read(partial(self._writer.intake.check, caller, description))
        inputs = partial(inputs_of, self._scheduler, self._writer, [submission.id], submission)
        return self._allowed(self._forecaster.trial(submission.id, inputs, _ADVICE_WAIT_S))

    def queue(
        self, caller: Caller, user: str | None = None, limit: int | None = None
    ) -> list[JobView]:
        return self._writer.read(partial(self._views.queue, caller, user, limit))

    def forecasts(self, job_ids: Iterable[str], wait_s: float) -> dict[str, Forecast]:
        """For jobs that have not ended. Those not ready in time are withheld as pending."""
        found, tasks = self._forecaster.forecasts(job_ids, wait_s), self._scheduler.register.tasks
        return {job_id: still_true(each, tasks.get(job_id)) for job_id, each in found.items()}

    def status(self, caller: Caller, job_id: str) -> list[JobView]:
        return self._writer.read(partial(self._views.status, caller, job_id))

    def why(
        self, caller: Caller, job_id: str, wait_s: float = _ADVICE_WAIT_S
    ) -> tuple[JobView, Advice | None]:
        """An array is answered for by its first waiting task. An ended job gets no advice."""
        views = self.status(caller, job_id)
        view = min(views, key=lambda view: (not view.reason, view.state.has_ended))
        if view.state.has_ended:
            return view, None
        return view, self._allowed(self._forecaster.advice(view.id, wait_s))

    def wait(self, job_id: str) -> Future[None]:
        """Done once the end is stored. Cancel it to give up, or to time out."""

        def watch() -> Future[None]:
            if not self._scheduler.register.live(job_id):
                self._views.tasks(job_id)
            return self._writer.when_ended(job_id)

        return self._writer.read(watch)

    def read_log(self, caller: Caller, job_id: str, offset: int = 0) -> LogChunk:
        """A negative offset counts from the end."""
        task, *others = self._writer.read(partial(self._views.tasks, job_id))
        caller.must_own(task.submission.uid, job_id)
        if others:
            raise Conflict(f"job {job_id} is an array; name one of its tasks, such as {task.id}")
        # Asked before the read, so that no last line is missed.
        has_ended, data = task.end_s is not None, b""
        try:
            with self._scheduler.backend.open_log(
                task.id, log_of(task), user_of(task.submission.uid)
            ) as log:
                if offset < 0:
                    offset = max(log.seek(0, io.SEEK_END) + offset, 0)
                log.seek(offset)
                data = log.read(LOG_CHUNK_BYTES) or b""
        except FileNotFoundError:
            pass
        except OSError as error:
            raise Forbidden(f"cannot read the log of job {job_id}: {error.strerror}") from None
        return LogChunk(data, offset + len(data), has_ended and len(data) < LOG_CHUNK_BYTES)

    def cancel(self, caller: Caller, job_id: str) -> Changes:
        return self._writer.change(partial(self._controls.cancel, caller, job_id))

    def hold(self, caller: Caller, job_id: str, *, discard_work: bool = False) -> Changes:
        return self._writer.change(partial(self._controls.hold, caller, job_id, discard_work))

    def release(self, caller: Caller, job_id: str) -> Changes:
        return self._writer.change(partial(self._controls.release, caller, job_id))

    def update(self, caller: Caller, job_id: str, changes: Fields) -> Changes:
        return self._writer.change(partial(self._controls.update, caller, job_id, changes))

    def original(self, caller: Caller, job_id: str) -> Original:
        return self._writer.read(partial(self._views.original, caller, job_id))

    def join(
        self, caller: Caller, job_id: str, command: list[str], terminal: str
    ) -> Allocation | None:
        return self._writer.read(partial(self._controls.join, caller, job_id, command, terminal))

    def history(
        self,
        caller: Caller,
        user: str | None = None,
        since_s: float | None = None,
        limit: int | None = None,
    ) -> list[JobView]:
        """The last jobs to end since that instant, the oldest first."""
        with closing(self._database.reader()) as db:
            return [view_of(task, caller) for task in Reads(db).latest(limit, user, since_s)]

    def trace(
        self, user: str | None = None, since_s: float | None = None, limit: int | None = None
    ) -> str:
        """Those of the same jobs that ran, as a native trace."""
        with closing(self._database.reader()) as db, io.StringIO() as text:
            ran = (task for task in Reads(db).latest(limit, user, since_s) if task.runs)
            rows = trace_rows(ran, self._scheduler.setup)
            write_native(sorted(rows, key=lambda row: row.submit_s), text)
            return text.getvalue()

    def nodes(self) -> list[NodeView]:
        return self._writer.read(self._views.nodes)

    def drain(self, caller: Caller, node: str, note: str = "") -> NodeView:
        return self._set_drained(caller, node, note)

    def undrain(self, caller: Caller, node: str) -> NodeView:
        return self._set_drained(caller, node, None)

    def usage(self, since_s: float | None = None, until_s: float | None = None) -> list[UsageView]:
        return self._writer.read(partial(self._views.usage, since_s, until_s))

    def metrics(self) -> Metrics:
        return self._writer.read(self._views.metrics)

    def health(self) -> Health:
        if not self.is_alive:
            return Health(alive=False, ready=False, problem="the scheduler has stopped")
        trouble = self._writer.read(self._scheduler.trouble)
        return Health(alive=True, ready=not trouble, problem=trouble)

    def _allowed(self, advice: Advice) -> Advice:
        """Without the suggestions that the site's longest time limit rules out."""
        most_s = self._setup.limits.max_time or inf
        kept = tuple(it for it in advice.suggestions if (it.time_limit_s or 0) <= most_s)
        return replace(advice, suggestions=kept)

    def _set_drained(self, caller: Caller, node: str, note: str | None) -> NodeView:
        self._writer.change(partial(self._controls.drain, caller, node, note))
        return next(view for view in self.nodes() if view.name == node)
