"""The one thread that talks to Slurm: some changes, then one read of everything, and again."""

import time
from collections.abc import Collection, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from threading import Event, Thread

from shunter.backends.slurm.changes import Series, conclude
from shunter.backends.slurm.nodes import Load, NodeReader, SlurmNodes
from shunter.backends.slurm.programs import Programs, SlurmError
from shunter.backends.slurm.queue import Ending, SlurmJob, read_endings, read_queue

_QUICKEST = 0.1
"""The first gap after a change, as a part of the longest."""
_GROWTH = 1.5
_REST_A_READ = 4
"""On a large or slow site, reads that nothing waits for take at most a fifth of the time."""
_REST_A_JOB_S = 0.001
"""A read may lead to a survey, whose cost grows with the jobs."""
_LONGEST_BACK_OFF_S = 60.0
_LONGEST_WRITING_S = 2.0
"""Later changes would rest on an old read, so they are left for the next round."""
_LONGEST_CLOSING_S = 10.0


@dataclass(frozen=True)
class SlurmState:
    """Read after all the changes that came before it."""

    entries: Mapping[str, SlurmJob]
    fleet: SlurmNodes
    loads: list[Load]
    endings: Mapping[str, Ending]
    """Of followed jobs that are no longer listed."""


class Poller:
    def __init__(self, programs: Programs, longest_gap_s: float, woken: Event) -> None:
        self.trouble = ""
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

    @property
    def has_ended(self) -> bool:
        return self._round is not None and self._round.done()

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

    def take(self) -> tuple[dict[str, str], SlurmState | None]:
        """Once a round has ended: the series that were begun, with their failures, and the read."""
        assert self._round
        done, self._round, self._ended_s = self._round, None, time.monotonic()
        quickest_s = _QUICKEST * self._longest_gap_s
        try:
            polled = done.result()
        except SlurmError as error:
            self.trouble = f"Slurm cannot be read: {error}"
            self._gap_s = min(2 * max(self._gap_s, quickest_s), _LONGEST_BACK_OFF_S)
            return self._sent, None
        is_quiet = polled == self._last and not self.trouble
        self._gap_s = min(self._gap_s * _GROWTH, self._longest_gap_s) if is_quiet else quickest_s
        self._last, self.trouble = polled, ""
        return self._sent, polled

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
