"""Waiting jobs, grouped so that a pass visits groups instead of jobs."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sortedcontainers import SortedList

from shunter.model.job import Config
from shunter.policy.base import Options, Policy
from shunter.state.entries import JobState
from shunter.state.ledger import Listener

Owner = tuple[str, str]
"""Team and user."""

_SCAN_DEPTH = 50
"""How many of a lane's oldest jobs backfill tries, like Slurm's bf_max_job_user."""


def owner_of(state: JobState) -> Owner:
    return state.job.team, state.job.user


class BacklogGroupKey(NamedTuple):
    priority: int
    owner: Owner
    options: Options
    preemptible: bool


class BacklogGroup:
    """One owner's waiting jobs of one priority and shape. They differ only in age and length."""

    __slots__ = ("by_age", "by_length", "key", "options", "owner", "priority")

    def __init__(self, key: BacklogGroupKey) -> None:
        self.key = key
        self.priority, self.owner, self.options, _ = key
        self.by_age: SortedList[tuple[int, JobState]] = SortedList()
        self.by_length: SortedList[tuple[float, int, JobState]] = SortedList()

    @property
    def oldest(self) -> JobState:
        return self.by_age[0][1]

    @property
    def shortest(self) -> JobState:
        return self.by_length[0][2]

    def oldest_that(self, is_short_enough: Callable[[JobState], bool]) -> JobState | None:
        if not is_short_enough(self.shortest):
            return None
        front = (state for _, state in self.by_age.islice(0, _SCAN_DEPTH))
        return next(filter(is_short_enough, front), self.shortest)


class Backlog(Listener):
    def __init__(
        self,
        policy: Policy,
        options: Callable[[JobState], Options],
        length_s: Callable[[JobState, Config], float],
    ) -> None:
        self._options = options
        self._length_s = length_s
        self.by_shape: dict[Options, dict[BacklogGroupKey, BacklogGroup]] = {}
        self.priorities: Counter[int] = Counter()
        """How many lanes have each."""
        self._entries: dict[JobState, tuple[BacklogGroup, float]] = {}
        policy.ledger.listeners.append(self)

    def groups(self) -> Iterator[BacklogGroup]:
        for groups in self.by_shape.values():
            yield from groups.values()

    def length_s(self, state: JobState) -> float:
        """Its length on its preferred kind, as estimated when it was queued."""
        return self._entries[state][1]

    def job_queued(self, state: JobState) -> None:
        job = state.job
        key = BacklogGroupKey(job.priority, owner_of(state), self._options(state), job.preemptible)
        groups = self.by_shape.setdefault(key.options, {})
        if not (group := groups.get(key)):
            group = groups[key] = BacklogGroup(key)
            self.priorities[key.priority] += 1
        length_s = self._length_s(state, key.options[0])
        group.by_age.add((state.order, state))
        group.by_length.add((length_s, state.order, state))
        self._entries[state] = group, length_s

    def job_dequeued(self, state: JobState) -> None:
        group, length_s = self._entries.pop(state)
        group.by_age.remove((state.order, state))
        group.by_length.remove((length_s, state.order, state))
        if not group.by_age:
            groups = self.by_shape[group.options]
            del groups[group.key]
            self.priorities[group.priority] -= 1
            if not self.priorities[group.priority]:
                self.priorities.pop(group.priority)
            if not groups:
                del self.by_shape[group.options]
