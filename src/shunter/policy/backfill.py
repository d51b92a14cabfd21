"""EASY backfilling, alone and under Slurm's fair-share priority."""

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config
from shunter.policy.order.backlog import Lane
from shunter.policy.order.shares import DecayedUsage
from shunter.policy.queueing import QueueingPolicy, Rank
from shunter.state.entries import JobState
from shunter.state.ledger import Ledger

_HALF_LIFE_S = 7 * 86400.0
"""Slurm's default PriorityDecayHalfLife."""


class Backfill(QueueingPolicy):
    """Submit order. A job passes the blocked head only if its time limit shows that it may."""

    def length_s(self, state: JobState, config: Config) -> float:
        limit_s = state.job.time_limit_s
        if limit_s is None:
            return self.stay_s(state, config)
        return max(limit_s - state.served_by(self.ledger.now_s), 0.0)


class Fairshare(Backfill):
    """Slurm's Fair Tree with equal shares: the team that has used least, then its user."""

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._usage = DecayedUsage(ledger, _HALF_LIFE_S, lambda run: run.config.size)

    def rank(self, lane: Lane, state: JobState) -> Rank:
        return self._usage.used(lane.owner[0]), self._usage.used(lane.owner)
