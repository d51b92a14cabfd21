"""Packing for jobs that rounds do not move: a waiting job joins a running one."""

from collections.abc import Iterable

from shunter.estimate.pairs import Pairs
from shunter.model.job import Config
from shunter.policy import tuning
from shunter.policy.cycle import Cycle
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run

TURNS_BEATEN_AT = 1.1
"""Two jobs that take turns keep half their speed each. A new pair must promise clearly more."""


def pack_and_split(cycle: Cycle, pairs: Pairs, safe_s: float) -> None:
    draft, moves = cycle.draft, cycle.cache.appraiser.moves
    hosts = [run for run in draft.runs if run.state.job.pack_kinds and not moves(run.state)]
    _split_slow_pairs(draft, hosts, pairs, safe_s)
    hosts = [run for run in hosts if run.state.run is run]
    for *_, alike in cycle.queue.packers.get(False, [])[: tuning.MOST_TRIED]:
        for state in alike.jobs:
            if not (state.run or _pack(draft, state, alike.claim.options, hosts, pairs)):
                break


def _pack(
    draft: Draft, state: JobState, options: Iterable[Config], hosts: list[Run], pairs: Pairs
) -> bool:
    """Put a waiting job beside the running one that suits it best, on its best kind."""
    for config in options:
        if not _can_share(state, config) or draft.over_quota(state, (config,)):
            continue
        fitting = [
            (sum(kept), -host.id, host)
            for host in hosts
            if host.config.kind == config.kind
            and _can_share(host.state, host.config)
            and not (host.partner or host.sample)
            and draft.capacity.has_host_room(
                host.placement[0].node, config.off(draft.barred(state))
            )
            and pairs.fit_together(state.job, host.state.job, config.kind)
            and min(kept := _kept(pairs, state, host)) > 0
        ]
        if fitting and max(fitting)[0] >= TURNS_BEATEN_AT:
            draft.start(state, config, max(fitting)[2].placement, packed=True)
            return True
    return False


def _split_slow_pairs(draft: Draft, hosts: list[Run], pairs: Pairs, safe_s: float) -> None:
    """The newer one that can resume leaves, once it has had its minimum run time."""
    for run in sorted(hosts, key=lambda run: -run.id):
        partner = run.partner
        if partner and run.state.job.resumes and sum(_kept(pairs, run.state, partner)) < 1:
            if run.safe_until_s(safe_s) <= draft.now_s:
                draft.stop(run)
            draft.wake_at(run.safe_until_s(safe_s))


def _can_share(state: JobState, config: Config) -> bool:
    return config.kind in state.job.pack_kinds and config.parts == (1,)


def _kept(pairs: Pairs, state: JobState, run: Run) -> tuple[float, float]:
    one, other, kind = state.job, run.state.job, run.config.kind
    return pairs.kept(one, other, kind), pairs.kept(other, one, kind)
