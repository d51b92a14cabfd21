"""Packing for jobs that rounds do not move: a waiting job joins a running one."""

from collections.abc import Callable, Iterable

from shunter.model.job import Config
from shunter.policy.base import Policy
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Listener

TURNS_BEATEN_AT = 1.1
"""Two jobs that take turns keep half their speed each. A new pair must promise clearly more."""


class Packer(Listener):
    def __init__(self, policy: Policy, is_moved_by_rounds: Callable[[JobState], bool]) -> None:
        self._policy = policy
        self._is_moved_by_rounds = is_moved_by_rounds
        self.hosts: dict[Run, None] = {}
        self._reported: dict[Run, None] = {}
        policy.ledger.listeners.append(self)

    def split_slow_pairs(self, draft: Draft) -> None:
        """Once the one that would leave has had its minimum run time."""
        reported, self._reported = self._reported, {}
        for run in filter(self.hosts.__contains__, reported):
            partner = run.partner
            if partner and sum(self._kept(run.state, partner.state, run.config.kind)) < 1:
                newest_first = sorted((run, partner), key=lambda each: -each.id)
                if leaver := next((e for e in newest_first if e.state.job.preemptible), None):
                    if (safe_until_s := self._policy.safe_until_s(leaver)) <= draft.now_s:
                        draft.stop(leaver)
                    else:
                        self._reported[run] = None
                        draft.wake_at(safe_until_s)

    def pack(self, draft: Draft, state: JobState, options: Iterable[Config]) -> bool:
        """Put a waiting job beside the running one that suits it best, on its best kind."""
        pairs = self._policy.estimator.pairs
        for config in options:
            if config.kind not in state.job.pack_kinds or config.parts != (1,):
                continue
            if draft.over_quota(state, (config,)):
                continue
            fitting = [
                (sum(kept), -host.id, host)
                for host in self.hosts
                if host.config.kind == config.kind
                and not host.partner
                and draft.capacity.has_host_room(host.placement[0].node, config)
                and pairs.fit_together(state.job, host.state.job, config.kind)
                and min(kept := self._kept(state, host.state, config.kind)) > 0
            ]
            if fitting and max(fitting)[0] >= TURNS_BEATEN_AT:
                draft.start(state, config, max(fitting)[2].placement, packed=True)
                return True
        return False

    def takes(self, state: JobState) -> bool:
        return bool(state.job.pack_kinds) and not self._is_moved_by_rounds(state)

    def run_opened(self, run: Run) -> None:
        allowed = run.config.kind in run.state.job.pack_kinds and run.config.parts == (1,)
        if allowed and not run.sample and self.takes(run.state):
            self.hosts[run] = None

    def run_closed(self, run: Run) -> None:
        self.hosts.pop(run, None)

    def run_reported(self, run: Run) -> None:
        if run in self.hosts:
            self._reported[run] = None

    def _kept(self, one: JobState, other: JobState, kind: str) -> tuple[float, float]:
        kept = self._policy.estimator.pairs.kept
        return kept(one.job, other.job, kind), kept(other.job, one.job, kind)
