"""Backfilling, alone and under Slurm's fair-share priority."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from math import inf

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config
from shunter.model.settings import Reservations
from shunter.model.site_rules import SchedulerRules
from shunter.policy.base import Holding
from shunter.policy.indexes import BacklogGroup
from shunter.policy.order.owners import UNUSED, Account, Owner, Use, owner_of
from shunter.policy.place.calendar import NodeCalendar, start_off
from shunter.policy.queueing import QueueingPolicy, Rank
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

_SLURM = SchedulerRules(backfill_resolution_s=0.0)
_HALF_LIFE_S = _SLURM.half_life_s


class Backfill(QueueingPolicy):
    """Submit order. A job passes the blocked head only if its time limit shows that it may."""

    def plan(self, draft: Draft) -> None:
        if self.settings.reservations is Reservations.FIRST:
            super().plan(draft)
            return
        self.reservation = None
        if not self.anything_could_start(draft):
            return
        for state, group in list(islice(self._queue(), _SLURM.backfill_jobs)):
            # Up to the first blocked job, priorities and quotas work as ever.
            self.try_start(draft, state, group.options)
            if self.reservation:
                calendar = NodeCalendar(self, draft, _SLURM, partial(start_off, draft))
                calendar.first_window_s = inf  # So that none starves.
                calendar.serve(self._queue())
                return
        if draft.actions and self.ledger.waiting:
            draft.wake_at(draft.now_s)

    def _queue(self) -> Iterator[tuple[JobState, BacklogGroup]]:
        return self.backlog.in_order(
            lambda group, state: (-group.priority, *self.rank(group, state))
        )

    def length_s(self, state: JobState, config: Config) -> float:
        limit_s = state.job.time_limit_s
        if limit_s is None:
            return self.stay_s(state, config)
        return max(limit_s - state.served_by(self.ledger.now_s), 0.0)


class Fairshare(Backfill):
    """Slurm's Fair Tree with equal shares: the team that has used least, then its user."""

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._usage: dict[Account, Use] = {}

    def rank(self, group: BacklogGroup, state: JobState) -> Rank:
        usage, now_s = self._usage, self.ledger.now_s
        return (
            usage.get(group.owner[0], UNUSED).at(now_s, _HALF_LIFE_S),
            usage.get(group.owner, UNUSED).at(now_s, _HALF_LIFE_S),
        )

    def run_opened(self, run: Run) -> None:
        self._charge(owner_of(run.state), run.config.size, self.ledger.now_s)

    def run_closed(self, run: Run) -> None:
        self._charge(owner_of(run.state), -run.config.size, self.ledger.now_s)

    def recall(self, past: Iterable[Holding]) -> None:
        for owner, config, start_s, end_s in past:
            self._charge(owner, config.size, start_s)
            self._charge(owner, -config.size, end_s)

    def _charge(self, owner: Owner, devices: float, now_s: float) -> None:
        for account in (owner[0], owner):
            use = self._usage.get(account, UNUSED)
            self._usage[account] = use.changed(devices, now_s, _HALF_LIFE_S)
