"""What the default policy aims at: which of an owner's jobs goes first, and in which ways."""

from collections.abc import Sequence
from math import log

from shunter.model.job import Config, Way
from shunter.model.metrics import SHORTEST_FOR_SLOWDOWN_S
from shunter.model.references import Estimate
from shunter.model.settings import Objective
from shunter.policy.base import Options
from shunter.policy.order.backlog import Lane
from shunter.policy.queueing import QueueingPolicy
from shunter.policy.rounds.bidders import Prospect
from shunter.state.entries import JobState

_BEARABLE_SLOWDOWN = 3.0
_LEAST_SIZE = 0.1

START_UP_S = 60.0
"""Added to a length that jobs are ranked by, so that none counts as nothing."""

CRITICAL = 0.7
"""A job whose time is this share of the horizon decides the makespan."""

_URGENCY = 4.0
"""The weight added to a job as long as the horizon, beside its own weight of 1."""

_BEARABLE_COST = 1.1
"""Over that of a job's cheapest way."""


class Completion:
    """Little work goes first, and so does a job that has waited long for its size."""

    def __init__(self, policy: QueueingPolicy) -> None:
        self._policy = policy

    def begin_pass(self) -> None: ...

    def head(self, lane: Lane) -> JobState:
        oldest, shortest = lane.oldest, lane.shortest
        job = shortest.job
        # Forecasts from one owner's history differ only by when they were made.
        if shortest is oldest or not (job.sample_kinds or job.steps or shortest.done):
            return oldest
        return shortest if self.rank(lane, shortest) < self.rank(lane, oldest) else oldest

    def rank(self, lane: Lane, state: JobState) -> float:
        """A logarithm, lowest first."""
        policy = self._policy
        work_s = max(lane.options[0].size, _LEAST_SIZE) * (
            policy.backlog.length_s(state) + START_UP_S
        )
        wait_s = max(policy.ledger.now_s - state.job.submit_s - state.served_s, 0.0)
        return log(work_s / (wait_s + SHORTEST_FOR_SLOWDOWN_S))

    def weigh(self, prospects: Sequence[Prospect]) -> list[float]:
        """Less time left weighs more, and so does a job that is heading for a bad slowdown."""
        weights, now_s = [], self._policy.ledger.now_s
        for state, _, best_s in prospects:
            alone_s = max(best_s + state.served_by(now_s), SHORTEST_FOR_SLOWDOWN_S)
            slowdown = (now_s - state.job.submit_s + best_s) / alone_s
            pressure = 1 + (slowdown / _BEARABLE_SLOWDOWN) ** 2
            weights.append(pressure * (state.configs[0].size / best_s) ** 0.25)
        return weights

    def ways(self, totals: dict[Way, Estimate]) -> dict[Way, Estimate]:
        return totals

    def options(self, state: JobState, options: Options) -> Options:
        return options

    def permitted(self, state: JobState, options: Options) -> Options:
        """For a job that will never move."""
        return options


class Makespan(Completion):
    """Jobs that decide the makespan go first, on their best devices. The rest go shortest first."""

    horizon_s = 0.0
    """How long the work at hand must still take."""

    def begin_pass(self) -> None:
        policy, ledger = self._policy, self._policy.ledger
        longest_s = max((lane.by_length[-1][0] for lane in policy.backlog.lanes()), default=0.0)
        spread_s = policy.backlog.work_s / (sum(ledger.cluster.devices.values()) or 1)
        self.horizon_s = max(longest_s, spread_s, policy.timetable.last_end_s - ledger.now_s)

    def head(self, lane: Lane) -> JobState:
        length_s, _, longest = lane.by_length[-1]
        return longest if length_s >= CRITICAL * self.horizon_s else lane.shortest

    def rank(self, lane: Lane, state: JobState) -> float:
        length_s = self._policy.backlog.length_s(state)
        if length_s >= CRITICAL * self.horizon_s:
            return -log(1 + length_s)
        return log(1 + length_s * lane.options[0].size)

    def weigh(self, prospects: Sequence[Prospect]) -> list[float]:
        """Shorter jobs weigh more, until a job's time nears the least possible makespan."""
        work_s = sum(each.best_s * each.state.configs[0].size for each in prospects)
        devices = sum(self._policy.ledger.cluster.devices.values())
        horizon_s = max(work_s / devices, *(each.best_s for each in prospects))
        return [
            each.state.configs[0].size ** 0.25
            * ((horizon_s / each.best_s) ** 0.25 + _URGENCY * (each.best_s / horizon_s) ** 4)
            for each in prospects
        ]

    def permitted(self, state: JobState, options: Options) -> Options:
        """It declines a way in which it would outlast all the others."""
        times_s = {config: self._policy.stay_s(state, config) for config in options}
        bearable_s = max(self.horizon_s, 1.2 * min(times_s.values()))
        return tuple(config for config in options if times_s[config] <= bearable_s)


class Cost(Completion):
    """As completion time, among the ways that cost little more than a job's cheapest."""

    def ways(self, totals: dict[Way, Estimate]) -> dict[Way, Estimate]:
        costs = {way: self._price(way.config) * total.value for way, total in totals.items()}
        most = _BEARABLE_COST * min(costs.values())
        return {way: total for way, total in totals.items() if costs[way] <= most}

    def options(self, state: JobState, options: Options) -> Options:
        cheap = {way.config for way in self._policy.ways(state)}
        return tuple(config for config in options if config in cheap) or options

    def _price(self, config: Config) -> float:
        """A kind without a price counts as the dearest. With none at all, device time is cost."""
        prices = self._policy.ledger.cluster.prices
        return config.size * prices.get(config.kind, max(prices.values(), default=1.0))


OBJECTIVES: dict[Objective, type[Completion]] = {
    Objective.COMPLETION: Completion,
    Objective.MAKESPAN: Makespan,
    Objective.COST: Cost,
}
