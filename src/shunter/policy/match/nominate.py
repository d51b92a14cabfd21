"""The options that a job should try now, the best first, unless it had better wait."""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from heapq import merge
from itertools import accumulate, islice, repeat
from math import inf, log
from statistics import fmean

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config
from shunter.model.reasons import WaitingForFaster
from shunter.policy import tuning
from shunter.policy.base import Options
from shunter.policy.cycle import Cycle
from shunter.policy.match.free_kinds import least_wanted, to_try
from shunter.policy.match.matcher import assign, busy_times, is_matched, shared_out
from shunter.policy.order.claims import Offers, PricedOption
from shunter.policy.order.queue import AlikeJobs
from shunter.policy.order.turns import Turn
from shunter.policy.place.least_waste import LeastWaste
from shunter.policy.place.reservation import Reservation
from shunter.state.entries import JobState


def nominate(cycle: Cycle, turn: Turn, estimator: Estimator, waste: LeastWaste) -> Offers:
    state, offers, appraiser = turn.state, turn.claim.options, cycle.cache.appraiser
    if len(offers) == 1 and not (turn.is_sample or cycle.quota_queue):
        return offers
    first, options = next(iter(offers.values())), tuple(offers)
    if turn.is_sample:
        return {
            config: PricedOption(part * first.run_s, part * first.high_s, inf)
            for config, part in turn.claim.samples.items()
        }
    if len(options) > 1 and estimator.settings.choose_kind and not appraiser.resizes(state):
        options = _by_kind(cycle, turn, estimator, waste)
    if options and (quota_queue := cycle.quota_queue):
        if quota_queue.holds_back(cycle.draft, state, options):
            return {}
        options = quota_queue.admitted(state, options) or options
    return {config: offers.get(config) or first._replace(batch_size=None) for config in options}


def _by_kind(cycle: Cycle, turn: Turn, estimator: Estimator, waste: LeastWaste) -> Options:
    state, offers, appraiser = turn.state, turn.claim.options, cycle.cache.appraiser
    options, times = tuple(offers), estimator.by_script.times(state.job)
    fastest_s, slowest_s = offers[options[0]].run_s, offers[options[-1]].run_s
    is_steady = bool(times and times.durations)
    # A job that rounds can move takes a free kind at once, unless it would end before it could.
    if not appraiser.moves(state) or (is_steady and slowest_s < estimator.settings.safe_s):
        differ = slowest_s > tuning.ALIKE * fastest_s or bool(times and len(times.measured) > 1)
        if differ and not (turn.is_overdue or appraiser.objective.has_horizon):
            options = _choose_kind(cycle, turn, estimator)
        alike = _as_good_as_the_first_free(cycle, turn, options, estimator)
        options = tuple(dict.fromkeys((*waste.least_first(cycle.draft, state, alike), *options)))
    elif not is_steady:
        return options
    if not (times and (free := list(filter(cycle.draft.capacity.find, options)))[1:]):
        return options
    choice = cycle, state, free, times, estimator
    return tuple(dict.fromkeys((to_try(*choice) or least_wanted(*choice), *options)))


def _as_good_as_the_first_free(
    cycle: Cycle, turn: Turn, options: Options, estimator: Estimator
) -> Options:
    """A kind that nothing has rated is not known to be slower than any other, or faster."""
    if not (free := next(filter(cycle.draft.capacity.find, options), None)):
        return ()
    offers, is_rated = (
        turn.claim.options,
        partial(estimator.kinds.is_rated, user=turn.state.job.user),
    )
    return tuple(
        each
        for each in options[options.index(free) :]
        if abs(log(offers[each].run_s / offers[free].run_s)) <= log(tuning.ALIKE)
        or not (estimator.is_measured(turn.state) or (is_rated(free.kind) and is_rated(each.kind)))
    )


def _choose_kind(cycle: Cycle, turn: Turn, estimator: Estimator) -> Options:
    """AlloX's matching gives one-device jobs their kinds. A gang takes the one that ends first."""
    state, offers, draft = turn.state, turn.claim.options, cycle.draft
    options, capacity = tuple(offers), draft.capacity
    free = next(filter(capacity.find, options), None)
    if not (free and estimator.knows_speed(state, free.kind)):
        return options
    if is_matched(options) and (kind := _matching(cycle, state).get(state)):
        wanted = next(config for config in options if config.kind == kind)
        # Idle devices that it cannot take were no part of the matching, so it does not wait there.
        if capacity.free(kind):
            return wanted, *(config for config in options if config is not wanted)
    else:
        for config in (faster := options[: options.index(free)]):
            if config not in cycle.openings_s:
                cycle.openings_s[config] = Reservation(state, {config: 0}, capacity, cycle).start_s
        waits_s = {c: cycle.openings_s[c] - draft.now_s for c in faster} | {free: 0.0}
        wanted = min(waits_s, key=lambda c: tuning.OPENING_DOUBT * waits_s[c] + offers[c].run_s)
    # Forecasts can slip for ever, so it waits for no longer than the kinds differ by.
    give_up_s = state.waiting_since_s + abs(offers[free].run_s - offers[wanted].run_s)
    if draft.now_s < give_up_s:
        draft.wake_at(give_up_s)
    elif _suits_another_better(cycle, turn, free, wanted):
        cycle.gave_way[state] = turn
    else:
        return options
    draft.decline(state, state.configs[0], WaitingForFaster(wanted.kind))
    return ()


def _suits_another_better(cycle: Cycle, turn: Turn, free: Config, wanted: Config) -> bool:
    """Whether a job that is matched to the free kind loses much less there than this one."""
    if turn.state in cycle.gave_way or turn.claim.urgency > tuning.GIVES_WAY_UP_TO:
        return False
    own = turn.claim.options[free].run_s / turn.claim.options[wanted].run_s
    for other, kind in (cycle.matched or {}).items():
        if kind == free.kind and not other.run:
            times_s = {it.kind: each.run_s for it, each in cycle.queue.claim(other).options.items()}
            if own > tuning.CLEARLY_UNLIKE * times_s[kind] / times_s.get(wanted.kind, inf):
                return True
    return False


def _matching(cycle: Cycle, first: JobState) -> dict[JobState, str]:
    """Of the costliest one-device jobs, once in a pass."""
    if cycle.matched is None:
        queue, capacity = cycle.queue, cycle.draft.capacity
        groups = [
            ranked
            for (priority, _, shape), ranked in queue.groups.items()
            if priority >= first.job.priority and not shape.is_sample and is_matched(shape.options)
        ]
        jobs = (state for *_, alike in merge(*groups) for state in alike.jobs if not state.run)
        window = list(dict.fromkeys([*islice(jobs, tuning.JOBS_MATCHED), first]))
        offers = (queue.claim(state).options for state in window)
        times_s = [{config.kind: own[config].run_s for config in own} for own in offers]
        kinds = [kind for kind in capacity.cluster.devices if any(kind in t for t in times_s)]
        busy_s = busy_times(capacity, cycle, cycle.draft.now_s, kinds, len(window), {})
        beyond = sum(len(alike.jobs) for ranked in groups for *_, alike in ranked) - len(window)
        speeds = {kind: 1 / fmean(it[kind] + 1 for it in times_s if kind in it) for kind in kinds}
        behind = shared_out(beyond, speeds, capacity.cluster)
        # A device that one of them would get had better start now, with a job of the window.
        devices = assign(times_s, busy_s, {kind: max(it - 1, 0) for kind, it in behind.items()})
        # Alike jobs get their turns oldest first, so the oldest must have their first place.
        twins: dict[AlikeJobs, deque[JobState]] = defaultdict(deque)
        for state in window:
            twins[queue.alike(state)].append(state)
        cycle.matched = {
            twins[queue.alike(window[job])].popleft(): kind
            for *_, job, kind in sorted(_places(devices, times_s))
        }
    return cycle.matched


def _places(
    devices: list[tuple[str, float, list[int]]], times_s: list[dict[str, float]]
) -> Iterator[tuple[float, float, int, str]]:
    """When each matched job would start, how long it would take, and on which kind."""
    for kind, free_in_s, jobs in devices:
        own_s = [times_s[job][kind] for job in jobs]
        yield from zip(accumulate(own_s, initial=free_in_s), own_s, jobs, repeat(kind))
