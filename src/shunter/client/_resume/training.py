"""When a training saves and leaves, whichever library runs it."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import monotonic
from typing import NoReturn

from shunter.client._checkpoint import stop_signal
from shunter.client._reporter import this_process
from shunter.client._resume.saves import Saves, Write, is_first_rank, on_any_rank

_PATIENCE_S = 5.0
"""How long a stop waits for an evaluation."""
_NEARLY_ALL = 0.9999
"""Never 1: Lightning exits 0 on TERM in a later test, and the job would pass for finished."""


class Training:
    """Saves are made only between steps, when all that belongs to the last one has been done.

    An evaluation may outlast the grace, so there is a save before the step that leads to it.
    """

    def __init__(self, saves: Saves, write: Write, every_s: float | None) -> None:
        self._saves, self._write = saves, write
        self._every_s = inf if every_s is None else every_s
        self._signal = stop_signal()
        self.exit_status = 128 + self._signal
        self._signalled = self._may_abandon = False
        self._saved_at: object = None
        self._saved_s, self._save_took_s = monotonic(), 0.0
        self._evaluation_began_s: float | None = None
        self._evaluation_took_s = inf
        self._reminder = threading.Timer(
            _PATIENCE_S, signal.pthread_kill, (threading.get_ident(), self._signal)
        )
        self._reminder.daemon = True

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Within it the stop signal waits for a save, and a library's own handler is set aside."""
        self._saves.claim()
        if self._saves.latest and is_first_rank():
            print(f"shunter: resuming from {self._saves.latest}", file=sys.stderr)
        if self._signal == signal.SIGKILL:
            yield
            return
        before = signal.signal(self._signal, self._notice)
        try:
            yield
        finally:
            self._may_abandon = False
            self._reminder.cancel()
            signal.signal(self._signal, signal.SIG_DFL if before is None else before)
            # The script is leaving a loop early, or the signal came after the last look.
            if self._signalled and sys.exc_info()[0] in (None, GeneratorExit):
                signal.signal(self._signal, signal.SIG_DFL)
                signal.raise_signal(self._signal)

    def before_step(self, place: object, done: float | None, *, is_evaluated: bool) -> None:
        """Call on all ranks. `place` differs after each step, and `done` is None if unknown."""
        self._may_abandon, now_s = False, monotonic()
        if self._saved_at is None:
            self._saved_at, self._saved_s = place, now_s
        if self._evaluation_began_s is not None:
            self._evaluation_took_s = now_s - self._evaluation_began_s
        _report(done)
        is_long = is_evaluated and self._evaluation_took_s > max(_PATIENCE_S, self._save_took_s)
        is_stopping, is_due = on_any_rank(
            [self._signalled, is_long or now_s - self._saved_s >= self._every_s]
        )
        if (is_stopping or is_due) and place != self._saved_at:
            self._save(is_finished=False)
            self._saved_at = place
            # A signal that came meanwhile needs no second save.
            (is_stopping,) = on_any_rank([self._signalled])
        if is_stopping:
            self._leave()
        self._evaluation_began_s = monotonic() if is_evaluated else None
        self._may_abandon = is_evaluated and place == self._saved_at

    def finish(self) -> None:
        """A last save, so that a stop in whatever the script does next repeats no training."""
        self._may_abandon = False
        _report(1)
        self._save(is_finished=True)
        if on_any_rank([self._signalled])[0]:
            self._leave()

    def _save(self, *, is_finished: bool) -> None:
        began_s = monotonic()
        self._saves.add(self._write, is_finished=is_finished)
        self._saved_s = monotonic()
        self._save_took_s = self._saved_s - began_s
        if is_first_rank():
            this_process.checkpointed(is_stopping=False)

    def _leave(self) -> NoReturn:
        self._signalled = self._may_abandon = False
        if is_first_rank():
            this_process.checkpointed(is_stopping=True)
        sys.exit(self.exit_status)

    def _notice(self, *_: object) -> None:
        is_repeated, self._signalled = self._signalled, True
        if self._may_abandon and is_repeated:
            self._leave()
        elif self._may_abandon:
            self._reminder.start()


def _report(done: float | None) -> None:
    if done is not None and is_first_rank():
        this_process.note(min(done, _NEARLY_ALL), 0, None)
