"""The default policy."""

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config
from shunter.policy.allox import Allox
from shunter.policy.base import Options
from shunter.policy.order.backlog import Lane
from shunter.policy.parts import Parts
from shunter.policy.rounds.bidders import Prospect
from shunter.state.draft import Draft
from shunter.state.entries import JobState
from shunter.state.ledger import Ledger

_PATIENCE_S = 2 * 86400.0
"""A job that has waited this long goes first, under a reservation."""

_SHORTEST_FOR_SLOWDOWN_S = 600.0
_BEARABLE_SLOWDOWN = 3.0


class Shunter(Allox):
    """AlloX with backfill starts jobs. Rounds then move, resize and pack those that allow it."""

    replans_on_progress = True
    interleaves = True
    limits_fragmentation = True

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._parts = Parts(self, self._weigh)

    def plan(self, draft: Draft) -> None:
        self._parts.before_queue(draft)
        super().plan(draft)
        self._parts.after_queue(draft)

    def options(self, state: JobState) -> Options:
        if self._parts.resizes(state):
            return self._parts.sizes(state)
        return self.fastest_first(state) if self.settings.choose_kind else state.configs

    def batch_size(self, state: JobState, config: Config) -> int | None:
        return self._parts.batch_size(state, config)

    def sample_fraction(self, state: JobState, config: Config) -> float | None:
        return self._parts.sample_if_unfamiliar(state, config)

    def gang_options(self, lane: Lane) -> Options:
        return lane.options

    def is_matched(self, lane: Lane) -> bool:
        moves = self._parts.moves(lane.oldest)
        return self.settings.choose_kind and not moves and super().is_matched(lane)

    def start_one(self, draft: Draft, parked: set[Lane]) -> bool:
        if not self.reservation:
            lane = min(self.backlog.lanes(), key=lambda lane: (-lane.priority, lane.oldest.order))
            state = lane.oldest
            overdue = draft.now_s - state.job.submit_s - state.served_s >= _PATIENCE_S
            if overdue and self.try_start(draft, state, lane.options):
                return True
        return super().start_one(draft, parked)

    def _weigh(self, prospects: list[Prospect]) -> list[float]:
        """Less time left weighs more, and so does a job that is heading for a bad slowdown."""
        weights, now_s = [], self.ledger.now_s
        for state, _, best_s in prospects:
            alone_s = best_s + state.served_by(now_s)
            slowdown = (now_s - state.job.submit_s + best_s) / max(
                alone_s, _SHORTEST_FOR_SLOWDOWN_S
            )
            pressure = 1 + (slowdown / _BEARABLE_SLOWDOWN) ** 2
            weights.append(pressure * (state.configs[0].size / best_s) ** 0.25)
        return weights
