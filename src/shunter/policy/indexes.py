"""What the queueing policies keep beside the ledger: waiting jobs, victims and expected ends."""

from collections import Counter
from collections.abc import Callable, Container, Iterator
from heapq import heapify, heappop, heappush

from sortedcontainers import SortedList

from shunter.model.job import Config, Standing
from shunter.policy.base import Options
from shunter.policy.order.owners import Owner, owner_of
from shunter.policy.place.preemption import lost_work_s
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger, Listener

_SCAN_DEPTH = 50
"""How many of a group's oldest jobs backfill tries, like Slurm's bf_max_job_user."""


_Key = tuple[int, Owner, Options, bool, Standing]
"""A priority, an owner, a shape, whether the jobs are preemptible, and their standing."""

_LEAST_EXTENSION_S = 1.0


class BacklogGroup:
    """One owner's waiting jobs of one priority and shape. They differ only in age and length."""

    __slots__ = ("by_age", "by_length", "key", "options", "owner", "priority")

    def __init__(self, key: _Key) -> None:
        self.key = key
        self.priority, self.owner, self.options, *_ = key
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
    """Waiting jobs, grouped so that a pass visits groups instead of jobs."""

    def __init__(
        self,
        ledger: Ledger,
        options: Callable[[JobState], Options],
        length_s: Callable[[JobState, Config], float],
    ) -> None:
        self._options, self._length_s = options, length_s
        self.by_shape: dict[Options, dict[_Key, BacklogGroup]] = {}
        self.priorities: Counter[int] = Counter()
        """How many groups have each."""
        self._entries: dict[JobState, tuple[BacklogGroup, float]] = {}
        ledger.listeners.append(self)

    def groups(self) -> Iterator[BacklogGroup]:
        for groups in self.by_shape.values():
            yield from groups.values()

    def in_order(
        self,
        rank: Callable[[BacklogGroup, JobState], tuple[float, ...]],
        passed: Container[BacklogGroup] = (),
    ) -> Iterator[tuple[JobState, BacklogGroup]]:
        """By rank and then by age. Meanwhile the caller may start them, and add to `passed`."""
        turns = [(rank(it, it.oldest), it.oldest.order, it.oldest, it) for it in self.groups()]
        heapify(turns)
        while turns:
            _, order, state, group = heappop(turns)
            yield state, group
            if group in passed:
                continue
            if following := next(
                group.by_age.islice(group.by_age.bisect_right((order, state))), None
            ):
                heappush(turns, (rank(group, following[1]), *following, group))

    def length_s(self, state: JobState) -> float:
        """Its length on its preferred kind, as estimated when it was queued."""
        return self._entries[state][1]

    def job_queued(self, state: JobState) -> None:
        job = state.job
        options = self._options(state)
        key = job.priority, owner_of(state), options, job.preemptible, job.standing
        groups = self.by_shape.setdefault(options, {})
        if not (group := groups.get(key)):
            group = groups[key] = BacklogGroup(key)
            self.priorities[job.priority] += 1
        length_s = self._length_s(state, options[0])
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


class LowerPriority(Listener):
    """Preemptible runs, by priority."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._runs: dict[int, dict[int, Run]] = {}
        ledger.listeners.append(self)

    def any_below(self, priority: float) -> bool:
        return bool(self._runs) and min(self._runs) < priority

    def below(self, priority: int) -> Iterator[Run]:
        """The lowest priority first, then the least work lost, then the newest run."""
        now_s = self._ledger.now_s
        for level in sorted(self._runs):
            if level < priority:
                newest_first = reversed(self._runs[level].values())
                yield from sorted(newest_first, key=lambda run: lost_work_s(run, now_s))

    def run_opened(self, run: Run) -> None:
        if run.state.job.preemptible:
            self._runs.setdefault(run.state.job.priority, {})[run.id] = run

    def run_closed(self, run: Run) -> None:
        job = run.state.job
        if job.preemptible:
            del self._runs[job.priority][run.id]
            if not self._runs[job.priority]:
                del self._runs[job.priority]


class Timetable(Listener):
    """When each run is expected to end."""

    def __init__(self, ledger: Ledger, length_s: Callable[[Run], float]) -> None:
        self._ledger = ledger
        self._length_s = length_s
        self._ends: SortedList[tuple[float, int, Run]] = SortedList()
        self.end_s: dict[Run, float] = {}
        ledger.listeners.append(self)

    def soonest_first(self) -> Iterator[Run]:
        now_s = self._ledger.now_s
        while self._ends and self._ends[0][0] <= now_s:
            _, _, run = self._ends.pop(0)
            self._enter(run, now_s + max(self._overrun_s(run), _LEAST_EXTENSION_S))
        return (run for _, _, run in self._ends)

    def run_opened(self, run: Run) -> None:
        self._enter(run, self._ledger.now_s + self._length_s(run))

    def run_closed(self, run: Run) -> None:
        self._ends.remove((self.end_s.pop(run), run.id, run))

    def limit_changed(self, run: Run) -> None:
        self.run_closed(run)
        self.run_opened(run)

    def _overrun_s(self, run: Run) -> float:
        """How much longer a run that is past its expected end should take."""
        now_s, limit_s = self._ledger.now_s, run.state.job.time_limit_s
        again_s = now_s - run.start_s
        if limit_s is None:
            return again_s
        left_s = limit_s - run.state.served_by(now_s)
        return min(again_s, abs(left_s))

    def _enter(self, run: Run, end_s: float) -> None:
        self.end_s[run] = end_s
        self._ends.add((end_s, run.id, run))
