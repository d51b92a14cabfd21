"""Talks to Slurm in rounds: the changes that are due, then one read of everything."""

import logging
import time
from collections.abc import Collection, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from threading import Event, Thread
from typing import NamedTuple

from shunter.backends.slurm.changes import Series, conclude
from shunter.backends.slurm.nodes import Load, NodeReader, SlurmNodes
from shunter.backends.slurm.programs import Programs, SlurmError
from shunter.backends.slurm.queue import Ending, SlurmJob, read_endings, read_queue

_log = logging.getLogger("shunter.decisions")

_QUICKEST = 0.1
"""The first gap after a change, as a part of the longest."""
_GROWTH = 1.5
_REST_A_READ = 4
"""On a large or slow site, reads that nothing waits for take at most a fifth of the time."""
_REST_A_JOB_S = 0.001
"""A read leads to a report, whose cost grows with the jobs."""
_LONGEST_BACK_OFF_S = 60.0
_LONGEST_WRITING_S = 2.0
"""Later changes would rest on an old read, so they are left for the next round."""
_LONGEST_CLOSING_S = 10.0


class SlurmState(NamedTuple):
    """One read of Slurm, made after all the changes that came before it."""

    entries: Mapping[str, SlurmJob]
    fleet: SlurmNodes
    loads: list[Load]
    endings: Mapping[str, Ending]
    """Of followed jobs that are no longer listed."""


class _Attempt(NamedTuple):
    """A series that has been sent, how often, when it may be again, and how it last failed."""

    series: Series
    times: int
    again_s: float
    failure: str


class PendingChanges:
    """The changes that are due. One that a read shows not to have worked is tried less often."""

    def __init__(self) -> None:
        self._wanted: dict[str, Series] = {}
        self._asked: dict[str, Series] = {}
        self._attempts: dict[str, _Attempt] = {}

    def hear(self, sent: Mapping[str, str]) -> None:
        for key, failure in sent.items():
            series = self._asked[key]
            times, is_unshown = self.tries(key, series) + 1, self.has_worked(key, series)
            again_s = time.monotonic() + min(2.0 ** min(times - 2, 16), _LONGEST_BACK_OFF_S)
            self._attempts[key] = _Attempt(series, times, again_s, failure)
            if failure or is_unshown:
                cause = failure or "Slurm accepts the change, and does not show it"
                _log.warning({"event": "slurm_refused", "job": key, "cause": cause})

    def want(self, key: str, series: Series) -> None:
        if series:
            self._wanted[key] = series

    def tries(self, key: str, series: Series) -> int:
        attempt = self._attempts.get(key)
        return attempt.times if attempt and attempt.series == series else 0

    def has_worked(self, key: str, series: Series) -> bool:
        """For a signal, which no read can show."""
        return bool(self.tries(key, series)) and not self.failure(key)

    def failure(self, key: str) -> str:
        return self._attempts[key].failure if key in self._attempts else ""

    def take(self) -> dict[str, Series]:
        """What has been wanted since the last call, in that order."""
        wanted, self._wanted, now_s = self._wanted, {}, time.monotonic()
        self._attempts = {
            key: self._attempts[key] for key, series in wanted.items() if self.tries(key, series)
        }
        self._asked = {
            key: series
            for key, series in wanted.items()
            if key not in self._attempts or now_s >= self._attempts[key].again_s
        }
        return self._asked


class Poller:
    """Runs one round at a time on a thread, and says when the next is due."""

    def __init__(self, programs: Programs, longest_gap_s: float, woken: Event) -> None:
        self.trouble = ""
        self.pending = PendingChanges()
        self._sent: dict[str, str] = {}
        self._programs, self._nodes = programs, NodeReader(programs)
        self._longest_gap_s, self._woken = longest_gap_s, woken
        self._gap_s = self._read_s = self._ended_s = 0.0
        self._is_hurried = self._is_closed = False
        self._round: Future[SlurmState] | None = None
        self._last: SlurmState | None = None

    def due_in_s(self) -> float:
        if self._round:
            return 0.0 if self._round.done() else self._longest_gap_s
        jobs = len(self._last.entries) if self._last else 0
        gap_s = max(self._gap_s, _REST_A_READ * self._read_s, _REST_A_JOB_S * jobs)
        if self._is_hurried and not self.trouble:
            gap_s = self._read_s
        return max(self._ended_s + gap_s - time.monotonic(), 0.0)

    @property
    def is_due(self) -> bool:
        return not (self._round or self.due_in_s())

    def stay_alert(self) -> None:
        """A start or a stop is under way, so the queue is not as quiet as it looks."""
        self._gap_s = min(self._gap_s, _QUICKEST * self._longest_gap_s)

    def hurry(self) -> None:
        """Something is to be done, which needs a fresh read first."""
        self._is_hurried = True

    def begin(self, changes: Mapping[str, Series], followed: Collection[str]) -> None:
        self._round, self._is_hurried, self._sent = Future(), False, {}
        # A daemon, as a controller that does not answer must not keep the service from ending.
        Thread(target=self._work, args=(self._round, changes, followed), daemon=True).start()

    def take(self) -> SlurmState | None:
        """The read of a round that has just ended, unless that failed."""
        if not (self._round and self._round.done()):
            return None
        self.pending.hear(self._sent)
        done, self._round, self._ended_s = self._round, None, time.monotonic()
        quickest_s = _QUICKEST * self._longest_gap_s
        try:
            polled = done.result()
        except SlurmError as error:
            self.trouble = f"Slurm cannot be read: {error}"
            self._gap_s = min(2 * max(self._gap_s, quickest_s), _LONGEST_BACK_OFF_S)
            return None
        is_quiet = polled == self._last and not self.trouble
        self._gap_s = min(self._gap_s * _GROWTH, self._longest_gap_s) if is_quiet else quickest_s
        self._last, self.trouble = polled, ""
        return polled

    def close(self, preempted: Collection[str]) -> None:
        """Those of these jobs that have had their signal are requeued, as nobody will be here."""
        self._is_closed = True
        if preempted:
            (thread := Thread(target=self._conclude, args=(preempted,), daemon=True)).start()
            thread.join(_LONGEST_CLOSING_S)

    def _conclude(self, preempted: Collection[str]) -> None:
        if self._round:
            wait([self._round])
        with suppress(SlurmError):
            for entry in read_queue(self._programs).values():
                if entry.id in preempted:
                    carry_out(self._programs, conclude(entry))

    def _work(
        self, result: Future[SlurmState], changes: Mapping[str, Series], followed: Collection[str]
    ) -> None:
        try:
            self._write(changes)
            began_s = time.monotonic()
            entries = read_queue(self._programs)
            fleet, loads = self._nodes.read()
            self._read_s = time.monotonic() - began_s
            gone = [each for each in followed if each not in entries]
            result.set_result(SlurmState(entries, fleet, loads, read_endings(self._programs, gone)))
        except Exception as error:
            result.set_exception(error)
        self._woken.set()

    def _write(self, changes: Mapping[str, Series]) -> None:
        until_s = time.monotonic() + max(_LONGEST_WRITING_S, self._read_s)
        for key, series in changes.items():
            if self._is_closed or time.monotonic() > until_s:
                return
            self._sent[key] = carry_out(self._programs, series)


def carry_out(programs: Programs, series: Series) -> str:
    """Gives the first failure, if any."""
    failure = ""
    for call in series:
        try:
            if call.is_due_anyway or not failure:
                programs.run(call)
        except SlurmError as error:
            failure = failure or str(error)
    return failure
