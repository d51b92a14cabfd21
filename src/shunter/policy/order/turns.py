"""Whose turn it is, and which runs would give way to it.

Turns go by priority, the overdue, owners within their share, and then the cost of delay.
"""

from collections.abc import Callable, Collection, Iterator
from heapq import heapify, heappop, heappush
from math import inf
from typing import NamedTuple

from shunter.model.job import Config
from shunter.policy import tuning
from shunter.policy.cycle import Cycle
from shunter.policy.order.claims import Claim, PricedOption
from shunter.policy.order.owners import owner_of
from shunter.policy.order.queue import JobGroup, kinds_of
from shunter.policy.place.preemption import lost_work_s
from shunter.state.entries import JobState, Run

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
    cycle: Cycle, groups: Collection[JobGroup], keeps: Callable[[JobGroup], object] = bool
) -> Iterator[Turn]:
    """Each group's first job, and more of the group while they start or there is room for them."""
    ranked, value = cycle.queue.groups, cycle.cache.accounts.value
    has_rivals = len(groups) > 1 and len({group.owner for group in groups}) > 1

    def entry(group: JobGroup, at: int, place: int, excess: tuple[bool, ...] = ()) -> _Entry:
        rank, _, alike = ranked[group][at]
        age = alike.jobs[place].order
        return -group.priority, excess, rank, age, group.shape.is_sample, group, at, place

    heap, ahead, tried = [entry(group, 0, 0) for group in groups], _ahead(cycle), set[JobState]()
    heapify(heap)
    failures = 0
    while heap or ahead:
        if ahead and not (heap and ahead[-1].state.job.priority < -heap[0][0]):
            if (turn := ahead.pop()).state not in tried:
                tried.add(turn.state)
                yield turn
            continue
        _, known, _, _, is_sample, group, at, place = heappop(heap)
        if not keeps(group):
            continue
        # A group is taken to be within its share until it comes up, which most never do.
        pool = cycle.shares.of(group.shape.kinds) if has_rivals else None
        excess = pool.excess(group.owner, value(group.shape.options[0])) if pool else ()
        if excess > known and any(excess):
            heappush(heap, entry(group, at, place, excess))
            continue
        alike = ranked[group][at][2]
        if not (state := alike.jobs[place]).run and state not in tried:
            yield Turn(state, alike.claim, is_sample=is_sample)
            failures += not state.run
            if state.run or not is_sample:
                tried.add(state)
        if state.run and place + 1 < len(alike.jobs):
            heappush(heap, entry(group, at, place + 1))
        elif at + 1 < len(ranked[group]) and (
            state.run or (failures < tuning.MOST_TRIED and cycle.has_room(group.shape))
        ):
            heappush(heap, entry(group, at + 1, 0))
    # The jobs that they gave way to may have been unable to start.
    for turn in list(cycle.gave_way.values()):
        if not turn.state.run and any(map(cycle.draft.capacity.find, turn.claim.options)):
            yield turn


def _ahead(cycle: Cycle) -> list[Turn]:
    """Each owner's oldest job if it is overdue, and each reserved one whose time has come.

    The first to go comes last.
    """
    cache, now_s, found, next_s = cycle.cache, cycle.draft.now_s, [], inf
    for (priority, _), ranked in cycle.queue.by_wait.items():
        since_s, age, alike = ranked[0]
        if (due_s := cycle.overdue_at_s(alike.jobs[0])) <= now_s:
            found.append((priority, -since_s, -age, Turn(alike.jobs[0], alike.claim, True)))
        elif due_s < next_s:
            next_s = due_s
    cycle.draft.wake_at(next_s)
    for id in set(cycle.reserved_for.values()):
        if (state := cache.ledger.waiting.get(id)) and state in cycle.queue:
            claim = cycle.queue.claim(state)
            if any(map(cycle.draft.capacity.find, claim.options)):
                found.append((state.job.priority, -inf, -state.order, Turn(state, claim)))
    return [turn for *_, turn in sorted(found)]


def victims(
    cycle: Cycle, turn: Turn, config: Config, option: PricedOption, by_s: float
) -> list[Run]:
    """Lower priorities, then far cheaper equals that started by then. The least loss is first."""
    queue, now_s, job = cycle.queue, cycle.draft.now_s, turn.state.job
    if not (queue.resumable and job.may_preempt):
        return []
    ranked = [
        (priority, lost_work_s(run, now_s), cost, newness, run)
        for (priority, _), runs in queue.resumable.items()
        if priority < job.priority
        for cost, newness, run in runs
    ]
    equals = queue.resumable.get((job.priority, config.kind), [])
    taker, value, pool = owner_of(turn.state), cycle.cache.accounts.value(config), None
    for cost, newness, run in equals[: tuning.VICTIMS_A_DEVICE * (config.devices + 2)]:
        if turn.claim.margin * cost > tuning.OVER_SHARE * option.cost and not turn.is_overdue:
            break
        cycle.runs_weighed += 1
        if run.sample or not run.launched or run.start_s > by_s or _is_upheld(cycle, turn, run):
            continue
        if run.state.job.starts_over:
            continue
        held = queue.claim(run.state).options[run.config]
        margin = 1 + lost_work_s(run, now_s) / (held.run_s + tuning.START_UP_S)
        if (giver := owner_of(run.state)) != taker:
            pool = pool or cycle.shares.of(kinds_of(turn.claim.options))
            advantage = pool.advantage(taker, value, giver)
            margin /= tuning.OVER_SHARE**advantage
            margin *= pool.unearned(taker, value, turn.claim.urgency) if advantage < 0 else 1
        if turn.outranks(option, job.priority, held, margin):
            ranked.append((job.priority, cost * margin, cost, newness, run))
    return [run for *_, run in sorted(ranked) if run.state.run is run]


def _is_upheld(cycle: Cycle, turn: Turn, run: Run) -> bool:
    """Whether a round has let the run keep devices since this job lost its own.

    Only another round may reverse that. A pass counts fewer rivals, and the two would take turns.
    """
    state, round_s = turn.state, cycle.cache.memory.last_round.at_s
    bids = cycle.queue.choosers and state.job.resumes and not turn.is_overdue
    return bool(bids and state.runs and state.waiting_since_s <= run.start_s <= round_s)
