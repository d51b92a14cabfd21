"""Keeps a job that waits for its team's quota from being passed for ever by that team's others."""

from shunter.model.reasons import Behind, OverLimit, QuotaReason
from shunter.policy.base import Options
from shunter.state.draft import Draft
from shunter.state.entries import JobState
from shunter.state.quotas import Quotas


class QuotaLines:
    """Each team's first job to meet a quota in a pass. It holds no devices, and no other team."""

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
        if obstacle := self._quotas.obstacle(state.job, options[0]):
            self._first.setdefault((state.job.team, options[0].kind), (state, obstacle))

    def holds_back(self, draft: Draft, state: JobState, options: Options) -> bool:
        """Whether every option would use up what an earlier job of its team waits for."""
        if draft is not self._draft:
            self._draft, self._first = draft, {}
        job, ahead = state.job, state
        for config in options:
            ahead, obstacle = self._first.get((job.team, config.kind), (state, None))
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
