"""A placement and its route as policy rules and optical port pairs, in no switch's own words."""

from collections.abc import Iterator
from typing import NamedTuple

from shunter.formats.config.network_access import NetworkAccess
from shunter.model.cluster import Cluster, Placement
from shunter.model.fabric import Circuit, Fabric, Route


class Rule(NamedTuple):
    """On this switch, what one NIC sends to other leaves takes one link."""

    switch: str
    source: str
    number: int
    """The NIC's own on this switch, so that the rules of two jobs never clash."""
    link: int
    """On a leaf, the uplink. On a spine, which of the parallel links down to each leaf."""


class PortPair(NamedTuple):
    switch: str
    first: str
    second: str


def ranks(placement: Placement) -> list[tuple[int, int]]:
    """Each rank's node and device."""
    return [(node, device) for node, devices in placement for device in devices]


def policy_rules(
    cluster: Cluster, access: NetworkAccess, placement: Placement, route: Route
) -> Iterator[Rule]:
    fabric = cluster.fabric
    assert fabric
    first_on_leaf, first_in_cluster = _first_nics(cluster, fabric)
    for rank, (node, device) in enumerate(ranks(placement)):
        name, leaf = cluster.nodes[node].name, fabric.leaf_of[node]
        source = access.address(name, device) or f"{name}.nic{device}"
        uplink = route.uplinks[route.leaves.index(leaf)][rank % route.width]
        yield Rule(fabric.leaf_names[leaf], source, first_on_leaf[node] + device, uplink)
        if fabric.parallel > 1 and not route.circuits:
            # Left alone, the spine would hash the flow onto a link that another job holds.
            spine, link = divmod(uplink, fabric.parallel)
            spine += fabric.pod(leaf) * fabric.spines
            yield Rule(f"spine{spine}", source, first_in_cluster[node] + device, link)


def port_pair(fabric: Fabric, circuit: Circuit) -> PortPair:
    if circuit.peer_leaf is None:
        far = f"spine{circuit.spine}:{circuit.spine_port}"
    else:
        far = fabric.leaf_names[circuit.peer_leaf]
    return PortPair(f"ocs{circuit.switch}", fabric.leaf_names[circuit.leaf], far)


def gap_in_isolation(fabric: Fabric, route: Route) -> str | None:
    """Why a job may meet others even with all of its rules in force."""
    if not route.exclusive:
        return "its links are not reserved"
    if len(set(map(fabric.pod, route.leaves))) > 1:
        return "no rule chooses its links between pods"
    if any(circuit.spine is not None for circuit in route.circuits):
        return "no rule chooses among a spine's circuits"
    return None


def _first_nics(cluster: Cluster, fabric: Fabric) -> tuple[list[int], list[int]]:
    """By node, the number of its first NIC among its leaf's, and among all."""
    counts, total = [0] * len(fabric.leaf_names), 0
    on_leaf, in_cluster = [], []
    for node, leaf in zip(cluster.nodes, fabric.leaf_of, strict=True):
        on_leaf.append(counts[leaf])
        in_cluster.append(total)
        counts[leaf] += len(node.devices)
        total += len(node.devices)
    return on_leaf, in_cluster
