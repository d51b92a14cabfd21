"""The nodes as one cluster with a fabric, and masks of those that a pod's rules leave to it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

from shunter.formats.kubernetes.constraints import Constraints, Requirement, Selector
from shunter.formats.kubernetes.nodes import DevicePool, NodeInfo, Taint
from shunter.model.cluster import Cluster
from shunter.model.fabric import Fabric
from shunter.model.masks import Closure, mask_of

_REMEMBERED = 4096
_LEAF_LABELS = (
    "shunter/leaf",
    "fabric.topograph.run/tier-0",
    "network.topology.nvidia.com/leaf",
    "network.topology.nvidia.com/block",
    "cloud.google.com/gce-topology-subblock",
    "topology.k8s.aws/network-node-layer-4",
    "topology.k8s.aws/network-node-layer-3",
)
_ASSUMED_GBPS = 100.0
_MOST_SPINES = 1024


class NodeIndex:
    """A fixed list of nodes, which outlasts a cordon but no change of labels, taints or size."""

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
        self.cluster = Cluster(tuple(node.node for node in nodes), memory_mib, _read_fabric(nodes))
        self.closures = lru_cache(_REMEMBERED)(self._closures)
        self.too_small = lru_cache(_REMEMBERED)(self._too_small)
        self.domains = lru_cache(_REMEMBERED)(self._domains)
        self._meeting = lru_cache(_REMEMBERED)(self._find_meeting)

    def unmatched(self, selector: Selector) -> Closure:
        return self.everywhere & ~self.matching(selector), f"not matching {selector}"

    def _closures(self, constraints: Constraints) -> tuple[Closure, ...]:
        unmatched = map(self.unmatched, constraints.selectors)
        tainted = [
            (nodes, f"with the untolerated taint {taint}")
            for taint, nodes in self._tainted.items()
            if not any(each.covers(taint) for each in constraints.tolerations)
        ]
        return tuple(closure for closure in (*unmatched, *tainted) if closure[0])

    def _too_small(self, resource: str, amount: int) -> Closure:
        """The nodes that could not give so much, even were they idle."""
        having = mask_of(node.allocatable.get(resource, 0) >= amount for node in self.nodes)
        return ~having, f"with too little allocatable {resource}"

    def _domains(self, key: str) -> dict[str, int]:
        """For each value of this label, the nodes that have it."""
        masks: dict[str, int] = defaultdict(int)
        for index, node in enumerate(self.nodes):
            if key in node.labels:
                masks[node.labels[key]] |= 1 << index
        return dict(masks)

    def matching(self, selector: Selector) -> int:
        nodes = 0
        for term in filter(None, selector.terms):
            meeting = self.everywhere
            for requirement in term:
                meeting &= self._meeting(requirement)
            nodes |= meeting
        return nodes

    def _find_meeting(self, requirement: Requirement) -> int:
        return mask_of(map(requirement.holds, self.nodes))


def _read_fabric(nodes: Sequence[NodeInfo]) -> Fabric | None:
    """By the label that most nodes with devices have. One without it is on a leaf of its own.

    Labels tell nothing of spines or rates, so the fabric is taken to have full bisection. That is
    enough to keep a gang under few leaves.
    """
    hosts = [node for node in nodes if node.pools]
    label = max(_LEAF_LABELS, key=lambda key: sum(bool(n.labels.get(key)) for n in hosts))
    names = {node.name: node.labels.get(label) or f"{node.name} (no label)" for node in hosts}
    nics: Counter[str] = Counter()
    for node in hosts:
        nics[names[node.name]] += sum(pool.count_advertised for pool in node.pools)
    if len(nics) < 2 or not any(node.labels.get(label) for node in hosts):
        return None
    leaves = {name: index for index, name in enumerate(sorted(nics))}
    # A node without devices has no NIC in this model, so its leaf does not matter.
    leaf_of = tuple(leaves.get(names.get(node.name, ""), 0) for node in nodes)
    spines = min(max(nics.values()), _MOST_SPINES)
    return Fabric(leaf_of, tuple(leaves), spines, _ASSUMED_GBPS, _ASSUMED_GBPS, is_guessed=True)
