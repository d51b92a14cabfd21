"""When a job has waited so long that it goes first, whoever owns it."""

from collections import Counter
from collections.abc import Iterable
from math import inf

from shunter.model.job import Config
from shunter.policy.order.backlog import Lane, Owner, owner_of
from shunter.policy.queueing import QueueingPolicy
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Listener

_MEAN_WAITS = 75
"""With a fixed patience, every job of an overloaded cluster would be overdue, which is FIFO."""

_LEAST_PATIENCE_S = 2 * 86400.0
_MOST_PATIENCE_S = 14 * 86400.0

_OWNER_GAP_S = 3600.0
"""Between an owner's overdue starts, so that a flood of old jobs cannot take over."""


_LARGE = 0.1
"""Of its kind's devices."""

_DRAINS = 2.0
"""A large gang is overdue once it has waited this many times as long as a drain would take."""

_SHORTEST_DRAIN_S = 3600.0


class Overdue(Listener):
    def __init__(self, policy: QueueingPolicy) -> None:
        self._policy = policy
        self._ledger = policy.ledger
        self._waited_s = 0.0
        self._started = 0
        self._next_s: dict[Owner, float] = {}
        self._gangs_running: Counter[Owner] = Counter()
        self._gang_left_s: dict[Owner, float] = {}
        self._owed: dict[Owner, JobState] = {}
        """Each owner's one large gang that has earned a drain, waiting or running."""
        policy.ledger.listeners.append(self)

    @property
    def patience_s(self) -> float:
        mean_s = self._waited_s / (self._started + 1)
        return min(max(_MEAN_WAITS * mean_s, _LEAST_PATIENCE_S), _MOST_PATIENCE_S)

    def is_large(self, config: Config) -> bool:
        devices = config.devices
        return devices > 1 and devices >= _LARGE * self._ledger.cluster.devices[config.kind]

    def is_owed(self, state: JobState) -> bool:
        """Whether it is a large gang that waited out a drain, and has not yet run for as long."""
        owner, now_s = owner_of(state), self._ledger.now_s
        owed = self._owed.get(owner)
        is_live = owed and owed.job.id in self._ledger.jobs
        if owed and is_live and now_s - owed.job.submit_s > 2 * owed.served_by(now_s):
            return owed is state
        self._owed.pop(owner, None)
        if self._gangs_running.get(owner) or not self.is_large(state.configs[0]):
            return False
        # Counted from the owner's last gang, so that nobody lives on drains.
        wait_s = min(self._unmatched_wait_s(state), now_s - self._gang_left_s.get(owner, -inf))
        if wait_s < _DRAINS * _SHORTEST_DRAIN_S or wait_s < _DRAINS * self._drain_s(state):
            return False
        self._owed[owner] = state
        return True

    def trusts_no_forecast(self, state: JobState) -> bool:
        return self.is_owed(state) or self._unmatched_wait_s(state) >= 2 * self.patience_s

    def most(self, lanes: Iterable[Lane]) -> JobState | None:
        now_s, patience_s, wait_s = self._ledger.now_s, self.patience_s, self._unmatched_wait_s
        overdue = (
            state
            for lane in lanes
            if lane.by_age
            and (waited_s := wait_s(state := lane.oldest)) >= _DRAINS * _SHORTEST_DRAIN_S
            and (waited_s >= patience_s or self.is_owed(state))
            and self._next_s.get(lane.owner, -inf) <= now_s
        )
        return max(overdue, key=lambda state: (wait_s(state), -state.order), default=None)

    def served(self, state: JobState) -> None:
        self._next_s[owner_of(state)] = self._ledger.now_s + _OWNER_GAP_S

    def run_opened(self, run: Run) -> None:
        if not run.state.stays:
            self._waited_s += run.start_s - run.state.job.submit_s
            self._started += 1
        if not run.sample and self.is_large(run.state.configs[0]):
            self._gangs_running[owner_of(run.state)] += 1

    def run_closed(self, run: Run) -> None:
        if not run.sample and self.is_large(run.state.configs[0]):
            self._gangs_running[owner_of(run.state)] -= 1
            if run.launched:
                self._gang_left_s[owner_of(run.state)] = self._ledger.now_s

    def _drain_s(self, state: JobState) -> float:
        """Among jobs that can resume nothing need drain, and the others lose only its own time."""
        drain_s = self._policy.timetable.last_end_s - self._ledger.now_s
        if state.job.preemptible:
            return min(drain_s, self._policy.stay_s(state, state.configs[0]))
        return drain_s

    def _unmatched_wait_s(self, state: JobState) -> float:
        """How much longer it has waited than it has run."""
        return self._ledger.now_s - state.job.submit_s - 2 * state.served_s
