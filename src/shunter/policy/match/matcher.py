"""Applies AlloX's matching to the live queue: which waiting job should an idle device start?"""

from heapq import merge
from itertools import islice
from math import inf
from typing import NamedTuple

from shunter.model.cluster import Cluster
from shunter.model.job import WHOLE, Config
from shunter.policy.base import Options, Policy
from shunter.policy.indexes import BacklogGroup, Timetable
from shunter.policy.place.reservation import Ends
from shunter.state.capacity import Capacity
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Listener

_SHORTEST_IN_WINDOW = 56
_OLDEST_IN_WINDOW = 8


class Matching(NamedTuple):
    """The kind that each matched job should get, now or later."""

    now: list[tuple[JobState, Config]]
    """The first job of each idle device, shortest first."""
    later: list[tuple[JobState, Config]]
    until_s: float
    """When the first busy device should come free."""


class Matcher(Listener):
    """Matches a window of the waiting jobs, and remembers the matchings that started none."""

    def __init__(self, policy: Policy, timetable: Timetable) -> None:
        self._policy = policy
        self._timetable = timetable
        self._times_s: dict[JobState, dict[str, float]] = {}
        self._fruitless: dict[object, Matching] = {}
        policy.ledger.listeners.append(self)

    def match(self, groups: list[BacklogGroup], withheld_s: dict[str, float]) -> Matching:
        """`withheld_s` says for how long some kinds' idle devices must be taken as busy."""
        ledger, window = self._policy.ledger, _window(groups)
        kinds = list(dict.fromkeys(config.kind for group in groups for config in group.options))
        # Samples come and go far more often than jobs, and leave the answer as it was.
        key = (*window, *(ledger.capacity.free(kind) > 0 for kind in kinds), *withheld_s)
        if key in self._fruitless and self._fruitless[key].until_s > ledger.now_s:
            return self._fruitless[key]
        beyond = sum(len(group.by_age) for group in groups) - len(window)
        matching = self._solve(window, beyond, kinds, withheld_s)
        if not matching.now:
            self._fruitless[key] = matching
        return matching

    def job_dequeued(self, state: JobState) -> None:
        self._times_s.pop(state, None)

    def run_opened(self, run: Run) -> None:
        if not run.sample:
            self._fruitless.clear()

    run_closed = run_opened

    def _solve(
        self, window: list[JobState], beyond: int, kinds: list[str], withheld_s: dict[str, float]
    ) -> Matching:
        policy, ledger = self._policy, self._policy.ledger
        most = len(window)
        busy_s = busy_times(ledger.capacity, self._timetable, ledger.now_s, kinds, most, withheld_s)
        times_s = list(map(self._times, window))
        speeds = {kind: policy.estimator.kinds.speed(kind) for kind in kinds}
        devices = assign(times_s, busy_s, shared_out(beyond, speeds, ledger.cluster))
        now: list[tuple[JobState, Config]] = []
        later: list[tuple[JobState, Config]] = []
        for kind, free_in_s, queue in devices:
            for place, job in enumerate(queue):
                state = window[job]
                pair = state, next(config for config in state.configs if config.kind == kind)
                (later if place or free_in_s else now).append(pair)
        now.sort(key=lambda pair: self._times_s[pair[0]][pair[1].kind])
        wait_s = min((free_in_s for _, free_in_s, _ in devices if free_in_s), default=inf)
        return Matching(now, later, ledger.now_s + wait_s)

    def _times(self, state: JobState) -> dict[str, float]:
        if state not in self._times_s:
            run_s = self._policy.stay_s
            # Of two jobs that look alike, the older one goes first.
            age = 1 + 1e-10 * state.order
            self._times_s[state] = {each.kind: age * run_s(state, each) for each in state.configs}
        return self._times_s[state]


def shared_out(jobs: int, speeds: dict[str, float], cluster: Cluster) -> dict[str, float]:
    """Jobs beyond the window are delayed too. So many would follow on each device of a kind."""
    total = sum(speed * cluster.devices[kind] for kind, speed in speeds.items())
    return {kind: jobs * speed / total for kind, speed in speeds.items()}


def assign(
    times_s: list[dict[str, float]],
    busy_s: dict[str, list[float]],
    behind: dict[str, float],
) -> list[tuple[str, float, list[int]]]:
    """Each device's kind, how long it is still busy, and its jobs in running order."""
    # Imported here because SciPy takes longer to load than a small replay takes to run.
    from shunter.policy.match.assignment import BusyDevice, match

    kinds = list(busy_s)
    devices = [BusyDevice(index, s) for index, kind in enumerate(kinds) for s in busy_s[kind]]
    rows = [[times.get(kind, inf) for kind in kinds] for times in times_s]
    queues = match(rows, devices, [behind[kind] for kind in kinds])
    return [(kinds[kind], s, queue) for (kind, s), queue in zip(devices, queues, strict=True)]


def busy_times(
    capacity: Capacity,
    ends: Ends,
    now_s: float,
    kinds: list[str],
    most: int,
    withheld_s: dict[str, float],
) -> dict[str, list[float]]:
    """The delay term: how long the first few devices of each kind are still busy."""
    busy_s = {kind: [withheld_s.get(kind, 0.0)] * min(capacity.free(kind), most) for kind in kinds}
    short = {kind for kind in kinds if len(busy_s[kind]) < most}
    for run in ends.soonest_first():
        if not short:
            break
        if (kind := run.config.kind) in short:
            busy_s[kind] += [ends.end_s[run] - now_s] * run.config.devices
            if len(busy_s[kind]) >= min(most, capacity.cluster.devices[kind]):
                short.remove(kind)
    # A kind whose nodes have all failed still needs a slot, for jobs that have no other.
    return {kind: times or [1e9] for kind, times in busy_s.items()}


def is_matched(options: Options) -> bool:
    """The matching gives each job one whole device."""
    return all(config.parts == (1,) and config.share == WHOLE for config in options)


def _window(groups: list[BacklogGroup]) -> list[JobState]:
    """The jobs that are matched: the shortest, which run first, and always the oldest."""
    if sum(len(group.by_age) for group in groups) <= _SHORTEST_IN_WINDOW + _OLDEST_IN_WINDOW:
        return [state for group in groups for _, state in group.by_age]
    oldest = islice(merge(*(group.by_age for group in groups)), _OLDEST_IN_WINDOW)
    shortest = islice(merge(*(group.by_length for group in groups)), _SHORTEST_IN_WINDOW)
    return list(dict.fromkeys([entry[-1] for entry in oldest] + [entry[-1] for entry in shortest]))
