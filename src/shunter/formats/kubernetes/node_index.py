"""The nodes as one cluster, and the masks of those that a pod's rules leave to it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from shunter.formats.kubernetes.constraints import Constraints, Requirement, Selector
from shunter.formats.kubernetes.devices import DevicePool
from shunter.formats.kubernetes.nodes import NodeInfo, Taint
from shunter.formats.kubernetes.topology import read_fabric
from shunter.model.cluster import Cluster
from shunter.model.masks import Closure, mask_of

_REMEMBERED = 4096


class NodeIndex:
    """Make a new one when nodes' labels, taints or allocatable change, but not for a cordon."""

    def __init__(self, nodes: Sequence[NodeInfo]) -> None:
        """Masks and the cluster keep this order."""
        self.nodes = tuple(nodes)
        self.index = {node.name: index for index, node in enumerate(nodes)}
        self.everywhere = (1 << len(nodes)) - 1
        self.kinds: dict[str, dict[str, DevicePool]] = defaultdict(dict)
        """By resource and then kind, one of its pools."""
        self.offering: dict[tuple[str, str], int] = defaultdict(int)
        """By resource and kind, a mask."""
        self._tainted: dict[Taint, int] = defaultdict(int)
        memory_mib: dict[str, int] = {}
        for index, node in enumerate(nodes):
            for taint in node.taints:
                self._tainted[taint] |= 1 << index
            for pool in node.pools:
                self.kinds[pool.resource].setdefault(pool.kind, pool)
                self.offering[pool.resource, pool.kind] |= 1 << index
                if mib := pool.memory_mib:
                    memory_mib[pool.kind] = min(mib, memory_mib.get(pool.kind, mib))
        self.cluster = Cluster(tuple(node.node for node in nodes), memory_mib, read_fabric(nodes))
        self.closures = lru_cache(_REMEMBERED)(self._closures)
        self.having = lru_cache(_REMEMBERED)(self._having)
        self._meeting = lru_cache(_REMEMBERED)(self._find_meeting)

    def _closures(self, constraints: Constraints) -> tuple[Closure, ...]:
        unmatched = [
            (self.everywhere & ~self._matching(selector), f"not matching {selector}")
            for selector in constraints.selectors
        ]
        tainted = [
            (nodes, f"with the untolerated taint {taint}")
            for taint, nodes in self._tainted.items()
            if not any(each.covers(taint) for each in constraints.tolerations)
        ]
        return tuple(closure for closure in (*unmatched, *tainted) if closure[0])

    def _having(self, resource: str, amount: int) -> int:
        """The nodes that could give so much, were they idle."""
        return mask_of(node.allocatable.get(resource, 0) >= amount for node in self.nodes)

    def _matching(self, selector: Selector) -> int:
        nodes = 0
        for term in filter(None, selector.terms):
            meeting = self.everywhere
            for requirement in term:
                meeting &= self._meeting(requirement)
            nodes |= meeting
        return nodes

    def _find_meeting(self, requirement: Requirement) -> int:
        return mask_of(map(requirement.holds, self.nodes))
