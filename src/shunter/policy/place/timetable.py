"""When each run is expected to end."""

from collections.abc import Callable, Iterator

from sortedcontainers import SortedList

from shunter.state.entries import Run
from shunter.state.ledger import Ledger, Listener

_LEAST_EXTENSION_S = 1.0


class Timetable(Listener):
    def __init__(self, ledger: Ledger, length_s: Callable[[Run], float]) -> None:
        self._ledger = ledger
        self._length_s = length_s
        self._ends: SortedList[tuple[float, int, Run]] = SortedList()
        self.end_s: dict[Run, float] = {}
        ledger.listeners.append(self)

    def soonest_first(self) -> Iterator[Run]:
        now_s = self._ledger.now_s
        while self._ends and self._ends[0][0] <= now_s:
            _, _, run = self._ends.pop(0)
            self._enter(run, now_s + max(self._overrun_s(run), _LEAST_EXTENSION_S))
        return (run for _, _, run in self._ends)

    def run_opened(self, run: Run) -> None:
        self._enter(run, self._ledger.now_s + self._length_s(run))

    def run_closed(self, run: Run) -> None:
        self._ends.remove((self.end_s.pop(run), run.id, run))

    def _overrun_s(self, run: Run) -> float:
        """How much longer a run that is past its expected end should take."""
        now_s, limit_s = self._ledger.now_s, run.state.job.time_limit_s
        again_s = now_s - run.start_s
        if limit_s is None:
            return again_s
        left_s = limit_s - run.state.served_by(now_s)
        return min(again_s, abs(left_s))

    def _enter(self, run: Run, end_s: float) -> None:
        self.end_s[run] = end_s
        self._ends.add((end_s, run.id, run))
