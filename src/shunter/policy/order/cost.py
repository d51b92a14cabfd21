"""The one measure: what a job's delay costs, for each device-second that it still needs."""

from collections.abc import Iterable
from math import inf

from shunter.estimate.time_left import TimeLeft
from shunter.model.cluster import Cluster
from shunter.model.job import Config, RunOption
from shunter.model.metrics import SHORTEST_FOR_SLOWDOWN_S
from shunter.model.references import Estimate
from shunter.model.settings import Objective
from shunter.policy import tuning


def urgency(waited_s: float, length_s: float) -> float:
    """What a second of a job's delay costs. It is 1 for a job that has not waited."""
    return float(1 + (waited_s / bearable_wait_s(length_s)) ** tuning.URGENCY_POWER)


def bearable_wait_s(length_s: float) -> float:
    return tuning.BEARABLE_WAIT * max(length_s, SHORTEST_FOR_SLOWDOWN_S)


def size_of(config: Config) -> float:
    return config.size or tuning.HOST_WORTH * len(config.parts)


class Completion:
    """Aims at mean completion time: Smith's rule, with the urgency as a job's weight."""

    has_horizon = False

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def cost(self, urgency: float, size: float, left: TimeLeft, horizon_s: float) -> float:
        return urgency / (size * (left.to_finish_s + tuning.START_UP_S))

    def horizon_s(self, jobs: Iterable[tuple[float, float]]) -> float:
        """The least possible makespan, from pairs of devices and time left, if it matters."""
        return inf

    def affordable(self, totals: dict[RunOption, Estimate]) -> dict[RunOption, Estimate]:
        return totals


class Makespan(Completion):
    """Shorter jobs go first, until a job's time nears the least possible makespan."""

    has_horizon = True

    def cost(self, urgency: float, size: float, left: TimeLeft, horizon_s: float) -> float:
        part = min((left.mean_s + tuning.START_UP_S) / (horizon_s + tuning.START_UP_S), 1.0)
        weight = part**-0.25 + tuning.CRITICAL_WEIGHT * part**4
        return float((weight / size**0.75) ** tuning.SPEED_POWER)

    def horizon_s(self, jobs: Iterable[tuple[float, float]]) -> float:
        work_s = longest_s = 0.0
        for devices, left_s in jobs:
            work_s, longest_s = work_s + round(devices * left_s), max(longest_s, left_s)
        return max(work_s / (sum(self._cluster.devices.values()) or 1), longest_s)


class Cost(Completion):
    """As completion time, among the options that cost little more than a job's cheapest."""

    def affordable(self, totals: dict[RunOption, Estimate]) -> dict[RunOption, Estimate]:
        costs = {
            option: self._price(option.config) * total.value for option, total in totals.items()
        }
        most = tuning.BEARABLE_COST * min(costs.values())
        return {option: total for option, total in totals.items() if costs[option] <= most}

    def _price(self, config: Config) -> float:
        """A kind without a price counts as the dearest. With none at all, device time is cost."""
        prices = self._cluster.prices
        return config.size * prices.get(config.kind, max(prices.values(), default=1.0))


OBJECTIVES: dict[Objective, type[Completion]] = {
    Objective.COMPLETION: Completion,
    Objective.MAKESPAN: Makespan,
    Objective.COST: Cost,
}
