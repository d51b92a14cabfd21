"""The default policy: one cost of delay orders, preempts, reserves and bids."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Placement
from shunter.model.job import Config
from shunter.model.reasons import BehindReservation, Reason
from shunter.model.settings import Objective
from shunter.policy import tuning
from shunter.policy.base import Holding, Policy
from shunter.policy.cache import Cache
from shunter.policy.cycle import Cycle
from shunter.policy.match.nominate import nominate
from shunter.policy.memory import Memory
from shunter.policy.network.moves import move_apart
from shunter.policy.order.claims import OBJECTIVES, Appraiser, Offers
from shunter.policy.order.fairness import Accounts
from shunter.policy.order.owners import owner_of
from shunter.policy.order.turns import Turn, order, victims
from shunter.policy.place.backfilling import Backfilling
from shunter.policy.place.least_waste import LeastWaste
from shunter.policy.place.packing import pack_and_split
from shunter.policy.place.preemption import preempt_or_decline
from shunter.policy.rounds.rounds import hold_round
from shunter.state.capacity import NodeFilter
from shunter.state.draft import Chooser, Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

if TYPE_CHECKING:
    from shunter.policy.network.sharing import Sharing


class Shunter(Policy):
    """The default policy: owners within their share go first, then jobs by their cost of delay."""

    replans_on_progress = True
    interleaves = True
    forecasts_by_script = True

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        super().__init__(ledger, estimator)
        objective, fairness = self.aims()
        appraiser = Appraiser(estimator, OBJECTIVES[objective](ledger.cluster))
        accounts = Accounts(ledger.cluster, estimator, fairness)
        self.cache = Cache(ledger, estimator, appraiser, accounts)
        self._waste = LeastWaste(ledger.capacity, lambda: self.cache.memory.mix.usual)
        self._sharing: Sharing | None = None

    def aims(self) -> tuple[Objective, float]:
        """Its objective, and how much fairness counts."""
        return self.settings.objective, self.settings.fairness

    def plan(self, draft: Draft) -> None:
        cycle = Cycle(self.cache, draft)
        held = Backfilling(cycle, self.settings.safe_s)
        groups, passed_over = list(filter(cycle.may_start, cycle.queue.groups)), []
        for turn in order(cycle, groups, cycle.may_start) if groups or self._is_round_due else ():
            offers = nominate(cycle, turn, self.estimator, self._waste)
            run = place(cycle, turn, offers, held) or self._preempt(cycle, turn, offers, held)
            if isinstance(run, Run):
                cycle.note_start(run, offers[run.config].run_s, turn.is_overdue)
            else:
                passed_over.append(turn.state)
        cycle.decline_the_rest(passed_over)
        self._rebalance(cycle, held)
        draft.memo = cycle

    def _preempt(self, cycle: Cycle, turn: Turn, offers: Offers, held: Backfilling) -> Run | None:
        if turn.is_sample or not offers:
            return None
        started_by_s, runs = cycle.draft.now_s - self.settings.safe_s, {}
        for config, option in offers.items():
            runs[config] = victims(cycle, turn, config, option, started_by_s + 1e-6)
            if runs[config] and held.reserve() and (barring := held.barring(turn, option)):
                runs[config] = [run for run in runs[config] if not barring.counts_on(run)]
        if not preempt_or_decline(self, cycle.draft, turn.state, runs) and cycle.quota_queue:
            cycle.quota_queue.join(turn.state, tuple(offers))
        return turn.state.run

    def _rebalance(self, cycle: Cycle, held: Backfilling) -> None:
        if cycle.queue.packers:
            pack_and_split(cycle, self.estimator.pairs, self.settings.safe_s)
        if self._is_round_due:
            cycle.round = hold_round(cycle, held, self.estimator, self._sharing)
        if self._sharing and self.settings.rounds and cycle.queue.resumable:
            move_apart(cycle, held, self._sharing, self.estimator)

    def commit(self, draft: Draft | None) -> None:
        memory, queue, now_s = self.cache.memory, self.cache.queue, self.ledger.now_s
        cycle = draft.memo if draft and isinstance(draft.memo, Cycle) else None
        for run, gap_s in cycle.overdue_starts if cycle else ():
            if (state := run.state).run is run:
                # So that a flood of old jobs gets no more than its owner's share.
                memory.next_overdue_s[owner_of(state)] = now_s + gap_s
                memory.owed_until_s = {id: s for id, s in memory.owed_until_s.items() if s > now_s}
                owed_s = tuning.OWED_PART * (now_s - state.waiting_since_s)
                memory.owed_until_s[state.job.id] = now_s + owed_s
        self.cache.follow_ledger()
        if not draft:
            queue.review()
            return
        if cycle:
            memory.last_round = cycle.round or memory.last_round
            if cycle.tries_all and not any(before for *_, before in draft.actions):
                gap_s = tuning.SEARCH_GAP_A_LINE_S * len(queue.groups)
                memory.next_search_s = now_s + min(gap_s, tuning.MOST_ROUND_PATIENCE_S)
            memory.reserved_for, draft.memo = cycle.reserved_for, None
        # A plan that was rejected leaves its round due, and would be rejected again.
        if self._holds_rounds and (cycle or not self._is_round_due):
            draft.wake_at(memory.last_round.next_s)
        kinds = self.ledger.cluster.devices
        if queue.groups and (queue.resumable or any(map(draft.capacity.free, kinds))):
            is_owed_a_search = queue.resumable and cycle and not cycle.tries_all
            review_s = now_s if is_owed_a_search else max(queue.next_review_s, now_s + 1)
            draft.wake_at(max(review_s, memory.next_search_s))

    def snapshot(self) -> Memory:
        return Memory().become(self.cache.memory)

    def restore(self, memory: object) -> None:
        self.cache.restore(memory if isinstance(memory, Memory) else Memory())

    def recall(self, past: Iterable[Holding]) -> None:
        self.cache.recall(past)

    def chooser(self, sharing: "Sharing | None") -> Chooser:
        self._sharing = sharing
        return filters_and_scores(super().chooser(sharing), self._waste)

    def urgency(self, state: JobState) -> float:
        queue = self.cache.queue
        return queue.claim(state).urgency if state in queue else 1.0

    def cost_of_waiting(self, state: JobState, config: Config) -> float:
        """Others may pass it, so it holds them up only by the devices that stay idle."""
        others = len(self.ledger.waiting) - 1
        return self.urgency(state) + self.queue_share(config) * others / (others + 1)

    def batch_size(self, state: JobState, config: Config) -> int | None:
        options = self.estimator.options(state) if state.job.elastic else ()
        return next((size for each, size in options if each == config), state.job.batch_size)

    @property
    def _is_round_due(self) -> bool:
        return self.cache.memory.last_round.next_s <= self.ledger.now_s and self._holds_rounds

    @property
    def _holds_rounds(self) -> bool:
        queue = self.cache.queue
        has_aim = queue.choosers or self.cache.appraiser.objective.has_horizon
        return bool(queue.resumable and has_aim and self.settings.rounds)


class ModelSimilarity(Shunter):
    """Model-similarity scheduling (after Thanapol, 2024): makespan alone, blind to owners.

    Each of its four parts has a switch in Settings: choice of kind, resizing, rounds and packing.
    """

    interleaves = False

    def aims(self) -> tuple[Objective, float]:
        return Objective.MAKESPAN, 0.0


def filters_and_scores(network: Chooser | None, waste: LeastWaste) -> Chooser:
    """Every start of the default policy is placed by this, through `Draft.find`.

    The filters are quotas, healthy and eligible nodes with room, and reservations (`allowed`).
    The scores are the cost on the network, or else best fit, and then the least stranded capacity.
    """

    def choose(
        draft: Draft, state: JobState, config: Config, allowed: NodeFilter | None
    ) -> Placement | None:
        best_fit = draft.capacity.find
        fit = network(draft, state, config, allowed) if network else best_fit(config, allowed)
        return fit and waste.improve(config, allowed, fit)

    return choose


def place(cycle: Cycle, turn: Turn, offers: Offers, held: Backfilling) -> Run | Reason | None:
    """Start a job on idle devices, in the first of its options that has some."""
    draft, state, reason, kept_for = cycle.draft, turn.state, None, {}
    for config, option in offers.items():
        if not (placement := draft.find(state, config)):
            continue
        if held.reserve() and (barring := held.barring(turn, option)):
            if not (placement := draft.find(state, config, barring.beside(config))):
                first = barring.want(config) or barring[0]
                reason = BehindReservation(first.state.job.id, first.start_s)
                draft.decline(state, state.configs[0], reason)
                kept_for[config.kind] = reason.job_id
                continue
            barring.charge(config, placement)
        sample = turn.claim.samples[config] if turn.is_sample else None
        return draft.start(state, config, placement, sample, option.batch_size)
    cycle.reserved_for |= kept_for
    return reason
