"""The live loop: the one thread that steps the engine and commands the back end."""

import time
from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import Protocol

from shunter.backends.base import Backend
from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.model.commands import Start, Stop
from shunter.model.events import Event, JobSubmitted
from shunter.model.job import Job
from shunter.service.board import Board, Change, State
from shunter.service.estimates import refresh_estimates


class Watcher(Protocol):
    refresh_s: float
    """The longest that it wants to go without a call."""

    def show(self, now_s: float, changes: Sequence[Change]) -> None:
        """Called on the loop's thread, so it may read the board and the engine."""


class LiveLoop:
    def __init__(
        self,
        engine: Engine,
        estimator: Estimator,
        backend: Backend,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.board = Board()
        self.interrupts = 0
        self._engine = engine
        self._estimator = estimator
        self._backend = backend
        self._clock = clock
        self._origin_s = clock()

    def now_s(self) -> float:
        return self._clock() - self._origin_s

    def interrupt(self) -> None:
        """From any thread. The first call stops all runs; the second cuts their grace short."""
        self.interrupts += 1
        self._backend.wake()

    def run(self, jobs: Iterable[Job], watcher: Watcher) -> None:
        """Return, or raise, only once the back end is closed and nothing runs."""
        try:
            self._schedule([JobSubmitted(job) for job in jobs], watcher)
            self._wind_down(watcher)
        finally:
            self._backend.close()
        self.board.interrupt_rest(self.now_s())

    def _schedule(self, events: Sequence[Event], watcher: Watcher) -> None:
        wake_s = inf
        while not self.interrupts:
            now_s = self.now_s()
            changes: list[Change] = []
            if events or now_s >= wake_s:
                wake_s, changes = self._step(now_s, events)
            watcher.show(now_s, changes)
            if not self.board.unfinished:
                return
            if not self.board.running and wake_s == inf and not self._engine.awaits_nodes:
                raise RuntimeError("the policy has left jobs waiting on an idle cluster for good")
            events = self._backend.wait(max(0.0, min(wake_s - self.now_s(), watcher.refresh_s)))
        watcher.show(self.now_s(), self.board.note_last_exits(self.now_s(), events))

    def _step(self, now_s: float, events: Sequence[Event]) -> tuple[float, list[Change]]:
        step = self._engine.step(now_s, events)
        self._backend.send(step.commands)
        changes = self.board.note_events(now_s, events) + self.board.note_step(now_s, step)
        for status, cause, _ in changes:
            if status:
                refresh_estimates(status, self._estimator)
                if isinstance(cause, Start) and status.stay:
                    status.stay.expected = status.estimates.get(cause.config.kind)
        return step.wake_s, changes

    def _wind_down(self, watcher: Watcher) -> None:
        running = self.board.running
        stops = [Stop(id_) for id_, status in running.items() if status.state != State.STOPPING]
        self._backend.send(stops)
        changes = self.board.note_commands(self.now_s(), stops)
        while True:
            watcher.show(self.now_s(), changes)
            if not running or self.interrupts > 1:
                return
            events = self._backend.wait(watcher.refresh_s)
            changes = self.board.note_last_exits(self.now_s(), events)
