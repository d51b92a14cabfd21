"""Slurm's backfill: every blocked job books whole nodes, in turn, for its whole length."""

from collections import deque
from itertools import takewhile
from math import inf
from typing import NamedTuple

from shunter.model.job import Config, Eligibility
from shunter.model.reasons import BehindReservation
from shunter.policy.base import Options
from shunter.policy.queueing import QueueingPolicy
from shunter.state.draft import Draft
from shunter.state.entries import JobState
from shunter.state.outlook import first_opening

_WINDOW_S = 86400.0
"""Slurm's default bf_window. The first blocked job books however far ahead, so none starves."""


class _Booking(NamedTuple):
    start_s: float
    end_s: float
    nodes: int
    """A bit mask."""
    job_id: str


class NodeCalendar:
    """For one pass. A booking is worked out only once a later job could start."""

    def __init__(self, policy: QueueingPolicy, draft: Draft) -> None:
        self._policy = policy
        self._draft = draft
        self._bookings: list[_Booking] = []
        self._unbooked: deque[tuple[JobState, Options]] = deque()
        self._not_before_s: dict[Config, dict[float, float]] = {}
        """By length. Nodes only get scarcer in a pass, so a job as long cannot start sooner."""

    def serve(self, state: JobState, options: Options) -> None:
        """Start a job if that delays none before it, or else put it in line for a booking."""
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
        return (
            _Booking(from_s, from_s + length_s, nodes, state.job.id) if from_s < until_s else None
        )

    def _opening(self, config: Config, until_s: float) -> tuple[float, int]:
        """When the running jobs leave it room, and on which nodes."""
        capacity, end_s = self._draft.capacity, self._policy.timetable.end_s
        if placement := capacity.find(config):
            return self._draft.now_s, sum(1 << slot.node for slot in placement)
        if capacity.cluster.can_host(config):
            runs = takewhile(
                lambda run: end_s[run] < until_s, self._policy.timetable.soonest_first()
            )
            if opening := first_opening(capacity, config, runs):
                return end_s[opening.leavers[-1]], sum(1 << node for node in opening.spare)
        return inf, 0

    def _unbooked_for(self, config: Config, from_s: float, length_s: float) -> Config:
        """The configuration, kept off the nodes that are booked in that time."""
        nodes = config.eligible.nodes
        for each in self._bookings:
            if each.start_s < from_s + length_s and from_s < each.end_s:
                nodes &= ~each.nodes
        return config._replace(eligible=Eligibility(nodes, config.eligible.cause))
