from heapq import heapify, heappop, heappush
from itertools import filterfalse

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config
from shunter.model.reasons import BehindReservation
from shunter.policy.base import Options, Policy
from shunter.policy.indexes import Backlog, BacklogGroup, LowerPriority, Timetable
from shunter.policy.place.preemption import preempt_or_decline
from shunter.policy.place.reservation import Reservation
from shunter.policy.place.teams import QuotaQueue
from shunter.state.capacity import NodeFilter
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

Rank = tuple[float, ...]


class QueueingPolicy(Policy):
    """The base of every policy that lets jobs run to their end.

    Groups take turns by priority and then `rank`. The first blocked job gets a reservation.
    """

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self.backlog = Backlog(ledger, self.options, self.length_s)
        self.timetable = Timetable(ledger, self._run_length_s)
        self._lower_priority = LowerPriority(ledger)
        self._quota_queue = QuotaQueue(ledger.quotas) if ledger.quotas else None
        self.reservation: Reservation | None = None

    def options(self, state: JobState) -> Options:
        return self.fastest_first(state)

    def length_s(self, state: JobState, config: Config) -> float:
        """The time for which the job is assumed to hold its devices."""
        return self.stay_s(state, config)

    def head(self, group: BacklogGroup) -> JobState:
        return group.oldest

    def rank(self, group: BacklogGroup, state: JobState) -> Rank:
        """Lowest first. It may rise during a pass, as its owner's jobs start."""
        return ()

    def permitted(self, draft: Draft, group: BacklogGroup, state: JobState) -> Options:
        """The group's options that this job may take now."""
        return group.options

    def plan(self, draft: Draft) -> None:
        self.reservation = None
        if not self.anything_could_start(draft):
            return
        turns = [self._turn(group, self.head(group)) for group in self.backlog.groups()]
        heapify(turns)
        while turns:
            turn = heappop(turns)
            _, group, state = turn
            if draft.actions and (fresh := self._turn(group, state))[0] > turn[0]:
                heappush(turns, fresh)
            elif not (options := self.permitted(draft, group, state)):
                continue
            elif self.try_start(draft, state, options):
                if group.by_age:
                    heappush(turns, self._turn(group, self.head(group)))
            elif (other := self.backfill_from(group, options)) and other is not state:
                heappush(turns, self._turn(group, other))

    def anything_could_start(self, draft: Draft) -> bool:
        """The quick way out of a pass on a full cluster."""
        capacity, shapes = draft.capacity, self.backlog.by_shape
        if any(capacity.find(config) for options in shapes for config in options):
            return True
        if shapes and self._must_visit_every_group():
            return True
        for options in shapes:
            draft.decline_shape(options[0], capacity.shortage(options[0]))
        return False

    def try_start(self, draft: Draft, state: JobState, options: Options) -> bool:
        """Start a job unless it would delay the reservation. If it is blocked, it may get it."""
        if self._quota_queue:
            if self._quota_queue.holds_back(draft, state, options):
                return False
            if not (admitted := self._quota_queue.admitted(state, options)):
                # It may still take the place of a lower priority under the same limit.
                started = self.evict_for(draft, state, options)
                if not started:
                    self._quota_queue.join(state, options)
                return started
            options = admitted
        fitting = False
        for config in options:
            if placement := draft.find(state, config):
                fitting = True
                if self.reservation and (beside := self._confinement(state, config)):
                    if not (placement := draft.find(state, config, beside)):
                        continue
                    self.reservation.charge(config, placement)
                draft.start(state, config, placement, batch_size=self.batch_size(state, config))
                return True
        if self.reservation and fitting:
            reason = BehindReservation(self.reservation.state.job.id, self.reservation.start_s)
            draft.decline(state, options[0], reason)
            return False
        if self.evict_for(draft, state, options):
            return True
        if not self.reservation:
            soonest = dict.fromkeys(options, 0.0)
            self.reservation = Reservation(state, soonest, draft.capacity, self.timetable)
        return False

    def may_start(self, state: JobState, config: Config) -> bool:
        """Whether quotas, free devices and the reservation allow it. Nothing is changed."""
        capacity, quotas = self.ledger.capacity, self.ledger.quotas
        if not capacity.find(config) or (quotas and quotas.obstacle(state.job, config)):
            return False
        beside = self._confinement(state, config)
        return not beside or bool(capacity.find(config, beside))

    def backfill_from(self, group: BacklogGroup, options: Options) -> JobState | None:
        """A job of the group that would be gone before the reserved time."""
        if self.reservation and len(group.by_age) > 1:
            for config in options:
                if self.ledger.capacity.find(config):
                    return group.oldest_that(lambda state: self.ends_in_time(state, config))  # noqa: B023
        return None

    def ends_in_time(self, state: JobState, config: Config) -> bool:
        assert self.reservation
        return self.ledger.now_s + self.length_s(state, config) <= self.reservation.start_s

    def _must_visit_every_group(self) -> bool:
        """Any might preempt for its priority, and guarantees defer to the order within a team."""
        has_teams = bool(self.ledger.quotas and self.ledger.quotas.has_teams)
        return has_teams or self._lower_priority.any_below(max(self.backlog.priorities))

    def _confinement(self, state: JobState, config: Config) -> NodeFilter | None:
        """Where a job must stay so as not to delay the reservation, if it would outlast it."""
        if self.reservation and not self.ends_in_time(state, config):
            return self.reservation.beside(config)
        return None

    def evict_for(self, draft: Draft, state: JobState, options: Options) -> bool:
        """Start it in place of lower priorities, or else record why it waits."""
        victims: list[Run] = []
        if self._lower_priority.any_below(state.job.priority):
            victims += self._lower_priority.below(state.job.priority)
            if self.reservation:
                victims = list(filterfalse(self.reservation.counts_on, victims))
        return preempt_or_decline(self, draft, state, dict.fromkeys(options, victims))

    def _turn(self, group: BacklogGroup, state: JobState) -> tuple[Rank, BacklogGroup, JobState]:
        return (-group.priority, *self.rank(group, state), state.order), group, state

    def _run_length_s(self, run: Run) -> float:
        if run.sample:
            return run.sample * self.estimator.total_s(run.state.job, run.config.kind)
        return self.length_s(run.state, run.config)
