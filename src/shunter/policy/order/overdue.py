"""When a job has waited so long that it goes first, whoever owns it."""

from collections.abc import Iterable
from math import inf

from shunter.policy.order.backlog import Lane, Owner, owner_of
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger, Listener

_MEAN_WAITS = 75
"""With a fixed patience, every job of an overloaded cluster would be overdue, which is FIFO."""

_LEAST_PATIENCE_S = 2 * 86400.0
_MOST_PATIENCE_S = 14 * 86400.0

_OWNER_GAP_S = 3600.0
"""Between an owner's overdue starts, so that a flood of old jobs cannot take over."""


class Overdue(Listener):
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waited_s = 0.0
        self._started = 0
        self._next_s: dict[Owner, float] = {}
        ledger.listeners.append(self)

    @property
    def patience_s(self) -> float:
        mean_s = self._waited_s / (self._started + 1)
        return min(max(_MEAN_WAITS * mean_s, _LEAST_PATIENCE_S), _MOST_PATIENCE_S)

    def is_twice_over(self, state: JobState) -> bool:
        return self._unmatched_wait_s(state) >= 2 * self.patience_s

    def most(self, lanes: Iterable[Lane]) -> JobState | None:
        now_s, patience_s, wait_s = self._ledger.now_s, self.patience_s, self._unmatched_wait_s
        overdue = (
            state
            for lane in lanes
            if lane.by_age
            and wait_s(state := lane.oldest) >= patience_s
            and self._next_s.get(lane.owner, -inf) <= now_s
        )
        return max(overdue, key=lambda state: (wait_s(state), -state.order), default=None)

    def served(self, state: JobState) -> None:
        self._next_s[owner_of(state)] = self._ledger.now_s + _OWNER_GAP_S

    def run_opened(self, run: Run) -> None:
        if not run.state.stays:
            self._waited_s += run.start_s - run.state.job.submit_s
            self._started += 1

    def _unmatched_wait_s(self, state: JobState) -> float:
        """How much longer it has waited than it has run."""
        return self._ledger.now_s - state.job.submit_s - 2 * state.served_s
