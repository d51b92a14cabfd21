"""Carries out an allotment with as few restarts as it can, and never a useless one."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import chain, count

from shunter.model.job import Config, RunOption
from shunter.policy.place.eviction import start_by_evicting
from shunter.policy.rounds.allotment import Allotment
from shunter.policy.rounds.bidders import Bidder
from shunter.policy.rounds.pairing import Pair
from shunter.policy.rounds.rules import Rules
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run


class Mover:
    """A job that lost its devices, or won worse ones, keeps running until they are needed."""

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
            if run and run.partner and each.runs is None and not each.pinned:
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
        for each in (at, *sorted(lesser, key=bidder.value, reverse=True)):
            if self._start(bidder.state, bidder.menu.options[each], size):
                return

    def _start(self, state: JobState, option: RunOption, won_size: float) -> bool:
        draft, rules, (config, batch_size) = self._draft, self._rules, option
        mark, allowed = draft.mark(), rules.open_nodes(state, config)
        if (free := draft.capacity.find(config, allowed)) and rules.within_quota(state, config):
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
        if (
            not host
            or host.partner
            or host.option != pair.host.menu.options[self._wanted[pair.host]]
        ):
            return
        fits = draft.capacity.has_host_room(host.placement[0].node, config)
        if fits and self._rules.may_host(host, guest) and self._rules.within_quota(guest, config):
            if guest.run:
                draft.stop(guest.run)
            draft.start(guest, config, host.placement, batch_size=batch_size, packed=True)
