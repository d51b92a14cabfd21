"""Which runs send over which links, and the route on which another would meet them least."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from shunter.estimate.traffic import TrafficBeliefs
from shunter.model.cluster import Placement, spanned_leaves
from shunter.model.fabric import Route, Routing
from shunter.model.traffic import Traffic
from shunter.policy.network.flows import flows_on, narrowest
from shunter.state.entries import Run
from shunter.state.ledger import Listener
from shunter.state.network.fabric_capacity import FabricCapacity

_BUSY = 0.4
"""Of its Up time. A job takes turns only on the links that it uses for so long."""


class Sender(NamedTuple):
    """A gang that spans leaves, as it is believed to use their links."""

    leaves: list[int]
    route: Route | None
    use: np.ndarray
    """Its mean flows while it is Up, by leaf, direction and uplink. Reserved links have none."""
    squeeze: float
    traffic: Traffic | None
    duty: float


class LinkLoads(Listener):
    """Follows the ledger. Where the fabric picks the paths, a flow may be on any uplink."""

    def __init__(self, capacity: FabricCapacity, routing: Routing, beliefs: TrafficBeliefs) -> None:
        fabric = self._fabric = capacity.fabric
        self._capacity, self._beliefs = capacity, beliefs
        self._plans = fabric.plans_routes(routing)
        self.senders: dict[Run, Sender] = {}
        self.on_leaf: list[dict[Run, np.ndarray]] = [{} for _ in fabric.leaf_names]

    def run_opened(self, run: Run) -> None:
        if spanned_leaves(self._fabric, run.placement):
            traffic = self._beliefs.of(run.state.job, run.config)
            sender = self.senders[run] = self._sender(run.placement, traffic, run.route)
            for leaf, use in zip(sender.leaves, sender.use, strict=True):
                self.on_leaf[leaf][run] = use

    def run_closed(self, run: Run) -> None:
        for leaf in self.senders.pop(run).leaves if run in self.senders else ():
            del self.on_leaf[leaf][run]

    def plan(
        self, placement: Placement, traffic: Traffic | None, besides: Run | None = None
    ) -> Sender:
        """For a gang that spans leaves. `besides` is its own run, if it has one."""
        if (reserved := self._capacity.reserved) or not self._plans:
            is_little = reserved and self.needs_one_link(placement, traffic)
            least = reserved.plan_least(placement) if reserved and is_little else None
            return self._sender(placement, traffic, least or self._capacity.route(placement))
        leaves = list(spanned_leaves(self._fabric, placement))
        flows = narrowest(self._fabric, placement, self._beliefs.pattern(traffic))
        uplinks = self._least_met(leaves, flows.use, besides)
        use = np.zeros((len(leaves), 2, self._fabric.uplinks))
        use[:, :, uplinks] = flows.use
        route = Route(tuple(leaves), (tuple(uplinks),) * len(leaves), False)
        return Sender(leaves, route, use, flows.squeeze, traffic, self._beliefs.duty(traffic))

    def needs_one_link(self, placement: Placement, traffic: Traffic | None) -> bool:
        """Whether it is known to send no more than that carries, from each leaf."""
        leaves = tuple(spanned_leaves(self._fabric, placement))
        route, pattern = Route(leaves, ((0,),) * len(leaves), True), self._beliefs.pattern(traffic)
        return bool(traffic) and not flows_on(self._fabric, placement, pattern, route).squeeze

    def meetings(self, sender: Sender, besides: Run | None) -> dict[Run, float]:
        """How many of each other run's flows its own meet, on average, while both are Up."""
        met: dict[Run, float] = defaultdict(float)
        for leaf, use in zip(sender.leaves, sender.use, strict=True):
            for other, theirs in self.on_leaf[leaf].items():
                if other is not besides and (flows := float(np.vdot(use, theirs))):
                    met[other] += flows
        return met

    def busy_links(self, run: Run) -> frozenset[Hashable]:
        """Where any uplink may be hit, those of a leaf count as one."""
        if not (sender := self.senders.get(run)) or not sender.route:
            return frozenset(sender.leaves if sender else ())
        rows, ways, uplinks = (each.tolist() for each in np.nonzero(sender.use >= _BUSY))
        return frozenset(zip([sender.leaves[row] for row in rows], ways, uplinks, strict=True))

    def _sender(self, placement: Placement, traffic: Traffic | None, route: Route | None) -> Sender:
        fabric, pattern = self._fabric, self._beliefs.pattern(traffic)
        leaves = list(spanned_leaves(fabric, placement))
        use = np.zeros((len(leaves), 2, fabric.uplinks))
        if not route:
            flows = narrowest(fabric, placement, pattern)
            use += flows.use.sum(axis=2, keepdims=True) / fabric.uplinks
        else:
            flows = flows_on(fabric, placement, pattern, route)
            if not route.exclusive:
                use[:, :, route.uplinks[0]] = flows.use
        return Sender(leaves, route, use, flows.squeeze, traffic, self._beliefs.duty(traffic))

    def _least_met(self, leaves: list[int], use: np.ndarray, besides: Run | None) -> list[int]:
        """An uplink for each virtual spine. Of equals the lowest, which keeps the others free."""
        loads = np.zeros((len(leaves), 2, self._fabric.uplinks))
        for row, leaf in enumerate(leaves):
            for other, theirs in self.on_leaf[leaf].items():
                if other is not besides:
                    loads[row] += self.senders[other].duty * theirs
        if loads.shape[2] == 1 or not loads.any():
            return list(range(use.shape[2]))
        # Imported here because SciPy takes longer to load than a small replay takes to run.
        from scipy.optimize import linear_sum_assignment

        costs = np.einsum("ldv,ldu->vu", use, loads).round(9) + 1e-12 * np.arange(loads.shape[2])
        return list(linear_sum_assignment(costs)[1].tolist())
