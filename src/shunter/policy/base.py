"""What every policy is given, and what it must do."""

from abc import ABC, abstractmethod
from math import inf

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config, Way
from shunter.model.references import Estimate
from shunter.state.draft import Chooser, Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger, Listener

Options = tuple[Config, ...]
"""The configurations that a policy would give a job, the preferred one first."""


class Policy(Listener, ABC):
    """Reads the ledger and the estimator, and writes only to a draft."""

    needs_oracle = False
    """Whether it is defined on true durations, and so can only be simulated."""

    replans_on_progress = False
    """Whether a job's progress report alone calls for a pass."""

    interleaves = False
    """Whether jobs that share links get time shifts, where the operator does not say."""

    damps_outliers = False
    """Whether its forecasts from an owner's history discount the rare long run."""

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        self.ledger = ledger
        self.estimator = estimator
        self.settings = estimator.settings
        ledger.listeners.append(self)

    @abstractmethod
    def plan(self, draft: Draft) -> None:
        """Start and stop runs, and say why the jobs that are left must wait."""

    def chooser(self, network: Chooser | None) -> Chooser | None:
        """What picks a job's place, given what the network would pick. None is best fit."""
        return network

    def fastest_first(self, state: JobState) -> Options:
        if len(state.configs) == 1:
            return state.configs
        total_s = self.estimator.total_s
        return tuple(sorted(state.configs, key=lambda config: total_s(state.job, config.kind)))

    def ways(self, state: JobState) -> dict[Way, Estimate]:
        """Those that it would give a job, each with the whole job's time."""
        return self.estimator.ways(state)

    def safe_until_s(self, run: Run) -> float:
        """The end of the minimum run time, before which nobody takes a run's devices."""
        return run.start_s + self.settings.safe_s if run.launched else -inf

    def batch_size(self, state: JobState, config: Config) -> int | None:
        return state.job.batch_size

    def stay_s(self, state: JobState, config: Config) -> float:
        """How long the job would hold its devices if it started now."""
        return self._stay_given_s(state, self._estimate_total(state, config))

    def _estimate_total(self, state: JobState, config: Config) -> Estimate:
        return self.estimator.total(state.job, Way(config, self.batch_size(state, config)))

    def _stay_given_s(self, state: JobState, total: Estimate) -> float:
        restart_s = self.settings.restart_cost_s if state.stays else 0.0
        return restart_s + self.estimator.left(state, self.ledger.now_s) * total.value


def start_if_free(draft: Draft, state: JobState, options: Options) -> bool:
    for config in options:
        if placement := draft.find(state, config):
            draft.start(state, config, placement)
            return True
    return False
