"""Whose turn it is: by priority, the overdue, owners within their share, and the cost of delay."""

from collections.abc import Callable, Collection, Iterator
from heapq import heapify, heappop, heappush
from math import inf
from typing import NamedTuple

from shunter.policy import tuning
from shunter.policy.cycle import Cycle
from shunter.policy.order.claims import Claim, PricedOption
from shunter.policy.order.queue import JobGroup
from shunter.state.entries import JobState

_Entry = tuple[int, tuple[bool, ...], float, int, bool, JobGroup, int, int]


class Turn(NamedTuple):
    """A waiting job's chance to start."""

    state: JobState
    claim: Claim
    is_overdue: bool = False
    is_sample: bool = False

    @property
    def precedence(self) -> tuple[int, float]:
        """What no cost outweighs: its priority, and how long it has waited if it is overdue."""
        return self.state.job.priority, -self.state.waiting_since_s if self.is_overdue else -inf

    def outranks(
        self, wanted: PricedOption, priority: int, held: PricedOption, margin: float = 1.0
    ) -> bool:
        """Whether it may preempt a job of that priority which holds its devices so."""
        job = self.state.job
        if not job.may_preempt or priority != job.priority:
            return job.may_preempt and priority < job.priority
        if self.is_overdue:
            return not held.is_owed
        return wanted.cost > self.claim.margin * margin * held.cost


def order(
    cycle: Cycle, lines: Collection[JobGroup], keeps: Callable[[JobGroup], object] = bool
) -> Iterator[Turn]:
    """Each line's first job, and more of the line while they start or there is room for them."""
    groups, value = cycle.queue.lines, cycle.cache.accounts.value
    has_rivals = len(lines) > 1 and len({line.owner for line in lines}) > 1

    def entry(line: JobGroup, at: int, place: int, excess: tuple[bool, ...] = ()) -> _Entry:
        rank, _, group = groups[line][at]
        age = group.jobs[place].order
        return -line.priority, excess, rank, age, line.shape.is_sample, line, at, place

    heap, ahead, tried = [entry(line, 0, 0) for line in lines], _ahead(cycle), set[JobState]()
    heapify(heap)
    failures = 0
    while heap or ahead:
        if ahead and not (heap and ahead[-1].state.job.priority < -heap[0][0]):
            if (turn := ahead.pop()).state not in tried:
                tried.add(turn.state)
                yield turn
            continue
        _, known, _, _, is_sample, line, at, place = heappop(heap)
        if not keeps(line):
            continue
        # A line is taken to be within its share until it comes up, which most never do.
        pool = cycle.shares.of(line.shape.kinds) if has_rivals else None
        excess = pool.excess(line.owner, value(line.shape.options[0])) if pool else ()
        if excess > known and any(excess):
            heappush(heap, entry(line, at, place, excess))
            continue
        group = groups[line][at][2]
        if not (state := group.jobs[place]).run and state not in tried:
            yield Turn(state, group.claim, is_sample=is_sample)
            failures += not state.run
            if state.run or not is_sample:
                tried.add(state)
        if state.run and place + 1 < len(group.jobs):
            heappush(heap, entry(line, at, place + 1))
        elif at + 1 < len(groups[line]) and (
            state.run or (failures < tuning.MOST_TRIED and cycle.has_room(line.shape))
        ):
            heappush(heap, entry(line, at + 1, 0))


def _ahead(cycle: Cycle) -> list[Turn]:
    """Each owner's oldest job if it is overdue, and each reserved one whose time has come.

    The first to go comes last.
    """
    cache, now_s, found, next_s = cycle.cache, cycle.draft.now_s, [], inf
    patience_s = tuning.OVERDUE_S + cycle.queue.work_s / (cache.accounts.devices or 1)
    for (priority, owner), groups in cycle.queue.by_wait.items():
        since_s, age, group = groups[0]
        due_s = max(since_s + patience_s, cache.memory.next_overdue_s.get(owner, -inf))
        if due_s <= now_s:
            found.append((priority, -since_s, -age, Turn(group.jobs[0], group.claim, True)))
        elif due_s < next_s:
            next_s = due_s
    cycle.draft.wake_at(next_s)
    for id in set(cycle.reserved_for.values()):
        if (state := cache.ledger.waiting.get(id)) and state in cycle.queue:
            claim = cycle.queue.claim(state)
            if any(map(cycle.draft.capacity.find, claim.options)):
                found.append((state.job.priority, -inf, -state.order, Turn(state, claim)))
    return [turn for *_, turn in sorted(found)]
