"""Making room for a job by preempting others, losing as little work as it can."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from shunter.model.job import Config
from shunter.model.reasons import Fragmented, NoFreeDevices, Reason, WaitingForMinRun
from shunter.policy.base import Policy
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.outlook import first_opening
from shunter.state.quotas import Quotas

_LONGEST_BELIEVED_SILENCE_S = 12 * 3600.0


def lost_work_s(run: Run, now_s: float) -> float:
    """How much of a run's time a stop would throw away.

    A job that has stopped reporting checkpoints ends up as one that never did: it is taken to
    save on the signal. Otherwise silence would make it ever dearer to stop.
    """
    saved_s = run.state.checkpointed_s
    if saved_s is None or not run.launched:
        return 0.0
    unsaved_s = now_s - max(saved_s, run.start_s)
    return unsaved_s if unsaved_s <= _LONGEST_BELIEVED_SILENCE_S else 0.0


class Choice(NamedTuple):
    """The runs that must stop for a job, among all those that were counted out."""

    needed: list[Run]
    considered: list[Run]


def choose_victims(
    draft: Draft, state: JobState, config: Config, victims: Iterable[Run]
) -> Choice | None:
    """The earliest `victims` that make room, on the nodes and under the job's limits."""
    capacity, quotas = draft.capacity, draft.quotas
    certain = [state.run] if state.run else []
    config = config.off(draft.barred(state))
    victims = (run for run in victims if run is not state.run and state.job.may_preempt)
    if quotas:
        takeable = list(quotas.takeable(state.job, config, victims))
        relief = quotas.relief(state.job, config, certain, takeable)
        if relief is None:
            return None
        certain += relief
        if certain and capacity.find(config):
            return Choice(certain, certain)
        victims = [run for run in takeable if run not in relief]
    opening = first_opening(capacity, config, chain(certain, victims))
    if opening is None:
        return None
    spare, needed = opening.spare, []
    # Last first, so that the runs most worth keeping get the first claim on what is left over.
    for run in reversed(opening.leavers[len(certain) :]):
        overlap = [(spare[node], devices) for node, devices in run.placement if node in spare]
        if all(room.keeps(devices, run.config, config) for room, devices in overlap):
            for room, devices in overlap:
                room.keep(devices, run.config, config)
        else:
            needed.append(run)
    if not certain and (quotas or not needed) and capacity.find(config):
        # It fits already, so whatever held it back was not these runs.
        return None
    return Choice(needed + certain, opening.leavers)


def start_by_evicting(
    draft: Draft,
    state: JobState,
    config: Config,
    victims: Iterable[Run],
    batch_size: int | None = None,
) -> bool:
    """Start or move a job in place of the earliest `victims` that make room, or change nothing."""
    if not (choice := choose_victims(draft, state, config, victims)):
        return False
    if draft.quotas and _can_reclaim_instead(draft, draft.quotas, state, config, choice.needed):
        return False
    mark = draft.mark()
    for run in choice.needed:
        draft.stop(run)
    # Under isolation, runs on other nodes may still hold the links that it needs.
    holders = (run for run in choice.considered if run.route and run.state.run is run)
    while not (placement := draft.capacity.find(config.off(draft.barred(state)))):
        if not (holder := next(holders, None)):
            draft.undo(mark)
            return False
        draft.stop(holder)
    draft.start(state, config, draft.find(state, config) or placement, batch_size=batch_size)
    return True


def _can_reclaim_instead(
    draft: Draft, quotas: Quotas, state: JobState, config: Config, victims: list[Run]
) -> bool:
    """A job that took its own team's devices would only send their job to reclaim others."""
    job = state.job
    if state.run or not quotas.is_guaranteed(job, config):
        return False
    if all(quotas.has_claim(job, config, run) for run in victims):
        return False
    runs = [r for r in draft.runs if r.state.job.preemptible and quotas.has_claim(job, config, r)]
    return choose_victims(draft, state, config, runs) is not None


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
