"""What a round may not do, whatever it would gain, and how its allotment is carried out."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import chain, count
from typing import TYPE_CHECKING

from shunter.model.cluster import Slot
from shunter.model.job import Config, RunOption
from shunter.policy.order.turns import Turn
from shunter.policy.place.backfilling import Backfilling
from shunter.policy.place.preemption import start_by_evicting
from shunter.policy.place.reservation import ReservationList
from shunter.policy.rounds.allotment import Allotment, Pair
from shunter.policy.rounds.bidders import Bidder
from shunter.state.capacity import NodeFilter
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run

if TYPE_CHECKING:
    from shunter.policy.network.sharing import Sharing


class Rules:
    """The protections, quotas and reservations that bind one round.

    It is made before the round has changed anything.
    """

    def __init__(
        self,
        draft: Draft,
        bidders: list[Bidder],
        held: Backfilling,
        safe_s: float,
        sharing: "Sharing | None",
    ) -> None:
        self._sharing = sharing
        self._draft, self._held, self._quotas = draft, held, draft.quotas
        self._turns = {each.state: Turn(each.state, each.claim) for each in bidders}
        runs = [run for each in bidders if (run := each.state.run)]
        self._safe = {run for run in runs if run.safe_until_s(safe_s) > draft.now_s}
        self._teams_waiting = {each.state.job.team for each in bidders if not each.state.run}
        self._outlasting = set(runs).difference(*(each.booking.leavers for each in held.reserve()))

    def is_safe(self, run: Run) -> bool:
        return run in self._safe

    def network_speed(self, run: Run | None) -> float:
        """The share of its speed that a run's links leave it."""
        return 1 / (1 + self._sharing.loss_of(run).slowdown) if run and self._sharing else 1.0

    def pins(self, run: Run) -> bool:
        """Whether no bidder may have its devices."""
        if run in self._safe:
            return True
        if not self._quotas or self._quotas.is_borrowing(run):
            return False
        # Where its own team might want them, eviction keeps the other teams off.
        return bool(run.partner) or run.state.job.team not in self._teams_waiting

    def within_quota(self, state: JobState, config: Config) -> bool:
        """Once the job has given up what it holds."""
        own = [state.run] if state.run else []
        return not self._quotas or self._quotas.relief(state.job, config, own, []) is not None

    def barred(self, bidders: list[Bidder]) -> dict[Bidder, set[int]]:
        """The options that a quota closes."""
        return {
            each: {
                at
                for at, (config, _) in enumerate(each.menu.options)
                if at != each.menu.present and not self.within_quota(each.state, config)
            }
            for each in (bidders if self._quotas else ())
        }

    def open_nodes(self, state: JobState, config: Config) -> NodeFilter | None:
        """Where a job may take idle devices."""
        reservation = self._barring(state, config)
        return reservation.beside(config) if reservation else None

    def may_host(self, host: Run, guest: JobState) -> bool:
        """A guest would keep a device that the reserved job is counting on."""
        reservation = None if host in self._outlasting else self._barring(guest, host.config)
        return not (reservation and reservation.counts_on(host))

    def confirm(self, mark: int) -> bool:
        """Keep the stops since `mark` and the start that ends them, or else undo them all."""
        if self._spares_reservation(mark):
            return True
        self._draft.undo(mark)
        return False

    def _barring(self, state: JobState, config: Config) -> ReservationList:
        turn = self._turns[state]
        option = turn.claim.options.get(config) or next(iter(turn.claim.options.values()))
        return self._held.barring(turn, option)

    def _spares_reservation(self, mark: int) -> bool:
        """At the reserved time, it may hold what its victims would have held, and what is spare."""
        *stopped, run = [action.run for action in self._draft.actions[mark:]]
        if not (reservation := self._barring(run.state, run.config)):
            return True
        freed = [
            node
            for each in stopped
            if each in self._outlasting and each.config.kind == run.config.kind
            for node, devices in each.placement
            for _ in devices
        ]
        extra = [Slot(node, devices[freed.count(node) :]) for node, devices in run.placement]
        extra = [slot for slot in extra if slot.devices]
        leaves_room = reservation.beside(run.config)
        if not all(leaves_room(node, len(devices)) for node, devices in extra):
            return False
        reservation.charge(run.config, tuple(extra))
        self._outlasting.add(run)
        return True


class Mover:
    """Carries out an allotment with as few restarts as it can, and never a useless one.

    A job that lost its devices, or won worse ones, keeps running until they are needed.
    """

    def __init__(
        self,
        draft: Draft,
        rules: Rules,
        bidders: list[Bidder],
        allotment: Allotment,
        outranked: list[Run],
    ) -> None:
        self._draft, self._rules, self._outranked = draft, rules, outranked
        self._new_pairs = [pair for pair in allotment.pairs if not pair.stands]
        self._wanted = allotment.alone | {
            pair.host: pair.host.menu.shared[pair.kind] for pair in self._new_pairs
        }
        standing = {each for pair in allotment.pairs if pair.stands for each in pair[:2]}
        self._bidders = [each for each in bidders if each not in standing]
        self._pending: list[tuple[bool, float, int, Bidder]] = []
        self._ties = count()
        self._leaving: dict[str, dict[Run, None]] = defaultdict(dict)
        self._staying: dict[str, list[Run]] = defaultdict(list)
        self._unplaced: dict[JobState, Bidder] = {}
        """Winners that are content for now, and are placed only if they get pushed out."""
        self._hopeless: set[tuple[Config, str]] = set()

    def carry_out(self) -> None:
        draft = self._draft
        for each in self._bidders:
            run = each.state.run
            if run and run.partner and each.running_at is None and not each.pinned:
                draft.stop(run)
        for each in self._bidders:
            self._sort_out(each)
        while self._pending:
            bidder, mark = heappop(self._pending)[-1], draft.mark()
            if run := bidder.state.run:
                self._leaving[run.config.kind].pop(run, None)
            self._place(bidder, self._wanted[bidder])
            for run, starts, _ in draft.actions[mark:]:
                self._leaving[run.config.kind].pop(run, None)
                if not starts and (pushed := self._unplaced.pop(run.state, None)):
                    self._await_place(pushed)
        for pair in self._new_pairs:
            self._join(pair)

    def _sort_out(self, bidder: Bidder) -> None:
        run, present, at = bidder.state.run, bidder.menu.present, self._wanted.get(bidder)
        if run and at == present:
            self._staying[run.config.kind].append(run)
        elif run:
            self._leaving[run.config.kind][run] = None
        if at is None:
            return
        if run and present is not None and bidder.value(at) <= bidder.value(present):
            self._unplaced[bidder.state] = bidder
        else:
            self._await_place(bidder)

    def _await_place(self, bidder: Bidder) -> None:
        # Others may wait for a pinned job's devices. Then the largest, as they push smaller aside.
        size = bidder.offers[self._wanted[bidder]][1]
        heappush(self._pending, (not bidder.pinned, -size, next(self._ties), bidder))

    def _place(self, bidder: Bidder, at: int) -> None:
        # Where the nodes are too broken up for the size that it won, an elastic job takes less.
        present, (kind, size, _) = bidder.menu.present, bidder.offers[at]
        floor = bidder.value(present) if bidder.state.run and present is not None else 0.0
        lesser = [
            other
            for other, offer in enumerate(bidder.offers)
            if offer[0] == kind and offer[1] < size and offer[2] > floor
        ]
        state, speed = bidder.state, self._rules.network_speed
        before = speed(state.run)
        for each in (at, *sorted(lesser, key=bidder.value, reverse=True)):
            mark = self._draft.mark()
            if self._start(state, bidder.menu.options[each], size):
                # The bids knew nothing of places, and its new links may undo the gain.
                after = speed(state.run)
                if after >= before or bidder.value(each) * after > floor * before:
                    return
                self._draft.undo(mark)

    def _start(self, state: JobState, option: RunOption, won_size: float) -> bool:
        draft, rules, (config, batch_size) = self._draft, self._rules, option
        mark, allowed = draft.mark(), rules.open_nodes(state, config)
        free = draft.capacity.find(config.off(draft.barred(state)), allowed)
        if free and rules.within_quota(state, config):
            if state.run:
                draft.stop(state.run)
            placement = draft.find(state, config, allowed) or free
            draft.start(state, config, placement, batch_size=batch_size)
            return rules.confirm(mark)
        if not state.run and (config, state.job.team) in self._hopeless:
            return False
        if start_by_evicting(draft, state, config, self._victims(config, won_size), batch_size):
            return rules.confirm(mark)
        self._hopeless.add((config, state.job.team))
        return False

    def _victims(self, config: Config, won_size: float) -> Iterator[Run]:
        """Lower priorities, then those that must leave anyway, then smaller jobs to push aside."""
        asks_host = config.cpu_milli or config.memory_mib
        kinds = dict.fromkeys([config.kind, *(self._leaving if asks_host else ())])
        leaving = chain.from_iterable(self._leaving[kind] for kind in kinds)
        for run in chain(self._outranked, leaving, self._smaller(config.kind, won_size)):
            if run.state.run is run and not self._rules.is_safe(run):
                yield run

    def _smaller(self, kind: str, size: float) -> Iterator[Run]:
        # A generator, as most moves never get this far.
        runs = [run for run in self._staying[kind] if run.config.size < size]
        yield from sorted(runs, key=lambda run: (run.config.size, -run.id))

    def _join(self, pair: Pair) -> None:
        draft, host, guest = self._draft, pair.host.state.run, pair.guest.state
        config, batch_size = pair.guest.menu.options[pair.guest.menu.shared[pair.kind]]
        wanted = pair.host.menu.options[self._wanted[pair.host]]
        if not host or host.partner or host.option != wanted:
            return
        fits = draft.capacity.has_host_room(host.placement[0].node, config)
        if fits and self._rules.may_host(host, guest) and self._rules.within_quota(guest, config):
            if guest.run:
                draft.stop(guest.run)
            draft.start(guest, config, host.placement, batch_size=batch_size, packed=True)
