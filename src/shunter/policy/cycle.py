from collections.abc import Iterable, Iterator
from functools import cached_property
from heapq import merge
from math import inf
from typing import TYPE_CHECKING

from shunter.model.job import Config
from shunter.model.reasons import BehindReservation, WaitingForFaster
from shunter.policy import tuning
from shunter.policy.cache import Cache
from shunter.policy.memory import LastRound
from shunter.policy.order.fairness import Shares, Want
from shunter.policy.order.owners import owner_of
from shunter.policy.order.queue import JobGroup, RoomNeeded, kinds_of
from shunter.policy.place.teams import QuotaQueue
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run

if TYPE_CHECKING:
    from shunter.policy.order.turns import Turn


class Cycle:
    """What the steps of one pass share: the draft, the cache, and facts that each start outdates.

    It is thrown away with its draft, unless that is committed.
    """

    def __init__(self, cache: Cache, draft: Draft) -> None:
        self.cache, self.queue, self.draft = cache, cache.queue, draft
        self.quota_queue = QuotaQueue(draft.quotas) if draft.quotas else None
        self.leaving_s: dict[Run, float] = {}
        """For the runs that it has started, and those that the reserved job could stop."""
        self.end_s: dict[Run, float] = {}
        """Of the runs that `soonest_first` has given."""
        self.overdue_starts: list[tuple[Run, float]] = []
        """Each with how long its owner's share of the cluster would take over its work."""
        self.reserved_for = cache.memory.reserved_for.copy()
        self.round: LastRound | None = None
        self.tries_all = cache.memory.next_search_s <= draft.now_s
        """Whether every group looks for victims in this pass."""
        self.runs_weighed = 0
        self.matched: dict[JobState, str] | None = None
        self.gave_way: dict[JobState, Turn] = {}
        """Those that left a free kind to a later job."""
        self.openings_s: dict[Config, float] = {}
        self._room: dict[RoomNeeded, bool] = {}
        self._counted = 0

    def has_room(self, shape: RoomNeeded) -> bool:
        if (room := self._room.get(shape)) is None:
            room = self._room[shape] = any(map(self.draft.capacity.find, shape.options))
        return room

    def may_start(self, group: JobGroup) -> bool:
        """Whether it has room, or might preempt. Quotas speak to every group in turn."""
        if (self.draft.quotas and self.draft.quotas.has_teams) or self.has_room(group.shape):
            return True
        if group.shape.is_sample or not (resumable := self.queue.resumable):
            return False
        is_new = self.queue.groups[group][0][2].claim.made_s == self.draft.now_s
        searches = (self.tries_all or is_new) and self.runs_weighed < tuning.MOST_RUNS_WEIGHED
        return searches or group.priority > min(resumable)[0]

    def overdue_at_s(self, state: JobState) -> float:
        """When it becomes overdue, if it is its owner's oldest by then."""
        cache = self.cache
        patience_s = tuning.OVERDUE_S + self.queue.work_s / (cache.accounts.devices or 1)
        next_s = cache.memory.next_overdue_s.get(owner_of(state), -inf)
        return max(state.waiting_since_s + patience_s, next_s)

    def note_start(self, run: Run, run_s: float, is_overdue: bool) -> None:
        self.leaving_s[run], self._room = self.draft.now_s + run_s, {}
        self.reserved_for = {k: id for k, id in self.reserved_for.items() if id != run.state.job.id}
        if is_overdue:
            work_s = run_s * self.cache.accounts.value(run.config)
            share = max(self.shares.of(kinds_of(run.state.configs)).share(owner_of(run.state)), 1.0)
            self.overdue_starts.append((run, work_s / share))

    @property
    def shares(self) -> Shares:
        shares, actions = self._shares, self.draft.actions
        for run, starts, _ in actions[self._counted :]:
            shares.add(owner_of(run.state), run.config, 1 if starts else -1)
        self._counted = len(actions)
        return shares

    def soonest_first(self) -> Iterator[Run]:
        committed, leaving_s = self.queue.by_end.get(None, []), self.leaving_s
        others = sorted([(end_s, run.id, run) for run, end_s in leaving_s.items()])
        rest = (entry for entry in committed if entry[2] not in leaving_s)
        for end_s, _, run in merge(others, rest) if others else committed:
            if run.state.run is run:
                self.end_s[run] = max(end_s, self.draft.now_s)
                yield run

    def decline_the_rest(self, passed_over: Iterable[JobState]) -> None:
        """Those that were kept from idle devices lack room, once later jobs have taken them."""
        shortage, find = self.draft.capacity.shortage, self.draft.capacity.find
        for state in passed_over if self.draft.actions else ():
            is_kept = isinstance(self.draft.reason(state), BehindReservation | WaitingForFaster)
            if is_kept and not any(map(find, self.queue.claim(state).options)):
                self.draft.decline(state, state.configs[0], shortage(state.configs[0]))
        for shape in self.queue.shapes:
            if not (shape.is_sample or self.has_room(shape)):
                self.draft.decline_shape(shape.asked, shortage(shape.options[0]))

    def shares_with(self, rivals: Iterable[Want]) -> Shares:
        """As of the last commit, among the waiting owners and these."""
        wanting = [*rivals, *((group.owner, group.shape.kinds) for group in self.queue.groups)]
        return Shares(self.cache.accounts, self.cache.memory, wanting, self.draft.now_s)

    @cached_property
    def _shares(self) -> Shares:
        return self.shares_with(())
