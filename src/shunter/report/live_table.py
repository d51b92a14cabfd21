"""What `shunter run` shows as it goes: a table on a terminal, and lines elsewhere."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from heapq import nsmallest
from math import inf
from typing import TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from shunter.model.events import Outcome, RunEnded, RunProgressed
from shunter.report.live_news import news_line
from shunter.report.live_scene import Scene, estimate_cell, legend
from shunter.report.reasons import describe, duration
from shunter.report.text import as_text
from shunter.service.board import Change, JobStatus, State
from shunter.service.estimates import refresh_estimates
from shunter.service.loop import Watcher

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


@contextmanager
def outliving(stream: TextIO) -> Iterator[None]:
    """A closed terminal or pipe ends the output, and nothing else."""
    try:
        yield
        stream.flush()
    except OSError:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def watching(scene: Scene, stream: TextIO) -> Iterator[Watcher]:
    console = Console(file=stream)
    if not stream.isatty() or not console.is_interactive:
        yield _Lines(scene, stream)
        return
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    live.start()
    try:
        yield _LiveTable(scene, live, stream)
    finally:
        with outliving(stream):
            live.stop()


class _Lines:
    refresh_s = inf

    def __init__(self, scene: Scene, stream: TextIO) -> None:
        self._scene = scene
        self._stream = stream
        self._rates_told: dict[int, float] = {}

    def show(self, now_s: float, changes: Sequence[Change]) -> None:
        with outliving(self._stream):
            for change in filter(self._is_news, changes):
                print(f"{duration(now_s):>7}  {news_line(self._scene, change)}", file=self._stream)

    def _is_news(self, change: Change) -> bool:
        """Of a run's reports, only the first and those that show another speed."""
        report = change.cause
        if isinstance(report, RunProgressed):
            told = self._rates_told.get(report.run_id)
            if told and 1 / _NEWS_FACTOR < report.done_per_s / told < _NEWS_FACTOR:
                return False
            self._rates_told[report.run_id] = report.done_per_s
        return True


def _is_warning(change: Change) -> bool:
    """Trouble that leaves no mark in the table."""
    failed = isinstance(change.cause, RunEnded) and change.cause.outcome is Outcome.FAILED
    return change.status is None or bool(failed and change.run and change.run.sample)


class _LiveTable:
    refresh_s = 0.5

    def __init__(self, scene: Scene, live: Live, stream: TextIO) -> None:
        self._scene = scene
        self._live = live
        self._stream = stream
        self._drawn_s = -inf

    def show(self, now_s: float, changes: Sequence[Change]) -> None:
        with outliving(self._stream):
            for change in filter(_is_warning, changes):
                self._live.console.print(
                    Text(news_line(self._scene, change), "yellow"), soft_wrap=True
                )
            # Drawing takes CPU time from the very jobs that are being timed.
            if now_s - self._drawn_s >= self.refresh_s / 2:
                self._drawn_s = now_s
                self._live.update(self._draw(now_s), refresh=True)

    def _draw(self, now_s: float) -> Group:
        statuses = list(self._scene.board.jobs.values())
        room = max(self._live.console.height - _LINES_AROUND_ROWS, 1)
        shown = statuses
        if len(statuses) > room:
            shown = nsmallest(room, statuses, key=lambda status: _CLAIM_TO_A_ROW[status.state])
        for status in shown:
            # A waiting job's estimate moves with what other jobs of its model report.
            refresh_estimates(status, self._scene.estimator)
        kinds = self._scene.estimated_kinds(shown)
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
            table.add_row(*self._row(status, kinds, now_s))
        footer = f"{duration(now_s)}: {self._scene.tally()}"
        if any(status.state is State.STOPPING for status in statuses):
            footer += " (a second Ctrl-C kills at once)"
        return Group(table, *(Text(line, "dim") for line in (legend(shown), footer) if line))

    def _row(self, status: JobStatus, kinds: Sequence[str], now_s: float) -> list[Text]:
        return [
            Text(_shortened(as_text(status.job.id))),
            Text(status.state.ljust(len(State.FINISHED)), _STYLES[status.state]),
            *(Text(estimate_cell(status.estimates.get(kind))) for kind in kinds),
            Text(duration(status.elapsed_s(now_s)) if status.last_stay else ""),
            Text(as_text(self._where_or_why(status, now_s))),
        ]

    def _where_or_why(self, status: JobStatus, now_s: float) -> str:
        scene, run = self._scene, status.run or status.last_stay
        if status.state is State.WAITING:
            reason = scene.reason(status.job.id)
            return describe(reason, now_s) if reason else ""
        if not (run and status.stay):
            return scene.error(status) or (scene.setting(run) if run else "")
        partner = scene.board.partner(run)
        setting = scene.setting(run, [partner.job.id] if partner else [])
        return setting if status.done is None else f"{status.done:.0%} {setting}"


def _shortened(name: str) -> str:
    """Cut from the middle, since the jobs of a sweep differ at the end."""
    half = _WIDEST_NAME // 2
    return name if len(name) <= _WIDEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
