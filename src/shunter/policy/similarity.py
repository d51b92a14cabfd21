"""Model-similarity scheduling (after Thanapol, 2024), aimed at makespan.

Each of its four parts has a switch in Settings: the choice of kind, resizing, rounds and packing.
"""

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config
from shunter.policy.base import Options
from shunter.policy.match.sampler import Sampler
from shunter.policy.order.backlog import Lane
from shunter.policy.order.objectives import CRITICAL, Makespan
from shunter.policy.parts import Parts
from shunter.policy.queueing import QueueingPolicy, Rank
from shunter.state.draft import Draft
from shunter.state.entries import JobState
from shunter.state.ledger import Ledger

_SHORTEST_WORTH_WASTE_S = 2 * 3600.0
_LEAST_EFFICIENCY_IF_CRITICAL = 0.45


class ModelSimilarity(QueueingPolicy):
    """The makespan objective, whoever owns the jobs."""

    replans_on_progress = True

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._makespan = Makespan(self)
        self._parts = Parts(self, self._makespan.weigh)
        self._sampler = Sampler(self)

    def plan(self, draft: Draft) -> None:
        self._parts.before_queue(draft)
        self._sampler.start_samples(draft)
        if self.ledger.waiting:
            self._makespan.begin_pass()
        super().plan(draft)
        self._parts.after_queue(draft)

    def options(self, state: JobState) -> Options:
        if not self._parts.resizes(state):
            return self.fastest_first(state) if self.settings.choose_kind else state.configs
        sizes = self._parts.sizes(state)
        horizon_s = self.timetable.last_end_s - self.ledger.now_s
        if self.stay_s(state, sizes[0]) < max(CRITICAL * horizon_s, _SHORTEST_WORTH_WASTE_S):
            return sizes
        return self._parts.sizes(state, _LEAST_EFFICIENCY_IF_CRITICAL)

    def batch_size(self, state: JobState, config: Config) -> int | None:
        return self._parts.batch_size(state, config)

    def head(self, lane: Lane) -> JobState:
        return self._makespan.head(lane)

    def rank(self, lane: Lane, state: JobState) -> Rank:
        return (self._makespan.rank(lane, state),)

    def permitted(self, draft: Draft, lane: Lane, state: JobState) -> Options:
        if len(lane.options) == 1 or self._parts.moves(state) or not self._has_a_choice(state):
            return lane.options
        return self._makespan.permitted(state, lane.options)

    def _has_a_choice(self, state: JobState) -> bool:
        return (self.settings.choose_kind and len(state.configs) > 1) or self._parts.resizes(state)

    def sample_fraction(self, state: JobState, config: Config) -> float | None:
        packs = self.settings.packing and state.job.pack_kinds
        if packs or self._has_a_choice(state):
            return self._parts.sample_if_unfamiliar(state, config)
        return None
