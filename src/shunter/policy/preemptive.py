"""The frame of policies that rank all jobs and let a better one take a worse one's devices."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import takewhile
from math import inf

from sortedcontainers import SortedList

from shunter.estimate.estimator import Estimator
from shunter.model.reasons import Behind
from shunter.policy.base import Options, Policy
from shunter.policy.place.eviction import start_by_evicting
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

Rank = tuple[int, float]
"""Negated priority, then the policy's own measure. Lowest is best."""

_Shape = Options | tuple[Options, str, bool]
"""What decides whether a job can start. With quotas, so do its team and being preemptible."""


class PreemptivePolicy(Policy):
    """Only the best waiting job of each shape is tried, so a pass does not grow with the queue."""

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        self._waiting: dict[_Shape, SortedList[tuple[Rank, int, JobState]]] = {}
        self._waiting_ranks: dict[JobState, Rank] = {}
        self._running: SortedList[tuple[Rank, int, Run]] = SortedList()
        self._running_ranks: dict[Run, Rank] = {}
        self._awaited: dict[str, JobState] = {}
        """By kind, the best job that this pass could not start."""

    @abstractmethod
    def waiting_measure(self, state: JobState) -> float: ...

    @abstractmethod
    def running_measure(self, run: Run) -> float: ...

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
        return (run for _, _, run in takewhile(lambda e: e[0] > bar, reversed(self._running)))

    def takes_best_kind(self) -> bool:
        """Whether a job preempts for its fastest kind even though a slower one is free."""
        return False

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
        for group in [(config,) for config in options] if self.takes_best_kind() else [options]:
            for config in group:
                if placement := draft.find(state, config):
                    draft.start(state, config, placement)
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
        if (shape := self._shape(state)) not in self._waiting:
            self._waiting[shape] = SortedList()
        self._waiting[shape].add((rank, state.order, state))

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
