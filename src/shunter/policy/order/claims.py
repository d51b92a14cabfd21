"""A job's claim to devices: the cost of its delay, and how long it would hold each option.

The cost is the one measure: what a delay costs, for each device-second that the job still needs.
"""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from shunter.estimate.estimator import Estimator
from shunter.estimate.time_left import TimeLeft
from shunter.model.cluster import Cluster
from shunter.model.job import Config, RunOption
from shunter.model.metrics import SHORTEST_FOR_SLOWDOWN_S
from shunter.model.references import Estimate
from shunter.model.settings import Objective
from shunter.policy import tuning
from shunter.state.entries import JobState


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
        costs = {each: self._price(each.config) * total.value for each, total in totals.items()}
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


class PricedOption(NamedTuple):
    """One configuration as a job would use it."""

    run_s: float
    """How long it is expected to hold the devices."""
    high_s: float
    cost: float
    """The job's cost of delay, less where it would use these devices poorly."""
    batch_size: int | None = None
    is_owed: bool = False
    """Whether it has started overdue, and not yet run for long."""


Offers = dict[Config, PricedOption]


class Claim(NamedTuple):
    """One job's cost of delay and priced options, as worked out at one moment."""

    cost: float
    urgency: float
    left: TimeLeft
    options: Offers
    """The preferred one first. A run has only the one that it holds."""
    samples: dict[Config, float]
    """The fraction of the job to try on each kind that it is unfamiliar with."""
    margin: float
    """How many times an equal's cost its own must be to preempt it. Infinite if it never does."""
    made_s: float
    review_s: float


class Appraiser:
    """Works out claims from the estimator's present beliefs. It remembers nothing."""

    def __init__(self, estimator: Estimator, objective: Completion) -> None:
        self.objective = objective
        self._estimator = estimator
        self._settings = estimator.settings

    def claim(
        self, state: JobState, left: TimeLeft, now_s: float, horizon_s: float, owed_until_s: float
    ) -> Claim:
        job, run, served_s = state.job, state.run, state.served_by(now_s)
        waited_s, length_s = max(now_s - job.submit_s - left.done_s, 0.0), left.done_s + left.mean_s
        weight, size = urgency(waited_s, length_s), size_of(state.configs[0])
        cost = self.objective.cost(weight, size, left, horizon_s)
        if is_owed := owed_until_s > now_s:
            cost *= tuning.OWED_COST
        restart_s = self._estimator.restart_s(job) if state.runs and not run else 0.0
        most_s = state.limit_left_s(now_s)
        options = {}
        for (config, batch_size), slowdown in self._slowdowns(state, left, horizon_s).items():
            slowdown *= (run and run.sample) or 1.0
            efficiency = size / (size_of(config) * slowdown)
            options[config] = PricedOption(
                min(restart_s + left.mean_s * slowdown, most_s),
                min(restart_s + left.high_s * slowdown, most_s),
                cost * efficiency**tuning.SPEED_POWER,
                batch_size,
                is_owed,
            )
        if run:
            run_s = options[run.config].run_s
            change_s = run_s if state.done is not None else min(run_s, served_s)
            review_s = min(max(tuning.REVIEW_GROWTH * change_s, tuning.SHORTEST_REVIEW_S), run_s)
            if not job.preemptible:
                end_review_s = max(tuning.REVIEW_GROWTH * served_s, tuning.SHORTEST_END_REVIEW_S)
                review_s = min(run_s, end_review_s)
            elif (safe_s := run.start_s + self._settings.safe_s - now_s) > 0:
                review_s = min(review_s, safe_s)
            review_s = min(review_s, owed_until_s - now_s) if is_owed else review_s
        else:
            review_s = tuning.REVIEW_GROWTH * max(waited_s, bearable_wait_s(length_s))
        samples = self._samples(state) if job.sample_kinds and not run else {}
        # Sizes and makespans are for a round to settle.
        bids = self.moves(state) and (self.objective.has_horizon or self.resizes(state))
        margin = tuning.PREEMPTION_MARGIN if self._settings.rounds and not bids else inf
        review_at_s = now_s + max(review_s, 1.0)
        return Claim(cost, weight, left, options, samples, margin, now_s, review_at_s)

    def moves(self, state: JobState) -> bool:
        """Whether a poor start can be put right in a later round."""
        return self._settings.rounds and state.job.resumes

    def resizes(self, state: JobState) -> bool:
        return self._settings.resize and state.job.elastic is not None

    def round_patience_s(self, state: JobState, left: TimeLeft) -> float:
        if not state.job.resumes:
            return inf
        part = tuning.ROUND_PATIENCE_IF_ELASTIC if self.resizes(state) else tuning.ROUND_PATIENCE
        return part * left.mean_s

    def options(self, state: JobState) -> dict[RunOption, Estimate]:
        return self.objective.affordable(self._estimator.fitting_options(state))

    def _slowdowns(
        self, state: JobState, left: TimeLeft, horizon_s: float
    ) -> dict[RunOption, float]:
        """Each option's time, over that at its declared size on its fastest kind."""
        job, run, total = state.job, state.run, self._estimator.total
        if not job.elastic and (len(state.configs) == 1 or not self._settings.choose_kind):
            configs = (run.config,) if run else state.configs
            return {RunOption(config, job.batch_size): 1.0 for config in configs}
        best_s = min([total(job, RunOption(each, job.batch_size)).value for each in state.configs])
        if run:
            return {run.option: total(job, run.option).value / best_s}
        totals = self.options(state)
        fastest_first = sorted(totals, key=totals.__getitem__)
        slowdowns = {option: totals[option].value / best_s for option in fastest_first}
        critical_s = max(tuning.CRITICAL * horizon_s, tuning.SHORTEST_CRITICAL_S)
        is_critical = left.mean_s * min(slowdowns.values()) >= critical_s
        if self.resizes(state):
            # Until its scaling has been measured, the owner's own size is taken to be a sound one.
            is_guess = max(each.spread for each in totals.values()) > tuning.UNFAMILIAR_SPREAD
            sound = state.configs[0].size if is_guess and not self.moves(state) else 0
            least = tuning.CRITICAL_EFFICIENCY if is_critical else tuning.LEAST_EFFICIENCY
            slowdowns = _efficient(slowdowns, least, sound)
        if job.time_limit_s and job.name:
            slowdowns = self._within_limit(state, slowdowns)
        if self.moves(state):
            return slowdowns
        # It declines an option in which it would outlast all the other jobs.
        most = max(horizon_s / left.mean_s, tuning.BEARABLE_SLOWDOWN * min(slowdowns.values()))
        knows = self._estimator.knows_speed
        return {o: s for o, s in slowdowns.items() if s <= most or not knows(state, o.config.kind)}

    def _within_limit(
        self, state: JobState, slowdowns: dict[RunOption, float]
    ) -> dict[RunOption, float]:
        """Not the kinds on which its script is known to outlast its time limit, unless all are."""
        outlasts = self._estimator.by_script.outlasts_limit
        verdicts = {option: outlasts(state.job, option.config.kind) for option in slowdowns}
        if all(verdicts.values()):
            return slowdowns
        return {option: each for option, each in slowdowns.items() if not verdicts[option]}

    def _samples(self, state: JobState) -> dict[Config, float]:
        job, estimator, moves = state.job, self._estimator, self.moves(state)
        if moves and self.resizes(state):
            # Each of its runs reports its speed, and a sample would cost one more restart.
            return {}
        times = estimator.by_script.times(job)
        if times and sum(times.measured.values()) >= tuning.RUNS_TO_SKIP_SAMPLES:
            starts = len(self._settings.sample_fractions) * len(job.sample_kinds)
            if min(times.by_kind_s.values()) < starts * estimator.restart_s(job):
                return {}
        most = tuning.UNFAMILIAR_SPREAD_IF_MOVABLE if moves else tuning.UNFAMILIAR_SPREAD
        return {
            config: fraction
            for config in state.configs
            if estimator.total(job, RunOption(config, job.batch_size)).spread > most
            and (fraction := estimator.next_sample(job, config.kind, tuning.SAMPLE_S))
        }


def _efficient(
    slowdowns: dict[RunOption, float], least: float, sound: float
) -> dict[RunOption, float]:
    """Sizes that use their devices well, down to half the speed of each kind's quickest."""
    cheapest: dict[str, float] = {}
    for (config, _), slowdown in slowdowns.items():
        cheapest[config.kind] = min(cheapest.get(config.kind, inf), slowdown * config.size)
    quickest: dict[str, float] = {}
    return {
        option: slowdown
        for option, slowdown in slowdowns.items()
        if (size := option.config.size) <= sound
        or cheapest[option.config.kind] >= least * slowdown * size
        if slowdown <= 2 * quickest.setdefault(option.config.kind, slowdown)
    }
