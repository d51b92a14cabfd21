"""The default policy."""

from math import inf

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config, Way
from shunter.model.references import Estimate, Origin
from shunter.model.settings import Objective
from shunter.policy.base import Options
from shunter.policy.match.kind_choice import KindChoice
from shunter.policy.match.sampler import Sampler
from shunter.policy.order.backlog import Lane
from shunter.policy.order.fair_weights import fair_weights
from shunter.policy.order.fairness import Fairness
from shunter.policy.order.objectives import OBJECTIVES
from shunter.policy.order.overdue import Overdue
from shunter.policy.order.turns import Turn, Turns
from shunter.policy.parts import Parts
from shunter.policy.place.displacement import Displacer
from shunter.policy.place.least_waste import LeastWaste
from shunter.policy.place.reservation import Reservation
from shunter.policy.queueing import QueueingPolicy
from shunter.policy.rounds.bidders import Prospect
from shunter.state.draft import Chooser, Draft
from shunter.state.entries import JobState
from shunter.state.ledger import Ledger

_NEAR_S = 2 * 3600.0
"""Any gang may reserve this far ahead, and a large one keeps that against whoever comes."""

_EARNED = 0.5
"""Of the time that a gang has waited: how far ahead it may reserve beyond that."""

_OWED_WEIGHT = 4.0
"""In a round, over the weightiest job's, so that it wins even a slow kind."""

_TURNS_TRIED = 128
"""For backfill or displacement in one pass, like Slurm's bf_max_job_test."""

_SLIP = 2.0
"""Where lengths come from history, a reservation waits for the slowest of many rough guesses."""

_LIKE_JOBS_SPREAD = 1.5
"""A looser forecast than one from like jobs does not overrule a time limit."""


class Shunter(QueueingPolicy):
    """Owners take fair turns, with backfill. Rounds move, resize and pack jobs that allow it."""

    replans_on_progress = True
    interleaves = True
    damps_outliers = True

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._objective = OBJECTIVES[self.settings.objective](self)
        self._fairness = Fairness(ledger, estimator)
        self._overdue = Overdue(self)
        self._sampler = Sampler(self)
        self._kinds = KindChoice(self)
        self._displacer = Displacer(self, self._fairness, self._overdue.is_owed)
        self._parts = Parts(self, self._weigh)
        self._gang: JobState | None = None
        """The last to hold the reservation, if it is large."""
        self._too_far_s: dict[Options, float] = {}
        """In this pass, times by which a shape is known not to fit."""

    def chooser(self, network: Chooser | None) -> Chooser:
        self._places = LeastWaste(self.ledger, network)
        return self._places.choose

    def plan(self, draft: Draft) -> None:
        self._parts.before_queue(draft)
        self._sampler.start_samples(draft)
        self.reservation = None
        if self.ledger.waiting:
            self._objective.begin_pass()
            if self._has_business(draft):
                self._serve_queue(draft)
        self._parts.after_queue(draft, self._holds_rounds)
        if self.ledger.waiting and self._displaces:
            draft.wake_at(self._displacer.next_review_s)

    def options(self, state: JobState) -> Options:
        if self._parts.resizes(state):
            return self._parts.sizes(state)
        if not self.settings.choose_kind:
            return state.configs
        return self._objective.options(state, self.fastest_first(state))

    def ways(self, state: JobState) -> dict[Way, Estimate]:
        return self._objective.ways(self.estimator.ways(state))

    def head(self, lane: Lane) -> JobState:
        return self._objective.head(lane)

    def batch_size(self, state: JobState, config: Config) -> int | None:
        return self._parts.batch_size(state, config)

    def sample_fraction(self, state: JobState, config: Config) -> float | None:
        return self._parts.sample_if_unfamiliar(state, config)

    def ends_in_time(self, state: JobState, config: Config) -> bool:
        """A forecast will do until the reserved job is overdue. Then only a time limit will."""
        reserved, limit_s = self.reservation, state.job.time_limit_s
        assert reserved
        gap_s = reserved.start_s - self.ledger.now_s
        if gap_s == inf or (limit_s is not None and limit_s - state.served_s <= gap_s):
            return True
        if reserved.is_firm and (limit_s or self._overdue.trusts_no_forecast(reserved.state)):
            return False
        total = self._estimate_total(state, config)
        if limit_s and total.spread > _LIKE_JOBS_SPREAD:
            return False
        slip = _SLIP if total.origin is Origin.HISTORY else 1
        return self._stay_given_s(state, total) <= gap_s * slip

    def reserve(
        self, draft: Draft, state: JobState, options: Options, is_overdue: bool
    ) -> Reservation | None:
        """A gang keeps devices idle only for as long as its own wait has earned."""
        held = Reservation(state, options, draft.capacity, self.timetable, is_firm=is_overdue)
        is_idle = any(draft.capacity.free(each.kind) for each in options if each.devices > 1)
        if held.is_firm or self._holds_rounds or not is_idle:
            return held
        until_s = draft.now_s + max(_NEAR_S, _EARNED * (draft.now_s - state.waiting_since_s))
        if until_s > self._too_far_s.get(options, 0.0) and held.is_within(until_s):
            return held
        self._too_far_s[options] = max(until_s, self._too_far_s.get(options, 0.0))
        return None

    def evict_for(self, draft: Draft, state: JobState, options: Options, is_overdue: bool) -> bool:
        return super().evict_for(draft, state, options, is_overdue) or (
            self._displaces and self._displacer.start(draft, state, options, is_overdue)
        )

    @property
    def _holds_rounds(self) -> bool:
        return self._parts.has_choices or self.settings.objective is Objective.MAKESPAN

    @property
    def _displaces(self) -> bool:
        return bool(self._displacer.runs) and self.settings.rounds and not self._holds_rounds

    def _has_business(self, draft: Draft) -> bool:
        """Whether a job could start, or needs the reservation although it cannot."""
        if self.anything_could_start(draft) or self._displaces:
            return True
        if self.reservation:
            return False
        # One that cannot resume bids in a round only as the holder of the reservation.
        lanes = self.backlog.lanes() if self._holds_rounds and self._parts.is_round_due else ()
        if any(not lane.key.preemptible for lane in lanes):
            return True
        shapes = () if self._waiting_gang() else (options[0] for options in self.backlog.by_shape)
        return any(
            self._overdue.is_large(each) and draft.capacity.free(each.kind) for each in shapes
        )

    def _waiting_gang(self) -> JobState | None:
        gang = self._gang
        return gang if gang and gang.job.id in self.ledger.waiting else None

    def _serve_queue(self, draft: Draft) -> None:
        self._kinds.begin_pass()
        self._too_far_s = {}
        levels: dict[int, list[Lane]] = {}
        for lane in self.backlog.lanes():
            levels.setdefault(lane.priority, []).append(lane)
        for priority in sorted(levels, reverse=True):
            lanes = levels[priority]
            self._serve_overdue(draft, lanes)
            gang = self._waiting_gang()
            if gang and gang.job.priority == priority and not self.reservation:
                self._keep_reservation(draft, gang)
            self._take_turns(draft, lanes)
        if held := self.reservation:
            self._gang = held.state if self._overdue.is_large(held.options[0]) else None

    def _take_turns(self, draft: Draft, lanes: list[Lane]) -> None:
        turns = Turns([turn for lane in lanes if (turn := self._turn_of(lane))], self._fairness)
        taken = 0
        while turns:
            taken, before = taken + 1, (draft.mark(), bool(self.reservation))
            if taken % _TURNS_TRIED == 0 and self.only_backfill_is_left(draft):
                return
            following = self._take_turn(draft, turns.first)
            if (draft.mark(), bool(self.reservation)) != before and not self._has_business(draft):
                return
            turns.replace_first(following)

    def _serve_overdue(self, draft: Draft, lanes: list[Lane]) -> None:
        while not self.reservation and (state := self._overdue.most(lanes)):
            if not self.try_start(
                draft, state, self.backlog.lane_of(state).options, is_overdue=True
            ):
                break
            self._overdue.served(state)

    def _keep_reservation(self, draft: Draft, gang: JobState) -> None:
        self.try_start(draft, gang, self.backlog.lane_of(gang).options)
        if self.reservation and not self.reservation.is_within(draft.now_s + _NEAR_S):
            self.reservation = self._gang = None

    def _turn_of(self, lane: Lane, state: JobState | None = None) -> Turn | None:
        if not lane.by_age:
            return None
        state = state or self.head(lane)
        return Turn(self._objective.rank(lane, state), state.order, state, lane)

    def _take_turn(self, draft: Draft, turn: Turn) -> Turn | None:
        """Gives the lane's next turn in this pass, if it has one."""
        _, _, head, lane = turn
        state, options = head, lane.options
        if len(options) > 1:
            state, options = self._choose(draft, lane, head)
        if not options:
            return None
        if self.try_start(draft, state, options):
            return self._turn_of(lane)
        other = self.backfill_from(lane, options) if state is head else None
        return self._turn_of(lane, other) if other and other is not head else None

    def _choose(self, draft: Draft, lane: Lane, head: JobState) -> tuple[JobState, Options]:
        if not self.settings.choose_kind or self._parts.moves(head):
            return head, lane.options
        if self._parts.resizes(head):
            return head, self._objective.permitted(head, lane.options)
        if self._kinds.is_indifferent(head, lane.options):
            return head, self._places.least_first(draft, head, lane.options)
        if self.settings.objective is Objective.MAKESPAN:
            return head, self._objective.permitted(head, lane.options)
        return self._kinds.choose(draft, lane, head, lane.options)

    def _weigh(self, prospects: list[Prospect]) -> list[float]:
        states, weights = [each.state for each in prospects], self._objective.weigh(prospects)
        if self._fairness.has_rivals:
            weights = fair_weights(self._fairness, states, weights)
        for at, state in enumerate(states):
            if (size := state.configs[0].devices) > 1 and self._overdue.is_owed(state):
                weights[at] = _OWED_WEIGHT * size * max(weights)
        return weights
