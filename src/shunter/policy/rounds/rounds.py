"""When a round is held, and its steps: appraise, allot and move, one priority at a time."""

from collections.abc import Callable
from math import inf

from shunter.model.job import NO_DEVICE
from shunter.model.reasons import Outbid, WaitingForMinRun
from shunter.policy.queueing import QueueingPolicy
from shunter.policy.rounds.allotment import Allotter
from shunter.policy.rounds.bidders import Appraiser, Bidder, Prospect, is_movable
from shunter.policy.rounds.moves import Mover
from shunter.policy.rounds.roster import Roster
from shunter.policy.rounds.rules import Rules
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Listener

Weigh = Callable[[list[Prospect]], list[float]]

_GAP_A_BIDDER_S = 0.5
"""Rounds are spaced by their size, which bounds their cost on a large cluster."""

_PATIENCE = 0.02
"""Of a job's time left, for which a round that concerns it may wait for more news."""

_LONGEST_GAP_S = 6 * 3600.0


class Rounds(Listener):
    """Only jobs that can resume take part, and the one job that holds the reservation."""

    def __init__(self, policy: QueueingPolicy, weigh: Weigh) -> None:
        self._policy = policy
        self._ledger = policy.ledger
        self._weigh = weigh
        self._roster = Roster(self._ledger.cluster, policy.backlog)
        self._appraiser = Appraiser(policy)
        self._held = dict.fromkeys(self._ledger.cluster.devices, 0.0)
        self._prices: dict[int, list[float]] = {}
        self._choosers: set[JobState] = set()
        self._changed = False
        self._last_s = self._earliest_s = 0.0
        self._patience_s = 0.0
        """How long after the last round a change may go unanswered."""
        self._latest_s = inf
        self._ledger.listeners.append(self)

    @property
    def has_choices(self) -> bool:
        """Whether some movable job, running or waiting, has a choice of kind, size or partner."""
        return bool(self._choosers)

    @property
    def is_due(self) -> bool:
        return bool(self._roster.runs) and self._ledger.now_s >= self._due_s()

    def hold_if_due(self, draft: Draft) -> None:
        if not self._roster.runs:
            return
        if self.is_due:
            self._hold(draft)
        draft.wake_at(self._due_s())

    def job_queued(self, state: JobState) -> None:
        # A job that the last round stopped is no news.
        if not state.stays or state.refusals:
            self._hurry(state)
        self._note_choice(state)

    def job_dequeued(self, state: JobState) -> None:
        self._choosers.discard(state)

    def run_reported(self, run: Run) -> None:
        self._hurry(run.state)
        self._roster.note_news(run)

    def run_opened(self, run: Run) -> None:
        self._note_choice(run.state)
        self._count_held(run, 1)
        if is_movable(run.state) and not run.sample:
            self._roster.add(run)
            self._hurry(run.state)

    def run_closed(self, run: Run) -> None:
        self._choosers.discard(run.state)
        self._count_held(run, -1)
        self._roster.discard(run)
        self._changed |= not run.sample

    def _due_s(self) -> float:
        answer_s = self._last_s + self._patience_s if self._changed else inf
        return max(self._earliest_s, min(answer_s, self._latest_s))

    def _hurry(self, state: JobState) -> None:
        self._changed = True
        if self._last_s + self._patience_s > self._ledger.now_s:
            left_s = self._policy.estimator.remaining_s
            times_s = (left_s(state, config.kind, self._ledger.now_s) for config in state.configs)
            self._patience_s = min(self._patience_s, _PATIENCE * min(times_s))

    def _note_choice(self, state: JobState) -> None:
        job, settings = state.job, self._policy.settings
        if is_movable(state) and (
            len(state.configs) > 1
            or (settings.resize and job.elastic)
            or (settings.packing and job.pack_kinds)
        ):
            self._choosers.add(state)

    def _count_held(self, run: Run, sign: int) -> None:
        # Two jobs on one device take it once.
        if run.config.kind != NO_DEVICE and not self._ledger.is_shared(run):
            self._held[run.config.kind] += sign * run.config.size

    def _hold(self, draft: Draft) -> None:
        running = self._roster.running()
        states = [run.state for run in running] + self._roster.waiting()
        reserved = self._policy.reservation
        if reserved and not reserved.state.run and reserved.state.configs[0].kind != NO_DEVICE:
            states.append(reserved.state)
        prospects = self._appraiser.prospects(list(dict.fromkeys(states)))
        bidders = list(map(self._appraiser.bidder, prospects, self._weigh(prospects)))
        rules = Rules(self._policy, draft, bidders)
        tiers: dict[int, list[Bidder]] = {}
        for bidder in bidders:
            tiers.setdefault(bidder.state.job.priority, []).append(bidder)
        self._last_s, self._patience_s, self._latest_s = draft.now_s, 0.0, inf
        unfinished = len(running) < len(self._roster.runs)
        for priority in sorted(tiers, reverse=True):
            outranked = [
                run for run in running if run.state.job.priority < priority and run.state.run is run
            ]
            outranked.sort(key=lambda run: (run.state.job.priority, -run.id))
            self._serve(draft, rules, tiers[priority], outranked)
        self._roster.note_round(bidders)
        self._changed = False
        self._earliest_s = draft.now_s + _GAP_A_BIDDER_S * len(bidders)
        short_s = sorted([prospect.best_s for prospect in prospects])[len(prospects) // 4]
        # While every job is new, their lengths are mere guesses.
        age_s = draft.now_s - min(prospect.state.job.submit_s for prospect in prospects)
        self._patience_s = min(_PATIENCE * short_s, age_s, _LONGEST_GAP_S)
        if self._ledger.waiting or unfinished:
            self._latest_s = min(self._latest_s, draft.now_s + _LONGEST_GAP_S)

    def _serve(
        self, draft: Draft, rules: Rules, bidders: list[Bidder], outranked: list[Run]
    ) -> None:
        """Bidders of one priority share what is idle, what they hold and what lower ones hold."""
        supply = {kind: draft.capacity.healthy_devices(kind) - n for kind, n in self._held.items()}
        on_offer = [run for run in outranked if not rules.pins(run)]
        for bidder in bidders:
            if run := bidder.state.run:
                bidder.pinned = rules.pins(run)
                on_offer.append(run)
        for run in on_offer:
            supply[run.config.kind] += 0.5 if run.partner else run.config.size
        # Sums of fractions drift, and a hair short of a device would leave it idle.
        supply = {kind: max(round(devices, 6), 0.0) for kind, devices in supply.items()}
        priority = bidders[0].state.job.priority
        allotter = Allotter(bidders, rules.barred(bidders), supply, self._policy.estimator)
        allotment = allotter.allot(self._prices.get(priority, [0.0] * len(supply)))
        self._prices[priority] = allotment.prices
        obstacles = [bidder.state.run for bidder in allotter.held_back_by(allotment)]
        for run in obstacles + outranked * any(allotment.prices):
            if run and rules.is_safe(run):
                self._latest_s = min(self._latest_s, self._policy.safe_until_s(run))
        Mover(draft, rules, bidders, allotment, outranked).carry_out()
        reason = Outbid()
        for state in [bidder.state for bidder in bidders if not bidder.state.run]:
            # One that cannot resume was only passed over for the queue's own reason.
            if is_movable(state) and not isinstance(draft.reason(state), WaitingForMinRun):
                draft.decline(state, state.configs[0], reason)
