"""Preemption for a much smaller job of the same priority, where no round is needed to choose."""

from collections.abc import Callable
from itertools import islice, takewhile
from math import inf, sqrt

from shunter.policy.base import Options
from shunter.policy.order.backlog import Owner, owner_of
from shunter.policy.order.fairness import Fairness
from shunter.policy.order.objectives import START_UP_S
from shunter.policy.place.eviction import lost_work_s
from shunter.policy.place.preemption import preempt
from shunter.policy.queueing import QueueingPolicy
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Listener

_MARGIN = 16.0
"""Forecasts of length are rough, so a victim must look this much larger."""

_REVIEW_S = 600.0
"""Runs grow slowly, so they are ranked anew only this often."""

_MOST_REVIEWED = 512
"""At a time. More runs than that are ranked in turn, at shorter intervals."""

_VICTIMS_A_DEVICE = 32


class Displacer(Listener):
    def __init__(
        self, policy: QueueingPolicy, fairness: Fairness, is_owed: Callable[[JobState], bool]
    ) -> None:
        self._is_owed = is_owed
        self._policy = policy
        self._fairness = fairness
        self.runs: dict[Run, None] = {}
        """Those that can be preempted, samples apart. The next to be ranked come first."""
        self._largest_first: list[tuple[float, int, Run]] = []
        self._review_s = -inf
        policy.ledger.listeners.append(self)

    @property
    def next_review_s(self) -> float:
        now_s = self._policy.ledger.now_s
        return self._review_s if self._review_s > now_s else now_s + _REVIEW_S

    def start(self, draft: Draft, state: JobState, options: Options, is_overdue: bool) -> bool:
        policy, ranked = self._policy, self._ranked()
        bar = 0.0 if is_overdue else _MARGIN * self._bulk(state, policy.backlog.length_s(state))
        if not ranked or ranked[0][0] <= bar:
            return False
        for config in options:
            taker, value = owner_of(state), self._fairness.value(config)
            verdicts: dict[Owner, bool] = {}
            victims, most = [], _VICTIMS_A_DEVICE * (config.devices or 1)
            for _, _, run in takewhile(lambda entry: entry[0] > bar, ranked):
                if self._yields(run, state) and run.config.kind == config.kind:
                    giver = owner_of(run.state)
                    if giver not in verdicts:
                        verdicts[giver] = is_overdue or self._fairness.may_take(taker, value, giver)
                    if verdicts[giver]:
                        victims.append(run)
                        if len(victims) == most:
                            break
            if victims and preempt(policy, draft, state, config, victims):
                return True
        return False

    def run_opened(self, run: Run) -> None:
        if run.state.job.preemptible and not run.sample:
            self.runs[run] = None

    def run_closed(self, run: Run) -> None:
        self.runs.pop(run, None)

    def _yields(self, run: Run, state: JobState) -> bool:
        if run not in self.runs or run.state.job.priority > state.job.priority:
            return False
        reservation = self._policy.reservation
        return not (reservation and reservation.is_firm and reservation.counts_on(run))

    def _ranked(self) -> list[tuple[float, int, Run]]:
        policy, now_s = self._policy, self._policy.ledger.now_s
        if now_s >= self._review_s:
            due = dict.fromkeys(islice(self.runs, _MOST_REVIEWED))
            self._review_s = now_s + _REVIEW_S / max(len(self.runs) / _MOST_REVIEWED, 1)
            others = self.runs.keys() - due
            self._largest_first = [entry for entry in self._largest_first if entry[2] in others]
            for run in due:
                self.runs[run] = self.runs.pop(run)
                is_ripe = run.launched and policy.safe_until_s(run) <= now_s
                if is_ripe and not (run.config.devices > 1 and self._is_owed(run.state)):
                    left_s = policy.estimator.remaining_s(run.state, run.config.kind, now_s)
                    kept = 1 / (1 + lost_work_s(run, now_s) / (left_s + START_UP_S))
                    self._largest_first.append((self._bulk(run.state, left_s) * kept, -run.id, run))
            self._largest_first.sort(reverse=True)
        return self._largest_first

    def _bulk(self, state: JobState, left_s: float) -> float:
        """Device time to come. Time already run tells as much of it as a forecast does."""
        served_s = state.served_by(self._policy.ledger.now_s)
        return state.configs[0].size * sqrt((left_s + START_UP_S) * (served_s + START_UP_S))
