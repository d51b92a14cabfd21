"""Policies that rank all jobs and let a better one take a worse one's devices."""

from abc import abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count, takewhile
from math import inf

from sortedcontainers import SortedList

from shunter.estimate.estimator import Estimator
from shunter.model.reasons import Behind
from shunter.policy.base import Options, Policy, start_if_free
from shunter.policy.place.preemption import start_by_evicting
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

Rank = tuple[int, float]
"""Negated priority, then the policy's own measure. Lowest is best."""

_Waiting = tuple[Rank, int, JobState]
_Shape = Options | tuple[Options, str, bool]
"""What decides whether a job can start. With quotas, so do its team and being preemptible."""

_LEAST_GAIN_S = 1e-3

_THRESHOLDS = (3250.0, 7200.0)
"""Device-seconds after which a job drops a queue, as in the authors' simulator."""

_ROUNDING = 1e-3


class PreemptivePolicy(Policy):
    """The base of SRPT and Tiresias, which differ in the measure that ranks jobs.

    Only the best waiting job of each shape is tried, so a pass does not grow with the queue.
    """

    takes_best_kind = False
    """Whether a job preempts for its fastest kind even though a slower one is free."""

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._waiting: dict[_Shape, SortedList[_Waiting]] = defaultdict(SortedList)
        self._waiting_ranks: dict[JobState, Rank] = {}
        self._running: SortedList[tuple[Rank, int, Run]] = SortedList()
        self._running_ranks: dict[Run, Rank] = {}
        self._awaited: dict[str, JobState] = {}
        """By kind, the best job that this pass could not start."""

    @abstractmethod
    def waiting_measure(self, state: JobState) -> float: ...

    def running_measure(self, run: Run) -> float:
        return self.waiting_measure(run.state)

    def beats_above(self, waiting_measure: float) -> float:
        """The running measure above which a run gives way to a waiting job."""
        return waiting_measure

    def plan(self, draft: Draft) -> None:
        parked: set[_Shape] = set()
        self._awaited = {}
        while heads := [jobs[0] for shape, jobs in self._waiting.items() if shape not in parked]:
            for rank, _, state in sorted(heads):
                if self._start(draft, state, rank):
                    break
                parked.add(self._shape(state))
                for config in state.configs:
                    if not draft.over_quota(state, (config,)):
                        self._awaited.setdefault(config.kind, state)

    def safe_until_s(self, run: Run) -> float:
        """As published, these policies have no minimum run time."""
        return -inf

    def rerank(self, run: Run) -> None:
        PreemptivePolicy.run_closed(self, run)
        PreemptivePolicy.run_opened(self, run)

    def worse_than(self, rank: Rank) -> Iterator[Run]:
        """Preemptible runs that would give way, the worst first."""
        bar = rank[0], self.beats_above(rank[1])
        worse = takewhile(lambda e: e[0] > bar, reversed(self._running))
        return (run for own, _, run in worse if run.state.job.resumes or own[0] > rank[0])

    def _start(self, draft: Draft, state: JobState, rank: Rank) -> bool:
        options = self.fastest_first(state)
        if self._awaited and not state.job.preemptible:
            # It could not be made to give way later, so it leaves a higher priority's kinds alone.
            ahead = [self._awaited.get(config.kind, state).job for config in options]
            free = tuple(
                c for c, job in zip(options, ahead, strict=True) if job.priority <= -rank[0]
            )
            if not free:
                draft.decline(state, options[0], Behind(ahead[0].id))
                return False
            options = free
        for group in [(config,) for config in options] if self.takes_best_kind else [options]:
            if start_if_free(draft, state, group):
                return True
            for config in group:
                if start_by_evicting(draft, state, config, self.worse_than(rank)):
                    return True
        for config in self.fastest_first(state):
            if not draft.over_quota(state, (config,)):
                awaited = config not in options and Behind(self._awaited[config.kind].job.id)
                draft.decline(state, config, awaited or draft.capacity.shortage(config))
                break
        return False

    def _shape(self, state: JobState) -> _Shape:
        job = state.job
        return (state.configs, job.team, job.preemptible) if self.ledger.quotas else state.configs

    def job_queued(self, state: JobState) -> None:
        rank = self._waiting_ranks[state] = -state.job.priority, self.waiting_measure(state)
        self._waiting[self._shape(state)].add((rank, state.order, state))

    def job_dequeued(self, state: JobState) -> None:
        jobs = self._waiting[shape := self._shape(state)]
        jobs.remove((self._waiting_ranks.pop(state), state.order, state))
        if not jobs:
            del self._waiting[shape]

    def run_opened(self, run: Run) -> None:
        if run.state.job.preemptible:
            rank = self._running_ranks[run] = -run.state.job.priority, self.running_measure(run)
            self._running.add((rank, run.id, run))

    def run_closed(self, run: Run) -> None:
        if run.state.job.preemptible:
            self._running.remove((self._running_ranks.pop(run), run.id, run))


class Srpt(PreemptivePolicy):
    """Shortest remaining processing time first: an oracle, with no fairness.

    Jobs are ranked by the time left on their fastest kind, and move up when they can.
    """

    needs_oracle = True
    takes_best_kind = True

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._on_slower_kinds: dict[Run, None] = {}

    def waiting_measure(self, state: JobState) -> float:
        kind = self.fastest_first(state)[0].kind
        return self.estimator.remaining_s(state, kind, self.ledger.now_s)

    def running_measure(self, run: Run) -> float:
        # An end time less its restart, which stays put while a job runs on its fastest kind.
        restart_s = self.estimator.restart_s(run.state.job)
        return self.ledger.now_s + self.waiting_measure(run.state) - restart_s

    def beats_above(self, waiting_measure: float) -> float:
        return self.ledger.now_s + waiting_measure + _LEAST_GAIN_S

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
            bar_s = remaining_s(state, run.config.kind, draft.now_s) - self.estimator.restart_s(
                state.job
            )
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
                    placement := draft.capacity.find(config.off(draft.barred(state)))
                ):
                    draft.stop(run)
                    draft.start(state, config, placement)
                    return True
                if start_by_evicting(draft, state, config, self.worse_than(rank)):
                    return True
        return False

    def run_opened(self, run: Run) -> None:
        super().run_opened(run)
        if run.state.job.resumes and run.config != self.fastest_first(run.state)[0]:
            self._on_slower_kinds[run] = None

    def run_closed(self, run: Run) -> None:
        super().run_closed(run)
        self._on_slower_kinds.pop(run, None)


class Tiresias(PreemptivePolicy):
    """Tiresias (Gu et al., NSDI 2019): least attained service, in a few discrete queues.

    Within a queue, running jobs stay and waiting ones go in submit order.
    """

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._demotions: list[tuple[float, int, Run]] = []
        self._ties = count()

    def waiting_measure(self, state: JobState) -> float:
        return bisect_right(_THRESHOLDS, self._service(state) + _ROUNDING)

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
