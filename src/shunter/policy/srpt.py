"""Shortest remaining processing time first: an oracle, with no fairness."""

from shunter.estimate.estimator import Estimator
from shunter.policy.place.eviction import start_by_evicting
from shunter.policy.preemptive import PreemptivePolicy
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

_LEAST_GAIN_S = 1e-3


class Srpt(PreemptivePolicy):
    """Jobs are ranked by the time left on their fastest kind, and move up when they can."""

    needs_oracle = True

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._on_slower_kinds: dict[Run, None] = {}

    def waiting_measure(self, state: JobState) -> float:
        kind = self.fastest_first(state)[0].kind
        return self.estimator.remaining_s(state, kind, self.ledger.now_s)

    def running_measure(self, run: Run) -> float:
        # An end time, which stays put while a job runs on its fastest kind.
        return self.ledger.now_s + self.waiting_measure(run.state)

    def beats_above(self, waiting_measure: float) -> float:
        return self.ledger.now_s + waiting_measure + self.settings.restart_cost + _LEAST_GAIN_S

    def takes_best_kind(self) -> bool:
        return True

    def plan(self, draft: Draft) -> None:
        for run in self._on_slower_kinds:
            self.rerank(run)
        # Waiting jobs go first, but one of them gives way to a shorter job that moves up.
        super().plan(draft)
        while self._move_one_up(draft):
            super().plan(draft)

    def _move_one_up(self, draft: Draft) -> bool:
        remaining_s = self.estimator.remaining_s
        for run in sorted(self._on_slower_kinds, key=self._running_ranks.__getitem__):
            state = run.state
            rank = -state.job.priority, self.waiting_measure(state)
            bar_s = remaining_s(state, run.config.kind, draft.now_s) - self.settings.restart_cost
            for config in self.fastest_first(state):
                if remaining_s(state, config.kind, draft.now_s) >= bar_s - _LEAST_GAIN_S:
                    break
                quotas = draft.quotas
                if quotas and not (
                    quotas.is_borrowing(run) or quotas.is_guaranteed(state.job, config)
                ):
                    # It would give up devices that are safe for ones that anybody may take.
                    continue
                if not draft.over_quota(state, (config,)) and (
                    placement := draft.capacity.find(config)
                ):
                    draft.stop(run)
                    draft.start(state, config, placement)
                    return True
                if start_by_evicting(draft, state, config, self.worse_than(rank)):
                    return True
        return False

    def run_opened(self, run: Run) -> None:
        super().run_opened(run)
        if run.state.job.preemptible and run.config != self.fastest_first(run.state)[0]:
            self._on_slower_kinds[run] = None

    def run_closed(self, run: Run) -> None:
        super().run_closed(run)
        self._on_slower_kinds.pop(run, None)
