"""A fabric from the labels that say which leaf switch each node hangs on."""

from collections import Counter
from collections.abc import Sequence

from shunter.formats.kubernetes.nodes import NodeInfo
from shunter.model.fabric import Fabric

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


def read_fabric(nodes: Sequence[NodeInfo]) -> Fabric | None:
    """None unless one label puts every node with devices on a leaf, and there are several.

    Labels tell nothing of spines or rates, so the fabric is taken to have full bisection. That is
    enough to keep a gang under few leaves.
    """
    hosts = [node for node in nodes if node.pools]
    label = next((key for key in _LEAF_LABELS if all(n.labels.get(key) for n in hosts)), None)
    if label is None:
        return None
    nics: Counter[str] = Counter()
    for node in hosts:
        nics[node.labels[label]] += sum(pool.count_advertised for pool in node.pools)
    if len(nics) < 2:
        return None
    leaves = {name: index for index, name in enumerate(sorted(nics))}
    # A node without devices has no NIC in this model, so its leaf does not matter.
    leaf_of = tuple(leaves.get(node.labels.get(label, ""), 0) for node in nodes)
    spines = min(max(nics.values()), _MOST_SPINES)
    return Fabric(leaf_of, tuple(leaves), spines, _ASSUMED_GBPS, _ASSUMED_GBPS)
