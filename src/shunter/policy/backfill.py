"""Backfilling, alone and under Slurm's fair-share priority."""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import islice

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config
from shunter.model.settings import Reservations
from shunter.policy.base import Holding
from shunter.policy.order.backlog import BacklogGroup, Owner, owner_of
from shunter.policy.order.shares import UNUSED, Account, Use
from shunter.policy.place.node_calendar import NodeCalendar
from shunter.policy.queueing import QueueingPolicy, Rank
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

_HALF_LIFE_S = 7 * 86400.0
"""Slurm's default PriorityDecayHalfLife."""

_JOBS_TRIED = 500
"""Slurm's default bf_max_job_test."""


class Backfill(QueueingPolicy):
    """Submit order. A job passes the blocked head only if its time limit shows that it may."""

    def plan(self, draft: Draft) -> None:
        if self.settings.reservations is Reservations.FIRST:
            super().plan(draft)
            return
        self.reservation = None
        if not self.anything_could_start(draft):
            return
        calendar, jobs = NodeCalendar(self, draft), list(self._first_in_line())
        for state, group in jobs:
            if not self.reservation:
                # Up to the first blocked job, priorities and quotas work as ever.
                self.try_start(draft, state, group.options)
            if self.reservation:
                calendar.serve(state, group.options)
        if len(jobs) == _JOBS_TRIED and draft.actions and not self.reservation:
            draft.wake_at(draft.now_s)

    def _first_in_line(self) -> Iterator[tuple[JobState, BacklogGroup]]:
        def turns(group: BacklogGroup) -> Iterator[tuple[Rank, int, JobState, BacklogGroup]]:
            rank = (-group.priority, *self.rank(group, group.oldest))
            return ((rank, order, state, group) for order, state in group.by_age)

        merged = merge(*map(turns, self.backlog.groups()))
        return ((state, group) for *_, state, group in islice(merged, _JOBS_TRIED))

    def length_s(self, state: JobState, config: Config) -> float:
        limit_s = state.job.time_limit_s
        if limit_s is None:
            return self.run_s(state, config)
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
