"""Backfilling, alone and under Slurm's fair-share priority."""

from collections import deque
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import islice, takewhile
from math import inf
from typing import NamedTuple

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config, Eligibility
from shunter.model.reasons import BehindReservation
from shunter.model.settings import Reservations
from shunter.policy.base import Holding, Options
from shunter.policy.indexes import BacklogGroup
from shunter.policy.order.owners import UNUSED, Account, Owner, Use, owner_of
from shunter.policy.queueing import QueueingPolicy, Rank
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger
from shunter.state.outlook import first_opening

_HALF_LIFE_S = 7 * 86400.0
"""Slurm's default PriorityDecayHalfLife."""

_JOBS_TRIED = 500
"""Slurm's default bf_max_job_test."""

_WINDOW_S = 86400.0
"""Slurm's default bf_window. The first blocked job books however far ahead, so none starves."""


class Backfill(QueueingPolicy):
    """Submit order. A job passes the blocked head only if its time limit shows that it may."""

    def plan(self, draft: Draft) -> None:
        if self.settings.reservations is Reservations.FIRST:
            super().plan(draft)
            return
        self.reservation = None
        if not self.anything_could_start(draft):
            return
        calendar, jobs = NodeCalendar(self, draft), list(self._first_in_queue())
        for state, group in jobs:
            if not self.reservation:
                # Up to the first blocked job, priorities and quotas work as ever.
                self.try_start(draft, state, group.options)
            if self.reservation:
                calendar.serve(state, group.options)
        if len(jobs) == _JOBS_TRIED and draft.actions and not self.reservation:
            draft.wake_at(draft.now_s)

    def _first_in_queue(self) -> Iterator[tuple[JobState, BacklogGroup]]:
        def turns(group: BacklogGroup) -> Iterator[tuple[Rank, int, JobState, BacklogGroup]]:
            rank = (-group.priority, *self.rank(group, group.oldest))
            return ((rank, order, state, group) for order, state in group.by_age)

        merged = merge(*map(turns, self.backlog.groups()))
        return ((state, group) for *_, state, group in islice(merged, _JOBS_TRIED))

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


class _Booking(NamedTuple):
    """Nodes that are kept for one blocked job over a span of time."""

    start_s: float
    end_s: float
    nodes: int
    """A bit mask."""
    job_id: str


class NodeCalendar:
    """Slurm's backfill: every blocked job books whole nodes, in turn, for its whole length.

    It lasts for one pass. A booking is worked out only once a later job could start.
    """

    def __init__(self, policy: QueueingPolicy, draft: Draft) -> None:
        self._policy = policy
        self._draft = draft
        self._bookings: list[_Booking] = []
        self._unbooked: deque[tuple[JobState, Options]] = deque()
        self._not_before_s: dict[Config, dict[float, float]] = {}
        """By length. Nodes only get scarcer in a pass, so a job as long cannot start sooner."""

    def serve(self, state: JobState, options: Options) -> None:
        """Start a job if that delays none before it, or else queue it for a booking."""
        draft = self._draft
        if obstacle := draft.over_quota(state, options):
            draft.decline_job(state, obstacle)
            return
        if any(self._start(state, config) for config in options):
            return
        self._unbooked.append((state, options))
        if self._bookings and any(map(draft.capacity.find, options)):
            first = self._bookings[0]
            draft.decline(state, options[0], BehindReservation(first.job_id, first.start_s))
        else:
            draft.decline(state, options[0], draft.capacity.shortage(options[0]))

    def _start(self, state: JobState, config: Config) -> bool:
        draft, length_s = self._draft, self._policy.length_s(state, config)
        while draft.capacity.find(free := self._unbooked_for(config, draft.now_s, length_s)):
            if self._unbooked:
                self._book(*self._unbooked.popleft())
                continue
            placement = draft.find(state, config, lambda node, _: free.eligible.allows(node))
            if placement:
                draft.start(state, config, placement)
            return bool(placement)
        return False

    def _book(self, state: JobState, options: Options) -> None:
        bookings = (self._earliest(state, config) for config in options)
        if booking := min(filter(None, bookings), key=lambda each: each.start_s, default=None):
            self._bookings.append(booking)

    def _earliest(self, state: JobState, config: Config) -> _Booking | None:
        now_s, length_s = self._draft.now_s, self._policy.length_s(state, config)
        known = self._not_before_s.setdefault(config, {})
        from_s = max((known[each] for each in known if each <= length_s), default=now_s)
        until_s, nodes = now_s + _WINDOW_S if self._bookings else inf, 0
        while from_s < until_s:
            ready_s, nodes = self._opening(self._unbooked_for(config, from_s, length_s), until_s)
            if ready_s <= from_s:
                break
            # Other nodes come free as bookings end.
            from_s = min([ready_s, *(b.end_s for b in self._bookings if b.end_s > from_s)])
        known[length_s] = from_s
        booking = _Booking(from_s, from_s + length_s, nodes, state.job.id)
        return booking if from_s < until_s else None

    def _opening(self, config: Config, until_s: float) -> tuple[float, int]:
        """When the running jobs leave it room, and on which nodes."""
        capacity, ends = self._draft.capacity, self._policy.timetable
        if placement := capacity.find(config):
            return self._draft.now_s, sum(1 << slot.node for slot in placement)
        if capacity.cluster.can_host(config):
            runs = takewhile(lambda run: ends.end_s[run] < until_s, ends.soonest_first())
            if opening := first_opening(capacity, config, runs):
                return ends.end_s[opening.leavers[-1]], sum(1 << node for node in opening.spare)
        return inf, 0

    def _unbooked_for(self, config: Config, from_s: float, length_s: float) -> Config:
        """The configuration, kept off the nodes that are booked in that time."""
        nodes = config.eligible.nodes
        for each in self._bookings:
            if each.start_s < from_s + length_s and from_s < each.end_s:
                nodes &= ~each.nodes
        return config._replace(eligible=Eligibility(nodes, config.eligible.cause))
