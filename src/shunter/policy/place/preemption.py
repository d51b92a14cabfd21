"""Preemption for a priority or a guarantee, losing as little work as it can."""

from collections.abc import Iterable, Mapping, Sequence

from shunter.model.job import Config
from shunter.model.reasons import Fragmented, NoFreeDevices, Reason, WaitingForMinRun
from shunter.policy.base import Policy
from shunter.policy.place.eviction import choose_victims, start_by_evicting
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run


def preempt(
    policy: Policy, draft: Draft, state: JobState, config: Config, victims: Sequence[Run]
) -> bool:
    """Start a job in place of the earliest `victims` that have had their minimum run time."""
    ripe = [run for run in victims if _safe_until_s(policy, run, state) <= draft.now_s]
    mark = draft.mark()
    if not start_by_evicting(draft, state, config, ripe, policy.batch_size(state, config)):
        return False
    if policy.settings.resize:
        for run in [action.run for action in draft.actions[mark:] if not action.starts]:
            _restart_smaller(draft, run)
    # The victims may fit elsewhere, and they have no turn in this pass.
    draft.wake_at(draft.now_s)
    return True


def preempt_or_decline(
    policy: Policy, draft: Draft, state: JobState, victims: Mapping[Config, Sequence[Run]]
) -> bool:
    """Start a job in the first option for which its victims make room, or record why it waits."""
    first, hopeful = next(iter(victims)), [each for each in victims.items() if each[1]]
    if any(preempt(policy, draft, state, *each) for each in hopeful):
        return True
    waits = [await_min_run(policy, draft, state, *each) for each in hopeful]
    if wait := next(filter(None, waits), None):
        draft.decline(state, first, wait)
    elif obstacle := draft.over_quota(state, victims):
        draft.decline_job(state, obstacle)
    else:
        draft.decline(state, first, _shortage_despite(draft, state, first, victims[first]))
    return False


def await_min_run(
    policy: Policy, draft: Draft, state: JobState, config: Config, victims: Iterable[Run]
) -> WaitingForMinRun | None:
    """If only minimum run times keep the job from preempting, wake when they are over."""
    ends_s = {run: max(_safe_until_s(policy, run, state), draft.now_s) for run in victims}
    if max(ends_s.values(), default=draft.now_s) == draft.now_s:
        return None
    choice = choose_victims(draft, state, config, sorted(ends_s, key=ends_s.__getitem__))
    until_s = max(map(ends_s.__getitem__, choice.needed if choice else ()), default=draft.now_s)
    if until_s == draft.now_s:
        return None
    draft.wake_at(until_s)
    return WaitingForMinRun(until_s)


def _shortage_despite(
    draft: Draft, state: JobState, config: Config, victims: Sequence[Run]
) -> Reason:
    """What a job lacks that could not make room among these victims."""
    reason = draft.capacity.shortage(config)
    asks_host = config.cpu_milli or config.memory_mib
    if victims and isinstance(reason, NoFreeDevices) and config.devices > 1 and not asks_host:
        runs = draft.quotas.takeable(state.job, config, victims) if draft.quotas else victims
        offer = int(sum(run.config.size for run in runs if run.config.kind == config.kind))
        if reason.free + offer >= config.devices:
            return Fragmented(config.kind, config.parts, reason.free, offer)
    return reason


def _safe_until_s(policy: Policy, run: Run, rival: JobState) -> float:
    # Otherwise a stream of newcomers, each safe for a while, could keep a gang out for ever.
    passed_it = run.start_s >= rival.waiting_since_s
    return run.start_s if passed_it else policy.safe_until_s(run)


def _restart_smaller(draft: Draft, run: Run) -> None:
    """An elastic victim goes on with what is left of its nodes."""
    state, elastic, kind = run.state, run.state.job.elastic, run.config.kind
    if not elastic or run.sample is not None:
        return
    left = {n: min(len(held), draft.capacity.free_on(n, kind)) for n, held in run.placement}
    parts = sorted(filter(None, left.values()), reverse=True)
    while parts:
        config = run.config._replace(parts=tuple(parts))
        if elastic.allows(config.devices, run.batch_size) and (
            placement := draft.find(state, config, lambda node, _: node in left)
        ):
            draft.start(state, config, placement, batch_size=run.batch_size)
            return
        if smallest := parts.pop() - 1:
            parts.append(smallest)
