"""Tiresias (Gu et al., NSDI 2019): least attained service, in a few discrete queues."""

from bisect import bisect_right
from heapq import heappop, heappush
from itertools import count

from shunter.estimate.estimator import Estimator
from shunter.policy.preemptive import PreemptivePolicy
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

_THRESHOLDS = (3250.0, 7200.0)
"""Device-seconds after which a job drops a queue, as in the authors' simulator."""

_ROUNDING = 1e-3


class Tiresias(PreemptivePolicy):
    """Within a queue, running jobs stay and waiting ones go in submit order."""

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._demotions: list[tuple[float, int, Run]] = []
        self._ties = count()

    def waiting_measure(self, state: JobState) -> float:
        return bisect_right(_THRESHOLDS, self._service(state) + _ROUNDING)

    def running_measure(self, run: Run) -> float:
        return self.waiting_measure(run.state)

    def plan(self, draft: Draft) -> None:
        demotions = self._demotions
        while demotions and demotions[0][0] <= draft.now_s:
            _, _, run = heappop(demotions)
            if run.state.run is run:
                self.rerank(run)
                self._await_demotion(run)
        super().plan(draft)
        while demotions and demotions[0][2].state.run is not demotions[0][2]:
            heappop(demotions)
        if demotions and self.ledger.waiting:
            draft.wake_at(demotions[0][0])

    def run_opened(self, run: Run) -> None:
        super().run_opened(run)
        if run.state.job.preemptible:
            self._await_demotion(run)

    def _service(self, state: JobState) -> float:
        return state.configs[0].size * state.served_by(self.ledger.now_s)

    def _await_demotion(self, run: Run) -> None:
        queue, size = int(self.running_measure(run)), run.state.configs[0].size
        if queue < len(_THRESHOLDS) and size:
            left_s = (_THRESHOLDS[queue] - self._service(run.state)) / size
            heappush(self._demotions, (self.ledger.now_s + left_s, next(self._ties), run))
