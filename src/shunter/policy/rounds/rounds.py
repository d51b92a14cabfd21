"""When a round is held, and who takes part."""

from collections.abc import Callable
from heapq import merge
from itertools import islice
from math import inf

from shunter.estimate.estimator import SHORTEST_S
from shunter.model.job import NO_DEVICE, Way
from shunter.model.reasons import Outbid
from shunter.policy.queueing import QueueingPolicy
from shunter.policy.rounds.allotment import Allotter
from shunter.policy.rounds.bidders import Bidder, Prospect, make_bidder
from shunter.policy.rounds.moves import carry_out
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Listener

Weigh = Callable[[list[Prospect]], list[float]]

_GAP_A_BIDDER_S = 0.5
"""Rounds are spaced by their size, which bounds their cost on a large cluster."""

_LONGEST_GAP_S = 6 * 3600.0
_LEAST_WINDOW, _MOST_WINDOW = 32, 256


class Rounds(Listener):
    """Only jobs that can resume take part, and the one job that holds the reservation."""

    def __init__(self, policy: QueueingPolicy, weigh: Weigh) -> None:
        self._policy = policy
        self._ledger = policy.ledger
        self._weigh = weigh
        self._kinds = list(self._ledger.cluster.devices)
        devices = sum(self._ledger.cluster.devices.values())
        self._window = min(max(2 * devices, _LEAST_WINDOW), _MOST_WINDOW)
        self._movable: dict[Run, None] = {}
        self._fixed = dict.fromkeys(self._kinds, 0.0)
        self._allotters: dict[int, Allotter] = {}
        self._choosers: set[JobState] = set()
        self._changed = False
        self._earliest_s = 0.0
        self._latest_s = inf
        self._ledger.listeners.append(self)

    @property
    def has_choices(self) -> bool:
        """Whether some movable job, running or waiting, has a choice of kind, size or partner."""
        return bool(self._choosers)

    def hold_if_due(self, draft: Draft) -> None:
        if not self._movable:
            return
        now_s = draft.now_s
        if now_s >= (self._earliest_s if self._changed else self._latest_s):
            bidders = self._hold(draft)
            self._changed = False
            self._earliest_s = now_s + _GAP_A_BIDDER_S * bidders
            self._latest_s = now_s + _LONGEST_GAP_S if self._ledger.waiting else inf
        draft.wake_at(self._earliest_s if self._changed else self._latest_s)

    def job_queued(self, state: JobState) -> None:
        # A job that the last round stopped is no news.
        self._changed |= not state.stays or bool(state.refusals)
        self._note_choice(state)

    def job_dequeued(self, state: JobState) -> None:
        self._choosers.discard(state)

    def run_reported(self, run: Run) -> None:
        self._changed = True

    def run_opened(self, run: Run) -> None:
        self._note_choice(run.state)
        if _is_movable(run.state) and not run.sample:
            self._movable[run] = None
            self._changed = True
        else:
            self._count_fixed(run, 1)

    def run_closed(self, run: Run) -> None:
        self._choosers.discard(run.state)
        self._changed |= not run.sample
        if self._movable.pop(run, True):
            self._count_fixed(run, -1)

    def _note_choice(self, state: JobState) -> None:
        job, settings = state.job, self._policy.settings
        if _is_movable(state) and (
            len(state.configs) > 1
            or (settings.resize and job.elastic)
            or (settings.packing and job.pack_kinds)
        ):
            self._choosers.add(state)

    def _count_fixed(self, run: Run, sign: int) -> None:
        # Two fixed jobs on one device take it once.
        if run.config.kind != NO_DEVICE and not self._ledger.is_shared(run):
            self._fixed[run.config.kind] += sign * run.config.size

    def _hold(self, draft: Draft) -> int:
        states = [run.state for run in self._movable] + self._waiting()
        prospects = list(map(self._prospect, states))
        tiers: dict[int, list[Bidder]] = {}
        for prospect, weight in zip(prospects, self._weigh(prospects), strict=True):
            bidder = make_bidder(prospect, weight, self._policy.settings, draft.now_s)
            tiers.setdefault(prospect.state.job.priority, []).append(bidder)
        for priority in sorted(tiers, reverse=True):
            self._serve(draft, priority, tiers[priority])
        return len(states)

    def _serve(self, draft: Draft, priority: int, bidders: list[Bidder]) -> None:
        """One priority at a time, each with what the higher ones have left."""
        supply = {k: draft.capacity.healthy_devices(k) - self._fixed[k] for k in self._kinds}
        outranked = []
        for run in self._movable:
            if run.state.job.priority > priority:
                supply[run.config.kind] -= run.config.size / (2 if run.partner else 1)
            elif run.state.job.priority < priority:
                outranked.append(run)
        if priority not in self._allotters:
            self._allotters[priority] = Allotter(self._kinds, self._policy.estimator)
        allotment = self._allotters[priority].allot(bidders, [max(s, 0.0) for s in supply.values()])
        outranked.sort(key=lambda run: (run.state.job.priority, -run.id))
        carry_out(draft, bidders, allotment, outranked)
        for state in (bidder.state for bidder in bidders if not bidder.state.run):
            draft.decline(state, state.configs[0], Outbid())

    def _waiting(self) -> list[JobState]:
        """The shortest, and a few of the longest and of the oldest."""
        lanes = [lane for lane in self._policy.backlog.lanes() if _is_movable(lane.oldest)]
        if sum(len(lane.by_age) for lane in lanes) <= self._window:
            states = [state for lane in lanes for _, state in lane.by_age]
        else:
            few = self._window // 4
            shortest = islice(merge(*(lane.by_length for lane in lanes)), self._window - 2 * few)
            longest = merge(*(reversed(lane.by_length) for lane in lanes), reverse=True)
            oldest = merge(*(lane.by_age for lane in lanes))
            states = [state for _, _, state in (*shortest, *islice(longest, few))]
            states += [state for _, state in islice(oldest, few)]
        reserved = self._policy.reservation
        if reserved and not reserved.state.run and reserved.state.configs[0].kind != NO_DEVICE:
            states.append(reserved.state)
        return list(dict.fromkeys(states))

    def _prospect(self, state: JobState) -> Prospect:
        policy, job, run = self._policy, state.job, state.run
        estimator = policy.estimator
        left = estimator.left(state, self._ledger.now_s)
        if _is_movable(state):
            totals_s = {way: total.value for way, total in policy.ways(state).items()}
        else:
            ways = (
                Way(config, policy.batch_size(state, config)) for config in policy.options(state)
            )
            totals_s = {way: estimator.total(job, way).value for way in ways}
        if job.elastic:
            best_s = min([estimator.total_s(job, config.kind) for config in state.configs])
            if run:
                totals_s.pop(run.way, None)
                totals_s[run.way] = estimator.total(job, run.way).value
        else:
            best_s = min(totals_s.values())
        if not policy.settings.choose_kind:
            blind_s = {way[0].parts: time_s for way, time_s in totals_s.items()}
            totals_s = {way: blind_s[way.config.parts] for way in totals_s}
        remaining_s = {way: max(left * time_s, SHORTEST_S) for way, time_s in totals_s.items()}
        return Prospect(state, remaining_s, max(left * best_s, SHORTEST_S))


def _is_movable(state: JobState) -> bool:
    return state.job.preemptible and state.configs[0].kind != NO_DEVICE
