"""What teams' quotas ask of a pass: order within a team, and making good the guarantees."""

from collections import Counter
from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from sortedcontainers import SortedDict

from shunter.model.job import Config
from shunter.model.reasons import (
    Behind,
    BehindReservation,
    OverCap,
    OverLimit,
    QuotaReason,
    WaitingForFaster,
)
from shunter.policy.base import Options, Policy
from shunter.policy.place.preemption import await_min_run, lost_work_s, preempt
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Listener
from shunter.state.quotas import Quotas

_GroupKey = tuple[str, int, Options, bool]


class QuotaQueue:
    """Keeps a job that waits for its team's quota from being passed for ever by its team.

    It knows each team's first job to meet a quota in a pass, and holds no devices or other team.
    """

    def __init__(self, quotas: Quotas) -> None:
        self._quotas = quotas
        self._draft: Draft | None = None
        self._first: dict[tuple[str, str], tuple[JobState, QuotaReason]] = {}
        """By team and kind."""

    def admitted(self, state: JobState, options: Options) -> Options:
        """An elastic job falls back on the size that it declared, which fits its quota in time."""
        job, obstacle = state.job, self._quotas.obstacle
        admitted = tuple(config for config in options if not obstacle(job, config))
        if not admitted and job.elastic:
            return tuple(config for config in state.configs if not obstacle(job, config))
        return admitted

    def join(self, state: JobState, options: Options) -> None:
        obstacle = self._quotas.obstacle(state.job, options[0])
        # As in Slurm, a job that meets a cap holds up no other.
        if obstacle and not isinstance(obstacle, OverCap):
            key = state.job.team, self._quotas.kind_of(options[0].kind)
            self._first.setdefault(key, (state, obstacle))

    def holds_back(self, draft: Draft, state: JobState, options: Options) -> bool:
        """Whether every option would use up what an earlier job of its team waits for."""
        if draft is not self._draft:
            self._draft, self._first = draft, {}
        job, ahead = state.job, state
        for config in options:
            key = job.team, self._quotas.kind_of(config.kind)
            ahead, obstacle = self._first.get(key, (state, None))
            if ahead is state or ahead.run or ahead.job.priority < job.priority:
                return False
            is_limit = isinstance(obstacle, OverLimit)
            if job.preemptible and not is_limit:
                return False
            is_own_limit = isinstance(obstacle, OverLimit) and obstacle.team == job.team
            if not is_own_limit and self._quotas.is_guaranteed(job, config):
                return False
        draft.decline(state, options[0], Behind(ahead.job.id))
        return True


class Reclaimer(Listener):
    """Makes good the teams' guarantees after any policy's pass.

    A job within its guarantee takes free devices, then those of borrowers.

    The policy goes first, and so still orders each team's own jobs. A borrower that it has only
    just started has not been launched, and gives way at no cost.
    """

    def __init__(self, policy: Policy, quotas: Quotas) -> None:
        self._policy = policy
        self._quotas = quotas
        self._groups: dict[_GroupKey, SortedDict[int, JobState]] = {}
        self._runs: dict[tuple[str, str], dict[Run, None]] = {}
        """By team and kind."""
        policy.ledger.listeners.append(self)

    def plan(self, draft: Draft) -> None:
        turns = list(map(self._turn, self._groups))
        heapify(turns)
        while turns:
            *_, key = heappop(turns)
            if key in self._groups and self._start(draft, self._groups[key].peekitem(0)[1]):
                # The policy's reasons and reservation are out of date.
                draft.wake_at(draft.now_s)
                if key in self._groups:
                    heappush(turns, self._turn(key))
        # Else a policy that keeps asking for what a guarantee takes back would never come to rest.
        draft.drop_if_futile()
        if not all(action.starts for action in draft.actions):
            # A stop frees quota, perhaps for a job that has had its turn.
            draft.wake_at(draft.now_s)

    def _turn(self, key: _GroupKey) -> tuple[int, int, _GroupKey]:
        order, state = self._groups[key].peekitem(0)
        return -state.job.priority, order, key

    def _start(self, draft: Draft, state: JobState) -> bool:
        policy, options = self._policy, self._claims(draft, state)
        for config in options:
            if placement := draft.find(state, config):
                draft.start(state, config, placement, batch_size=policy.batch_size(state, config))
                return True
        borrowers = {config: self._borrowers(state, config) for config in options}
        for config, runs in borrowers.items():
            for victims in self._orders(state, runs):
                if preempt(policy, draft, state, config, victims):
                    for run in (run for run in runs if not run.state.run):
                        draft.decline_job(run.state, Behind(state.job.id))
                    return True
        for config, runs in borrowers.items():
            for victims in self._orders(state, runs):
                if reason := await_min_run(policy, draft, state, config, victims):
                    draft.decline_job(state, reason)
        return False

    def _claims(self, draft: Draft, state: JobState) -> list[Config]:
        """Its guaranteed configurations, unless it waits for its own good or its own team's."""
        job, options = state.job, self._policy.fastest_first(state)
        options = tuple(each for each in options if self._quotas.is_guaranteed(job, each))
        match draft.reason(state) if options else None:
            case WaitingForFaster(kind):
                return [config for config in options if config.kind == kind]
            case Behind(job_id) | BehindReservation(job_id):
                ahead = self._policy.ledger.waiting.get(job_id)
                if ahead and ahead is not state and ahead.job.team == job.team:
                    return []
        return list(options)

    def _borrowers(self, state: JobState, config: Config) -> list[Run]:
        quotas, job, now_s = self._quotas, state.job, self._policy.ledger.now_s
        runs = [
            run
            for alike in self._runs.values()
            if quotas.has_claim(job, config, next(iter(alike)))
            for run in alike
            if run.state.job.preemptible or not run.launched
        ]
        return sorted(
            runs,
            key=lambda run: (
                run.config.kind != config.kind,
                run.launched,
                not quotas.is_wholly_borrowed(job, run),
                # A near team could claim the devices back from a far one: two stops for one.
                -quotas.distance(job, run),
                run.state.job.priority,
                lost_work_s(run, now_s),
                -run.id,
            ),
        )

    def _orders(self, state: JobState, runs: list[Run]) -> Iterator[list[Run]]:
        """A team gives up only so much, so if the cheapest runs lie scattered, go node by node."""
        if runs:
            yield runs
        if len(runs) > 1 and state.configs[0].devices > 1:
            capacity, offer = self._policy.ledger.capacity, Counter[int]()
            for run in runs:
                for node, devices in run.placement:
                    free = 0 if node in offer else capacity.free_on(node, run.config.kind)
                    offer[node] += len(devices) + free
            yield sorted(runs, key=lambda run: min((-offer[n], n) for n, _ in run.placement))

    def job_queued(self, state: JobState) -> None:
        if self._quotas.has_guarantee(state.job):
            self._groups.setdefault(_group_key(state), SortedDict())[state.order] = state

    def job_dequeued(self, state: JobState) -> None:
        if group := self._groups.get(key := _group_key(state)):
            del group[state.order]
            if not group:
                del self._groups[key]

    def run_opened(self, run: Run) -> None:
        self._runs.setdefault((run.state.job.team, run.config.kind), {})[run] = None

    def run_closed(self, run: Run) -> None:
        key = run.state.job.team, run.config.kind
        del self._runs[key][run]
        if not self._runs[key]:
            del self._runs[key]


def _group_key(state: JobState) -> _GroupKey:
    return state.job.team, state.job.priority, state.configs, state.job.preemptible
