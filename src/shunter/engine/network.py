"""Joins the choice of links and phases to whichever policy runs."""

from collections.abc import Collection, Iterable
from math import inf

from shunter.model.cluster import spanned_leaves
from shunter.model.commands import Command, SetRoute, Start
from shunter.model.events import TrafficObserved
from shunter.model.fabric import Route, Routing
from shunter.model.traffic import Traffic
from shunter.policy.base import Policy
from shunter.policy.interleave.affinity import Interleaver
from shunter.policy.network.link_loads import LinkLoads, Sender
from shunter.policy.network.sharing import Sharing
from shunter.state.checker import Checker
from shunter.state.entries import Run
from shunter.state.network.fabric_capacity import FabricCapacity

_WORTH_ROUTING_AGAIN = 0.9
"""Of what its present route costs. New rules take time, and may reorder packets."""


class NetworkControl:
    """Plans each run's route, plans it again once its traffic is known, and gives it turns."""

    def __init__(self, policy: Policy, checker: Checker) -> None:
        ledger, routing, wanted = policy.ledger, policy.settings.routing, policy.settings.interleave
        assert isinstance(ledger.capacity, FabricCapacity)
        self._ledger, self._capacity, self._checker = ledger, ledger.capacity, checker
        fabric = self._fabric = ledger.capacity.fabric
        self._beliefs, self._plans = policy.estimator.traffic, fabric.plans_routes(routing)
        self._loads = LinkLoads(ledger.capacity, routing, self._beliefs)
        shares = not (fabric.reserves(routing) or routing is Routing.IDEAL)
        interleaves = shares and (policy.interleaves if wanted is None else wanted)
        self._interleaver = Interleaver() if interleaves else None
        self.sharing: Sharing | None = None
        if interleaves or routing is Routing.AUTO:
            self.sharing = Sharing(policy, self._loads, interleaves)
            ledger.listeners.append(self._loads)
            ledger.router = self._first_route
        self._doubtful: dict[Run, None] = {}
        """Those for which there may be a better route now."""
        self._unrouted: dict[Run, None] = {}
        """Those that were found running, and have no route yet."""
        self._new_routes: dict[int, SetRoute] = {}

    def adopt(self, run_ids: Iterable[int]) -> None:
        """At once, so that no plan gives their links away. They may have an earlier cadence."""
        for run_id in run_ids:
            self.forget(run_id)
            if (run := self._ledger.runs.get(run_id)) and spanned_leaves(
                self._fabric, run.placement
            ):
                if self._plans and not (run.route or self._fabric.is_guessed):
                    self._unrouted[run] = None
                if self._interleaver:
                    self._interleaver.doubt(run.id)
                    self._give_turns(run, self._beliefs.own(run.state.job))
        self._route_unrouted()

    def observe(self, run: Run, event: TrafficObserved) -> None:
        """Once the estimator has heard of it."""
        if run in self._loads.senders:
            self._loads.run_closed(run)
            self._loads.run_opened(run)
            met = self._loads.meetings(self._loads.senders[run], run)
            self._doubtful |= dict.fromkeys([run, *met])
        if self._interleaver:
            links = self._loads.busy_links(run) if event.links is None else event.links
            self._interleaver.learn(run.id, event.traffic, links)

    def forget(self, run_id: int) -> None:
        """A run has left its links."""
        self._new_routes.pop(run_id, None)
        if self._interleaver:
            self._interleaver.forget(run_id)
        if self._capacity.reserved:
            self._doubtful |= {run: None for run, it in self._loads.senders.items() if it.squeeze}

    def follow(self, sent: list[Command], leaving: Collection[Run]) -> list[Command]:
        """What else to send after these starts and stops."""
        for command in sent:
            if isinstance(command, Start):
                run = self._ledger.runs[command.run_id]
                # A guess is good enough to rank placements, but a wrong period costs a job dearly.
                self._give_turns(run, run.state.job.traffic)
            else:
                self.forget(command.run_id)
        # The reserved links of a run that is leaving look free, and are not.
        if not any(run.route and run.route.exclusive for run in leaving):
            self._route_unrouted()
            doubtful, self._doubtful = self._doubtful, {}
            for run in doubtful:
                self._route_again(run)
        routes, self._new_routes = self._new_routes, {}
        return [
            *routes.values(),
            *(self._interleaver.phases(self._ledger.now_s) if self._interleaver else ()),
        ]

    def _give_turns(self, run: Run, traffic: Traffic | None) -> None:
        if self._interleaver and traffic:
            self._interleaver.learn(run.id, traffic, self._loads.busy_links(run))

    def _first_route(self, run: Run) -> Route | None:
        if not spanned_leaves(self._fabric, run.placement):
            return None
        traffic = self._beliefs.of(run.state.job, run.config)
        return self._loads.plan(run.placement, traffic, besides=run).route

    def _route_unrouted(self) -> None:
        for run in list(self._unrouted):
            is_live = self._ledger.runs.get(run.id) is run
            if is_live and (route := self._ledger.router(run)):
                self._set_route(run, route)
            if run.route or not is_live:
                del self._unrouted[run]

    def _route_again(self, run: Run) -> None:
        sender, old = self._loads.senders.get(run), run.route
        if not (sender and old and run.launched):
            return
        may_shrink = old.exclusive and self._loads.needs_one_link(run.placement, sender.traffic)
        if not ((cost := self._cost(sender, run)) or may_shrink):
            return
        self._capacity.book_links(old, -1)
        better = self._loads.plan(run.placement, sender.traffic, besides=run)
        self._capacity.book_links(old, 1)
        route, new_cost = better.route or old, self._cost(better, run) if better.route else inf
        frees_links = old.exclusive and new_cost <= cost and len(route.links) < len(old.links)
        if frees_links or new_cost < _WORTH_ROUTING_AGAIN * cost:
            self._set_route(run, route)

    def _cost(self, sender: Sender, run: Run) -> float:
        """The share of its Up time that it loses, and as much again for those that it meets."""
        met = self._loads.meetings(sender, run).items()
        return sender.squeeze + 2 * sum(self._loads.senders[it].duty * n for it, n in met)

    def _set_route(self, run: Run, route: Route) -> None:
        old, run.route = run.route, route
        self._checker.accept_route(run, old)
        self._capacity.book_links(old, -1)
        self._capacity.book_links(route, 1)
        self._new_routes[run.id] = SetRoute(run.id, route)
        if self.sharing:
            self._loads.run_closed(run)
            self._loads.run_opened(run)
        self._give_turns(run, self._interleaver.traffic(run.id) if self._interleaver else None)
