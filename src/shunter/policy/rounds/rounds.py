"""A round: jobs that can resume bid for kinds, sizes and partners, one priority at a time.

Everyone bids on a small cluster, and a bounded few on a large one.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import merge, nsmallest
from itertools import islice
from math import inf
from typing import TYPE_CHECKING

from shunter.estimate.estimator import Estimator
from shunter.model.job import NO_DEVICE
from shunter.model.reasons import BehindReservation, Outbid, WaitingForMinRun
from shunter.policy import tuning
from shunter.policy.cycle import Cycle
from shunter.policy.memory import LastRound
from shunter.policy.order.owners import Owner, owner_of
from shunter.policy.order.queue import AlikeJobs, WaitingJobs, kinds_of
from shunter.policy.place.backfilling import Backfilling
from shunter.policy.rounds.allotment import Allotter
from shunter.policy.rounds.bidders import Bidder, Bids, is_movable
from shunter.policy.rounds.moves import Mover, Rules
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run

if TYPE_CHECKING:
    from shunter.policy.network.sharing import Sharing

_GOLDEN_STEP = 0.618


def hold_round(
    cycle: Cycle, held: Backfilling, estimator: Estimator, sharing: "Sharing | None"
) -> LastRound:
    """Gives what to remember of it."""
    draft, queue, last = cycle.draft, cycle.queue, cycle.cache.memory.last_round
    now_s, movable = draft.now_s, [r for r in draft.runs if is_movable(r.state) and not r.sample]
    if not (running := running_bidders(sorted(movable, key=lambda r: r.id), queue, last.number)):
        return last._replace(next_s=inf)
    states = [run.state for run in running]
    states += waiting_bidders(queue, int(cycle.cache.accounts.devices))
    states += [run.state for run, starts, _ in draft.actions if not (starts or run.state.run)]
    bidders = _bidders(cycle, list(dict.fromkeys(filter(is_movable, states))), estimator)
    rules = Rules(draft, bidders, held, estimator.settings.safe_s, sharing)
    tiers: dict[int, list[Bidder]] = {}
    for bidder in bidders:
        tiers.setdefault(bidder.state.job.priority, []).append(bidder)
    prices, next_s = {}, inf
    for priority in sorted(tiers, reverse=True):
        outranked = [r for r in running if r.state.job.priority < priority and r.state.run is r]
        outranked.sort(key=lambda run: (run.state.job.priority, -run.id))
        prices[priority] = dict(last.prices.get(priority, {}))
        retry_s = _serve(draft, rules, tiers[priority], outranked, prices[priority], estimator)
        next_s = min(next_s, retry_s)
    if queue.groups or len(running) < len(movable):
        next_s = min(next_s, now_s + tuning.LONGEST_ROUND_GAP_S)
    waits_s = sorted(cycle.cache.appraiser.round_patience_s(b.state, b.claim.left) for b in bidders)
    # While every job is new, their lengths are mere guesses.
    age_s = now_s - min(state.job.submit_s for state in states)
    patience_s = min(waits_s[len(bidders) // 4], age_s, tuning.MOST_ROUND_PATIENCE_S)
    # Behind a long queue, devices that come free are refilled without a round.
    gap_s = tuning.ROUND_GAP_A_BIDDER_S * (len(bidders) + (len(bidders) - len(running)) ** 2)
    earliest_s = now_s + min(gap_s, tuning.MOST_ROUND_PATIENCE_S)
    next_s = max(next_s, earliest_s)
    return LastRound(now_s, earliest_s, patience_s, next_s, prices, last.number + 1)


def _bidders(cycle: Cycle, states: list[JobState], estimator: Estimator) -> list[Bidder]:
    """An owner's jobs fill its share, running ones first, and the rest bid less.

    That holds even if nobody waits, or the next round would give back what this one has taken.
    """
    accounts, queue, handicaps = cycle.cache.accounts, cycle.queue, dict.fromkeys(states, 1.0)
    claims = {s: queue.fresh_claim(s) if s.run or s.job.elastic else queue.claim(s) for s in states}
    if accounts.strength and len(set(map(owner_of, states))) > 1:
        # Those who could lose devices are rivals too, or else a stop would reverse its own reason.
        wants = {state: (owner_of(state), kinds_of(state.configs)) for state in states}
        shares = cycle.shares_with(wants.values())
        for run, starts, _ in cycle.draft.actions:
            shares.add(owner_of(run.state), run.config, 1 if starts else -1)
        for run in [state.run for state in states if state.run]:
            shares.add(owner_of(run.state), run.config, -1)
        over = Counter[tuple[Owner, str]]()
        for state in sorted(states, key=lambda state: (not state.run, -claims[state].cost)):
            # At the dearest kind that it could win.
            config = max((*state.configs, *claims[state].options), key=accounts.value)
            (owner, kinds), value = wants[state], accounts.value(config)
            levels = sum((pool := shares.of(kinds)).excess(owner, value, bool(state.run)))
            # Or else it would displace its owner's own job, at no gain to any rival.
            levels = max(levels, *(over[owner, kind] for kind in kinds))
            if state.run and levels > over[owner, state.run.config.kind]:
                over[owner, state.run.config.kind] = levels
            if levels:
                margin = tuning.PREEMPTION_MARGIN * tuning.OVER_SHARE**levels
                handicaps[state] = margin * pool.unearned(owner, value, claims[state].urgency)
            shares.add(owner, config, 1)
    last_submit_s = max((state.job.submit_s for state in states), default=0.0)
    bids = Bids(accounts.cluster, estimator, cycle.cache.appraiser, last_submit_s)
    return [bids.bidder(s, claims[s], handicaps[s], cycle.draft.now_s) for s in states]


def _serve(
    draft: Draft,
    rules: Rules,
    bidders: list[Bidder],
    outranked: list[Run],
    prices: dict[str, float],
    estimator: Estimator,
) -> float:
    """Bidders of one priority share what is idle, what they hold and what lower ones hold.

    `prices` is a first guess and a result. It says when a minimum run time in their way ends.
    """
    capacity = draft.capacity
    supply = {kind: float(capacity.healthy_devices(kind)) for kind in capacity.cluster.devices}
    on_offer = {run for run in outranked if not rules.pins(run)}
    for bidder in bidders:
        if run := bidder.state.run:
            bidder.pinned = rules.pins(run)
            on_offer.add(run)
    for run in draft.runs:
        if run not in on_offer and run.config.kind != NO_DEVICE:
            supply[run.config.kind] -= 0.5 if run.partner else run.config.size
    # Sums of fractions drift, and a hair short of a device would leave it idle.
    supply = {kind: max(round(devices, 6), 0.0) for kind, devices in supply.items()}
    allotter = Allotter(bidders, rules.barred(bidders), supply, estimator)
    allotment = allotter.allot([prices.get(kind, 0.0) for kind in supply])
    prices.update(zip(supply, allotment.prices, strict=True))
    obstacles = [bidder.state.run for bidder in allotter.held_back_by(allotment)]
    obstacles += outranked * any(allotment.prices)
    starts_s = [run.start_s for run in obstacles if run and rules.is_safe(run)]
    Mover(draft, rules, bidders, allotment, outranked).carry_out()
    reason = Outbid()
    for state in [bidder.state for bidder in bidders if not bidder.state.run]:
        if not isinstance(draft.reason(state), WaitingForMinRun | BehindReservation):
            draft.decline(state, state.configs[0], reason)
    return min(starts_s, default=inf) + estimator.settings.safe_s


def running_bidders(runs: list[Run], queue: WaitingJobs, round_number: int) -> list[Run]:
    """The cheapest to stop, the newest, and the rest in turn by node."""
    most = tuning.RUNNING_BIDDERS
    if len(runs) <= most:
        return runs
    few = most // 4
    each = max(few // (len(queue.resumable) or 1), 1)
    chosen = [run for _, ranked in sorted(queue.resumable.items()) for *_, run in ranked[:each]]
    chosen += runs[-few:]
    by_node = sorted(runs, key=lambda run: run.placement[0].node)
    # Neighbouring nodes are alike, so the tour takes short stretches from across the cluster.
    stretch = most // 16
    for step in range(8 * round_number, 8 * round_number + 8):
        first = int(step * _GOLDEN_STEP % 1 * len(by_node))
        chosen += by_node[first : first + stretch] + by_node[: max(first + stretch - len(runs), 0)]
    chosen += [run.partner for run in chosen if run.partner]
    return [run for run in dict.fromkeys(chosen) if run.state.run is run and is_movable(run.state)]


def waiting_bidders(queue: WaitingJobs, devices: int) -> list[JobState]:
    """The costliest to delay, and the first of each group, so that no flood keeps others out."""
    most = sorted((devices, *tuning.WAITING_BIDDERS))[1]
    groups = nsmallest(
        most, [each for group, each in queue.groups.items() if not group.shape.is_sample]
    )

    def movable(ranked: Iterable[tuple[float, int, AlikeJobs]], count: int) -> Iterator[JobState]:
        able = (alike for *_, alike in islice(ranked, 4 * most) if is_movable(alike.jobs[0]))
        return islice((state for alike in able for state in alike.jobs if not state.run), count)

    each = most // (2 * len(groups) or 1) or 1
    firsts = (state for ranked in groups[: most // 2] for state in movable(ranked, each))
    return [*movable(merge(*groups), most), *firsts]
