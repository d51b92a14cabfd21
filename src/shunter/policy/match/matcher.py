"""Applies AlloX's matching to the live queue: which waiting job should an idle device start?"""

from heapq import merge
from itertools import islice
from math import inf
from typing import NamedTuple

from shunter.model.job import WHOLE, Config
from shunter.policy.base import Policy
from shunter.policy.order.backlog import Lane
from shunter.policy.place.timetable import Timetable
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Listener

_SHORTEST_IN_WINDOW = 56
_OLDEST_IN_WINDOW = 8


class Matching(NamedTuple):
    now: list[tuple[JobState, Config]]
    """The first job of each idle device, shortest first."""
    later: list[tuple[JobState, Config]]
    until_s: float
    """When the first busy device should come free."""


class Matcher(Listener):
    def __init__(self, policy: Policy, timetable: Timetable) -> None:
        self._policy = policy
        self._timetable = timetable
        self._times_s: dict[JobState, dict[str, float]] = {}
        self._fruitless: dict[object, Matching] = {}
        policy.ledger.listeners.append(self)

    def match(self, lanes: list[Lane], withheld_s: dict[str, float]) -> Matching:
        """`withheld_s` says for how long some kinds' idle devices must be taken as busy."""
        ledger, window = self._policy.ledger, _window(lanes)
        kinds = list(dict.fromkeys(config.kind for lane in lanes for config in lane.options))
        # Samples come and go far more often than jobs, and leave the answer as it was.
        key = (*window, *(ledger.capacity.free(kind) > 0 for kind in kinds), *withheld_s)
        if key in self._fruitless and self._fruitless[key].until_s > ledger.now_s:
            return self._fruitless[key]
        beyond = sum(len(lane.by_age) for lane in lanes) - len(window)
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
        # Imported here because SciPy takes longer to load than a small replay takes to run.
        from shunter.policy.match.assignment import Device, match

        policy = self._policy
        times_s = [[times.get(kind, inf) for kind in kinds] for times in map(self._times, window)]
        busy_s = self._busy_times(kinds, len(window), withheld_s)
        devices = [Device(index, s) for index, kind in enumerate(kinds) for s in busy_s[kind]]
        # Jobs beyond the window are delayed too. Devices share them out by their mean speed.
        speeds = [policy.estimator.kinds.speed(kind) for kind in kinds]
        counts = [policy.ledger.cluster.devices[kind] for kind in kinds]
        total = sum(speed * count for speed, count in zip(speeds, counts, strict=True))
        queues = match(times_s, devices, [beyond * speed / total for speed in speeds])
        now: list[tuple[JobState, Config]] = []
        later: list[tuple[JobState, Config]] = []
        for device, queue in zip(devices, queues, strict=True):
            for place, job in enumerate(queue):
                state, kind = window[job], kinds[device.kind]
                pair = state, next(config for config in state.configs if config.kind == kind)
                (later if place or device.busy_s else now).append(pair)
        now.sort(key=lambda pair: self._times_s[pair[0]][pair[1].kind])
        wait_s = min((device.busy_s for device in devices if device.busy_s), default=inf)
        return Matching(now, later, policy.ledger.now_s + wait_s)

    def _times(self, state: JobState) -> dict[str, float]:
        if state not in self._times_s:
            stay_s = self._policy.stay_s
            # Of two jobs that look alike, the older one goes first.
            age = 1 + 1e-10 * state.order
            self._times_s[state] = {each.kind: age * stay_s(state, each) for each in state.configs}
        return self._times_s[state]

    def _busy_times(
        self, kinds: list[str], most: int, withheld_s: dict[str, float]
    ) -> dict[str, list[float]]:
        """The delay term: how long the first few devices of each kind are still busy."""
        ledger, end_s = self._policy.ledger, self._timetable.end_s
        busy_s = {k: [withheld_s.get(k, 0.0)] * min(ledger.capacity.free(k), most) for k in kinds}
        short = {kind for kind in kinds if len(busy_s[kind]) < most}
        for run in self._timetable.soonest_first():
            if not short:
                break
            if (kind := run.config.kind) in short:
                busy_s[kind] += [end_s[run] - ledger.now_s] * run.config.devices
                if len(busy_s[kind]) >= min(most, ledger.cluster.devices[kind]):
                    short.remove(kind)
        # A kind whose nodes have all failed still needs a slot, for jobs that have no other.
        return {kind: times or [1e9] for kind, times in busy_s.items()}


def is_matched(lane: Lane) -> bool:
    """The matching gives each job one whole device."""
    return all(config.parts == (1,) and config.share == WHOLE for config in lane.options)


def _window(lanes: list[Lane]) -> list[JobState]:
    """The jobs that are matched: the shortest, which run first, and always the oldest."""
    if sum(len(lane.by_age) for lane in lanes) <= _SHORTEST_IN_WINDOW + _OLDEST_IN_WINDOW:
        return [state for lane in lanes for _, state in lane.by_age]
    oldest = islice(merge(*(lane.by_age for lane in lanes)), _OLDEST_IN_WINDOW)
    shortest = islice(merge(*(lane.by_length for lane in lanes)), _SHORTEST_IN_WINDOW)
    return list(dict.fromkeys([entry[-1] for entry in oldest] + [entry[-1] for entry in shortest]))
