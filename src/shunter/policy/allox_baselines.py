"""The schedulers that the AlloX paper compares with. They learn speeds as AlloX does."""

from math import ceil

from shunter.estimate.estimator import Estimator
from shunter.model.job import NO_DEVICE, Config
from shunter.model.reasons import OverShare
from shunter.policy.allox import SamplingPolicy
from shunter.policy.base import Options
from shunter.policy.indexes import BacklogGroup
from shunter.policy.order.owners import Owner, owner_of
from shunter.policy.queueing import Rank
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger


class _LeastHeldFirst(SamplingPolicy):
    """The user who holds least goes next, with their shortest job."""

    def head(self, group: BacklogGroup) -> JobState:
        return group.shortest

    def rank(self, group: BacklogGroup, state: JobState) -> Rank:
        return max(self.held[group.owner].values(), default=0.0), self.backlog.length_s(state)

    def plan(self, draft: Draft) -> None:
        self.start_samples(draft)
        super().plan(draft)


class Drfs(_LeastHeldFirst):
    """Dominant resource fairness, shortest first, each job only on its fastest kind."""

    def options(self, state: JobState) -> Options:
        return self.fastest_first(state)[:1]


class Drff(Drfs):
    """Dominant resource fairness, first in first out, each job only on its fastest kind."""

    def head(self, group: BacklogGroup) -> JobState:
        return group.oldest

    def rank(self, group: BacklogGroup, state: JobState) -> Rank:
        return (max(self.held[group.owner].values(), default=0.0),)


class Drfa(_LeastHeldFirst):
    """Fair shares of one pool, in which a device counts as its kind's mean speed."""

    def charges(self, run: Run) -> dict[str, float]:
        return {"pool": run.config.size * self.estimator.kinds.speed(run.config.kind)}


class EqualShare(_LeastHeldFirst):
    """Every user seen so far owns an equal part of each kind, used or not."""

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._owners: set[Owner] = set()

    def job_queued(self, state: JobState) -> None:
        super().job_queued(state)
        self._owners.add(owner_of(state))

    def charges(self, run: Run) -> dict[str, float]:
        return {run.config.kind: run.config.size}

    def permitted(self, draft: Draft, group: BacklogGroup, state: JobState) -> Options:
        options = tuple(config for config in group.options if self._within_share(group, config))
        if not options:
            config = group.options[0]
            draft.decline(state, config, OverShare(config.kind, self._share(config.kind)))
        return options

    def _share(self, kind: str) -> int:
        return ceil(self.ledger.cluster.devices[kind] / len(self._owners))

    def _within_share(self, group: BacklogGroup, config: Config) -> bool:
        if config.kind == NO_DEVICE:
            return True
        held, share = self.held[group.owner][config.kind], self._share(config.kind)
        # A gang might never fit what is left of a share, so it borrows idle devices.
        return held < share if config.devices > 1 else held + config.size <= share
