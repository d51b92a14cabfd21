"""Slurm's backfill: every blocked job books whole nodes, in turn, for its whole length."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from itertools import islice, takewhile
from math import ceil, floor, inf
from typing import NamedTuple

from shunter.model.job import Config
from shunter.model.reasons import BehindReservation
from shunter.model.site_rules import SchedulerRules
from shunter.policy.base import Options
from shunter.policy.indexes import BacklogGroup
from shunter.policy.queueing import QueueingPolicy
from shunter.state.draft import Draft
from shunter.state.entries import JobState
from shunter.state.outlook import first_opening

Starter = Callable[[JobState, Options, int], bool]
"""Starts a job in one of these options if it can do so off the nodes of that mask."""


class _Booking(NamedTuple):
    """Nodes that are kept for one blocked job, or by the site, over a span of time."""

    start_s: float
    end_s: float
    nodes: int
    """A bit mask."""
    job_id: str = ""
    reservation: int = -1


class NodeCalendar:
    """The bookings of one pass. Each is worked out only once a later job could start."""

    def __init__(
        self, policy: QueueingPolicy, draft: Draft, rules: SchedulerRules, start: Starter
    ) -> None:
        self._policy, self._draft, self._rules, self._start = policy, draft, rules, start
        self.first_window_s = rules.backfill_window_s
        """How far ahead the first blocked job may book."""
        reserved = policy.ledger.reservations
        self._bookings = [_Booking(*it[:3], "", it[3]) for it in reserved.ahead] if reserved else []
        self._booked_in = Counter[str]()
        self._unbooked: deque[tuple[JobState, Options]] = deque()
        self._not_before_s: dict[Config, dict[float, float]] = {}
        """By length. Nodes only get scarcer in a pass, so a job as long cannot start sooner."""
        self._too_long_s: dict[Options, float] = {}

    def serve(self, queue: Iterable[tuple[JobState, BacklogGroup]]) -> None:
        """Starts each job that delays none before it."""
        hopeful, tried = self._hopeful(self._policy.backlog.groups()), Counter[str]()
        for state, group in islice(queue, self._rules.backfill_jobs):
            if not hopeful:
                return
            tried[state.job.user] += 1
            if 0 < self._rules.backfill_jobs_per_user < tried[state.job.user]:
                continue
            if self._draft.quotas and self._draft.over_quota(state, group.options):
                hopeful.discard(group)
            elif group in hopeful and self._try(state, group.options):
                hopeful = self._hopeful(hopeful)
            else:
                self._unbooked.append((state, group.options))
                if group in hopeful and not self._is_short_enough(group):
                    hopeful = set(filter(self._is_short_enough, hopeful))

    def _hopeful(self, groups: Iterable[BacklogGroup]) -> set[BacklogGroup]:
        """Those of which a job might yet start."""
        draft, has_room, found = self._draft, dict[Options, bool](), set()
        for group in groups:
            if (room := has_room.get(group.options)) is None:
                room = has_room[group.options] = any(map(draft.capacity.find, group.options))
                if not room:
                    draft.decline_shape(group.options[0], draft.capacity.shortage(group.options[0]))
            if room and group.by_age and self._is_short_enough(group):
                found.add(group)
        return found

    def _is_short_enough(self, group: BacklogGroup) -> bool:
        return group.by_length[0][0] < self._too_long_s.get(group.options, inf)

    def _try(self, state: JobState, options: Options) -> bool:
        draft, length_s = self._draft, self._policy.length_s(state, options[0])
        if length_s >= self._too_long_s.get(options, inf):
            return False
        while True:
            booked = self._booked(state, draft.now_s, length_s)
            if not any(draft.capacity.find(each.off(booked)) for each in options):
                break
            if not self._unbooked:
                return self._start(state, options, booked)
            self._book(*self._unbooked.popleft())
        self._too_long_s[options] = length_s
        if first := next((each for each in self._bookings if each.job_id), None):
            draft.decline(state, options[0], BehindReservation(first.job_id, first.start_s))
        return False

    def _book(self, state: JobState, options: Options) -> None:
        partition = state.job.standing.partition
        if 0 < self._rules.backfill_reservations <= self._booked_in[partition]:
            return
        bookings = (self._earliest(state, config) for config in options)
        if booking := min(filter(None, bookings), key=lambda each: each.start_s, default=None):
            self._bookings.append(self._rounded(booking))
            self._booked_in[partition] += 1

    def _rounded(self, booking: _Booking) -> _Booking:
        if not (step_s := self._rules.backfill_resolution_s):
            return booking
        origin_s = self._policy.ledger.cluster.rules.origin_s
        start_s = floor((origin_s + booking.start_s) / step_s) * step_s - origin_s
        end_s = ceil((origin_s + booking.end_s) / step_s) * step_s - origin_s
        return booking._replace(start_s=start_s, end_s=end_s)

    def _earliest(self, state: JobState, config: Config) -> _Booking | None:
        now_s, length_s = self._draft.now_s, self._policy.length_s(state, config)
        known = self._not_before_s.setdefault(config._replace(caps=()), {})
        from_s = max((known[each] for each in known if each <= length_s), default=now_s)
        window_s = self._rules.backfill_window_s if self._booked_in else self.first_window_s
        until_s, nodes = now_s + window_s, 0
        while from_s < until_s:
            free = config.off(self._booked(state, from_s, length_s))
            ready_s, nodes = self._opening(free, until_s)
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

    def _booked(self, state: JobState, from_s: float, length_s: float) -> int:
        """The nodes that are kept from this job in that time."""
        nodes, own, until_s = 0, state.job.standing.reservation, from_s + length_s
        for start_s, end_s, kept, _, reservation in self._bookings:
            if start_s < until_s and from_s < end_s and reservation != own:
                nodes |= kept
        return nodes


def start_off(draft: Draft, state: JobState, options: Options, closed: int) -> bool:
    """A Starter that takes the first option with room."""
    for config in options:
        if placement := draft.find(state, config, lambda node, _: not closed >> node & 1):
            draft.start(state, config, placement)
            return True
    return False
