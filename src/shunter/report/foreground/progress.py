"""What `shunter run` shows as it goes: a table on a terminal, and lines elsewhere."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from heapq import nsmallest
from math import inf
from typing import TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from shunter.model.commands import SetPhase, SetRoute, Start
from shunter.model.events import JobSubmitted, Outcome, RunEnded, RunProgressed, TrafficObserved
from shunter.model.records import JobFailed, PlanRejected
from shunter.model.traffic import Cadence
from shunter.report.foreground.view import (
    JobStatus,
    RunView,
    State,
    estimate_cell,
    estimate_words,
    legend,
)
from shunter.report.reasons import describe, duration
from shunter.report.text import as_text, outliving
from shunter.service.jobs.register import Notice
from shunter.service.loop.scheduler import Scheduler

REFRESH_S = 0.5

_STYLES = {
    State.STOPPING: "yellow",
    State.RUNNING: "bold",
    State.SAMPLING: "cyan",
    State.FAILED: "red",
    State.WAITING: "dim",
    State.UNRUNNABLE: "red",
    State.INTERRUPTED: "yellow",
    State.FINISHED: "green",
}
_CLAIM_TO_A_ROW = {state: place for place, state in enumerate(_STYLES)}
_LINES_AROUND_ROWS = 5
_WIDEST_NAME = 24
_NEWS_FACTOR = 1.25


Watcher = Callable[[Scheduler, Sequence[Notice]], None]


@contextmanager
def watching(view: RunView, stream: TextIO) -> Iterator[Watcher]:
    console = Console(file=stream)
    if not stream.isatty() or not console.is_interactive:
        yield _Lines(view, stream)
        return
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    live.start()
    try:
        yield _LiveTable(view, live, stream)
    finally:
        with outliving(stream):
            live.stop()


class _Lines:
    """Prints a line for each event."""

    def __init__(self, view: RunView, stream: TextIO) -> None:
        self._view = view
        self._stream = stream
        self._rates_told: dict[int, float] = {}

    def __call__(self, scheduler: Scheduler, notices: Sequence[Notice]) -> None:
        view = self._view
        view.note(notices, scheduler.estimator)
        when = duration(max(scheduler.register.now_s - view.began_s, 0.0))
        with outliving(self._stream):
            for notice in filter(self._is_news, notices):
                print(f"{when:>7}  {notice_line(view, notice)}", file=self._stream)

    def _is_news(self, notice: Notice) -> bool:
        """Of a run's reports, only the first and those that show another speed."""
        report = notice.cause
        if isinstance(report, RunProgressed):
            told = self._rates_told.get(report.run_id)
            if told and 1 / _NEWS_FACTOR < report.done_per_s / told < _NEWS_FACTOR:
                return False
            self._rates_told[report.run_id] = report.done_per_s
        return not isinstance(report, JobSubmitted)


def _is_warning(notice: Notice) -> bool:
    """Trouble that leaves no mark in the table."""
    failed = isinstance(notice.cause, RunEnded) and notice.cause.outcome is Outcome.FAILED
    return isinstance(notice.cause, PlanRejected) or bool(
        failed and notice.run and notice.run.start.sample
    )


class _LiveTable:
    """Redraws a table of the jobs."""

    def __init__(self, view: RunView, live: Live, stream: TextIO) -> None:
        self._view = view
        self._live = live
        self._stream = stream
        self._drawn_s = -inf

    def __call__(self, scheduler: Scheduler, notices: Sequence[Notice]) -> None:
        self._view.note(notices, scheduler.estimator)
        with outliving(self._stream):
            for notice in filter(_is_warning, notices):
                line = Text(notice_line(self._view, notice), "yellow")
                self._live.console.print(line, soft_wrap=True)
            # Drawing takes CPU time from the very jobs that are being timed.
            is_due = scheduler.register.now_s - self._drawn_s >= REFRESH_S / 2
            if is_due and scheduler.register.tasks:
                self._drawn_s = scheduler.register.now_s
                self._live.update(self._draw(scheduler), refresh=True)

    def _draw(self, scheduler: Scheduler) -> Group:
        statuses = list(self._view.jobs.values())
        room = max(self._live.console.height - _LINES_AROUND_ROWS, 1)
        shown = statuses
        if len(statuses) > room:
            shown = nsmallest(room, statuses, key=lambda status: _CLAIM_TO_A_ROW[status.state])
        for status in shown:
            # A waiting job's estimate moves with what other jobs of its model report.
            status.refresh_estimates(scheduler.estimator)
        kinds = self._view.estimated_kinds(shown)
        table = Table(
            *(Column(title, no_wrap=True) for title in ("job", "state")),
            *(Column(Text(f"est. {kind}"), justify="right", no_wrap=True) for kind in kinds),
            Column("elapsed", justify="right", no_wrap=True),
            Column("where or why", no_wrap=True, ratio=1),
            box=None,
            padding=(0, 1, 0, 0),
            expand=True,
        )
        for status in shown:
            table.add_row(*self._row(status, kinds, scheduler))
        footer = f"{duration(max(self._drawn_s - self._view.began_s, 0.0))}: {self._view.tally()}"
        if any(status.state is State.STOPPING for status in statuses):
            footer += " (a second Ctrl-C kills at once)"
        return Group(table, *(Text(line, "dim") for line in (legend(shown), footer) if line))

    def _row(self, status: JobStatus, kinds: Sequence[str], scheduler: Scheduler) -> list[Text]:
        run = status.present_run
        elapsed_s = status.ran_s + (scheduler.register.now_s - run.start_s if run else 0.0)
        return [
            Text(_shortened(as_text(status.name))),
            Text(status.state.ljust(len(State.FINISHED)), _STYLES[status.state]),
            *(Text(estimate_cell(status.estimates.get(kind))) for kind in kinds),
            Text(duration(elapsed_s) if status.runs else ""),
            Text(as_text(self._where_or_why(status, scheduler))),
        ]

    def _where_or_why(self, status: JobStatus, scheduler: Scheduler) -> str:
        view, task = self._view, status.task
        if status.state is State.WAITING:
            reason = scheduler.engine.reason(status.name)
            return describe(reason, scheduler.register.now_s) if reason else ""
        run = (task and task.run) or (status.runs[-1] if status.runs else None)
        if not (task and run and status.present_run):
            return status.error or (view.setting(run.start) if run else "")
        partner = scheduler.runs.partner(task)
        setting = view.setting(run.start, [partner.id] if partner else [])
        return setting if task.done is None else f"{task.done:.0%} {setting}"


def _shortened(name: str) -> str:
    """Cut from the middle, since the jobs of a sweep differ at the end."""
    half = _WIDEST_NAME // 2
    return name if len(name) <= _WIDEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def notice_line(view: RunView, notice: Notice) -> str:
    task, cause, run = notice
    if isinstance(cause, PlanRejected):
        return as_text(f"the policy's plan was rejected, and FIFO took this pass: {cause.cause}")
    if isinstance(cause, JobFailed):
        return as_text(f"{cause.job_id}: unrunnable: {cause.error}")
    assert task and run
    status, start = view.jobs[task.id], run.start
    estimate = status.estimates.get(start.config.kind)
    outlook = f"; estimate on {start.config.kind}: {estimate_words(estimate)}" if estimate else ""
    match cause:
        case Start(sample=float(fraction)):
            news = f"sampling {fraction * 100:g}% on {view.devices(start)}"
        case Start():
            has_run = any(each.outcome is not Outcome.NOT_STARTED for each in status.runs[:-1])
            news = f"{'resumed' if has_run else 'started'} on {view.setting(start, run.partners)}"
            news += outlook + _routes(view, start)
        case TrafficObserved(traffic=traffic):
            up_ms = sum(phase.length_ms for phase in traffic.phases)
            news = f"communicates for {up_ms:.0f} ms of every {traffic.iteration_ms:.0f}"
        case SetPhase(cadence=Cadence(period_ms, shift_ms)):
            news = f"is given a turn every {period_ms:.0f} ms, shifted by {shift_ms:.0f}"
        case SetRoute():
            news = "is routed over other links"
        case SetPhase():
            news = "runs freely again"
        case RunProgressed():
            news = f"{cause.done:.0%} done{outlook}"
        case RunEnded(measured_s=float(took_s)):
            news = f"sample took {duration(took_s)}{outlook}"
        case RunEnded(outcome=Outcome.COMPLETED):
            news = f"finished in {duration(status.ran_s)}"
        case RunEnded():
            news = cause.outcome.value + (f": {cause.error}" if cause.error else "")
            if start.sample is not None:
                news = f"sample {news}; see {view.logs.of_run(start)}"
        case _:
            news = "stopping"
    return as_text(f"{task.id}: {news}")


def _routes(view: RunView, start: Start) -> str:
    """Isolation is not claimed here, as applying the routes may yet fail."""
    if not start.route:
        return ""
    applies = view.switches.access.route_command
    return "; applying its routes" if applies else f"; {view.switches.isolation(start)}"
