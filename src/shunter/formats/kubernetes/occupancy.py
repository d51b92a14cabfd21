"""The use of nodes, with what the core does not count: pods, host ports and further resources."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.nodes import NodeInfo, is_device
from shunter.formats.kubernetes.pods import Demand
from shunter.formats.kubernetes.resources import CPU, MEMORY, HostPort
from shunter.model.masks import Closure, mask_of

_REPELLED = "closed by another pod's anti-affinity"


def core_counts(resource: str) -> bool:
    return resource in (CPU, MEMORY) or is_device(resource)


class Occupancy:
    """Exactly what pods hold on each node, whoever scheduled them."""

    def __init__(self) -> None:
        self.used: dict[str, Counter[str]] = defaultdict(Counter)
        """By node and resource."""
        self._ports: dict[str, list[HostPort]] = defaultdict(list)
        self._held: dict[str, tuple[str, Demand]] = {}
        self._repelling: set[str] = set()

    def hold(self, uid: str, node: str, demand: Demand) -> None:
        """In place of what this pod held before. Call it before a binding is sent."""
        self.release(uid)
        self._held[uid] = node, demand
        self.used[node].update(dict(demand.amounts))
        self._ports[node] += demand.ports
        if demand.anti_affinities:
            self._repelling.add(uid)

    def release(self, uid: str) -> None:
        if held := self._held.pop(uid, None):
            node, demand = held
            self._repelling.discard(uid)
            self.used[node].subtract(dict(demand.amounts))
            for port in demand.ports:
                self._ports[node].remove(port)

    def obstacle(self, fleet: NodeIndex, node: NodeInfo, demands: Sequence[Demand]) -> str:
        """As `lack`, but with other pods' anti-affinity."""
        is_repelled = self.repelled(fleet, demands) >> fleet.index[node.name] & 1
        return _REPELLED if is_repelled else self.lack(node, demands)

    def lack(self, node: NodeInfo, demands: Iterable[Demand], counted_too: bool = True) -> str:
        """Empty if these pods fit there now. Otherwise as in "with too few free pods"."""
        used, ports = self.used[node.name], list(self._ports[node.name])
        added: dict[str, int] = {}
        for demand in demands:
            for name, amount in demand.amounts:
                added[name] = added.get(name, 0) + amount
            for port in demand.ports:
                if any(map(port.clashes, ports)):
                    return f"with the host port {port.port}/{port.protocol} in use"
            ports += demand.ports
        for name, amount in added.items():
            is_short = used[name] + amount > node.allocatable.get(name, 0)
            if is_short and (counted_too or not core_counts(name)):
                return f"with no room for its {name}"
        return ""

    def closures(self, fleet: NodeIndex, demands: Iterable[Demand]) -> tuple[Closure, ...]:
        """The nodes that are now closed to these pods together, for reasons hidden from the core.

        It visits every node. Call it after a refusal, and again when pods have left.
        """
        together = tuple(demands)
        closed = defaultdict(int, {_REPELLED: self.repelled(fleet, together)})
        for index, node in enumerate(fleet.nodes):
            if cause := self.lack(node, together, counted_too=False):
                closed[cause] |= 1 << index
        return tuple((nodes, cause) for cause, nodes in closed.items() if nodes)

    def repelled(self, fleet: NodeIndex, demands: Sequence[Demand]) -> int:
        """A mask of the nodes that bound pods' anti-affinity closes to any of these."""
        domains = {
            (rule.topology_key, value)
            for node, holder in map(self._held.__getitem__, self._repelling)
            for rule in holder.anti_affinities
            if node in fleet.index
            and any(rule.repels(each.namespace, each.labels) for each in demands)
            and (value := fleet.nodes[fleet.index[node]].labels.get(rule.topology_key)) is not None
        }
        if not domains:
            return 0
        return mask_of(not domains.isdisjoint(node.labels.items()) for node in fleet.nodes)
