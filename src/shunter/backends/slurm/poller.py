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
from shunter.backends.slurm.queue import Ending, QueueReader, SlurmJob, read_endings, read_steps
from shunter.backends.slurm.rules import SlurmRules, read_rules

_log = logging.getLogger("shunter.decisions")

_QUICKEST = 0.1
"""The gap while a start or a stop of Shunter's is under way, as a part of the usual one."""
_GAPS_FOR_RULES = 12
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
    rules: SlurmRules
    has_steps: Mapping[str, bool]
    """At least of the jobs that were to be stopped when the read began."""


class Interests(NamedTuple):
    """The jobs of which a read is to find out more, by Slurm's ids."""

    followed: Collection[str] = ()
    stopping: Collection[str] = ()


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
            if failure or (is_unshown and not series[0].is_repeated):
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

    def __init__(self, programs: Programs, usual_gap_s: float, woken: Event) -> None:
        self.trouble = ""
        self.pending = PendingChanges()
        self._sent: dict[str, str] = {}
        self._programs, self._nodes, self._queue = (
            programs,
            NodeReader(programs),
            QueueReader(programs),
        )
        self._rules: SlurmRules | None = None
        self._rules_due_s = 0.0
        self._usual_gap_s, self._woken = usual_gap_s, woken
        self._gap_s = self._read_s = self._ended_s = 0.0
        self._is_hurried = self._is_closed = False
        self._round: Future[SlurmState] | None = None
        self._last: SlurmState | None = None

    def due_in_s(self) -> float:
        if self._round:
            return 0.0 if self._round.done() else self._usual_gap_s
        jobs = len(self._last.entries) if self._last else 0
        gap_s = max(self._gap_s, _REST_A_READ * self._read_s, _REST_A_JOB_S * jobs)
        if self._is_hurried and not self.trouble:
            gap_s = self._read_s
        return max(self._ended_s + gap_s - time.monotonic(), 0.0)

    @property
    def is_due(self) -> bool:
        return not (self._round or self.due_in_s())

    def stay_alert(self) -> None:
        """A start or a stop of Shunter's is under way."""
        self._gap_s = min(self._gap_s, _QUICKEST * self._usual_gap_s)

    def hurry(self) -> None:
        """Something is to be done, which needs a fresh read first."""
        self._is_hurried = True

    def doubt_rules(self) -> None:
        """Slurm has refused what they allowed."""
        self._rules_due_s = 0.0

    def begin(self, changes: Mapping[str, Series], interests: Interests) -> None:
        self._round, self._is_hurried, self._sent = Future(), False, {}
        # A daemon, as a controller that does not answer must not keep the service from ending.
        Thread(target=self._work, args=(self._round, changes, interests), daemon=True).start()

    def take(self) -> SlurmState | None:
        """The read of a round that has just ended, unless that failed."""
        if not (self._round and self._round.done()):
            return None
        self.pending.hear(self._sent)
        done, self._round, self._ended_s = self._round, None, time.monotonic()
        quickest_s = _QUICKEST * self._usual_gap_s
        try:
            polled = done.result()
        except SlurmError as error:
            self._gap_s = self._gap_s if self.trouble else 0.0
            self.trouble = f"Slurm cannot be read: {error}"
            self._gap_s = min(2 * max(self._gap_s, quickest_s), _LONGEST_BACK_OFF_S)
            return None
        self._gap_s, self._last, self.trouble = self._usual_gap_s, polled, ""
        return polled

    def close(self, preempted: Collection[str], last: Series) -> None:
        """Those of these jobs that have had their signal are requeued, as nobody will be here."""
        self._is_closed = True
        if preempted or last:
            (thread := Thread(target=self._conclude, args=(preempted, last), daemon=True)).start()
            thread.join(_LONGEST_CLOSING_S)

    def _conclude(self, preempted: Collection[str], last: Series) -> None:
        if self._round:
            wait([self._round])
        with suppress(SlurmError):
            listed = self._queue.read(self._rules.config) if preempted and self._rules else {}
            for entry in listed.values():
                if entry.id in preempted:
                    carry_out(self._programs, conclude(entry))
        carry_out(self._programs, last)

    def _work(
        self, result: Future[SlurmState], changes: Mapping[str, Series], interests: Interests
    ) -> None:
        try:
            self._write(changes)
            result.set_result(self.read(interests))
        except Exception as error:
            result.set_exception(error)
        self._woken.set()

    def read(self, interests: Interests) -> SlurmState:
        """On the caller's thread. Raises SlurmError."""
        if not self._rules or self.trouble or time.monotonic() >= self._rules_due_s:
            self._rules_due_s = time.monotonic() + _GAPS_FOR_RULES * self._usual_gap_s
            self._rules = read_rules(self._programs)
            self._queue.forget()
        began_s, rules = time.monotonic(), self._rules
        entries = self._queue.read(rules.config)
        fleet, loads = self._nodes.read(rules.config)
        self._read_s = time.monotonic() - began_s
        endings = read_endings(self._programs, {*interests.followed} - entries.keys())
        has_steps = read_steps(self._programs, interests.stopping)
        return SlurmState(entries, fleet, loads, endings, rules, has_steps)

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
