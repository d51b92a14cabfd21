"""A placement and its route as policy rules and optical circuits, and those as switch commands."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from shunter.formats.config.network_access import NetworkAccess, RouteFormat
from shunter.model.cluster import Cluster, Placement, spanned_leaves
from shunter.model.fabric import Circuit, Fabric, Route
from shunter.model.nics import GangNics, first_ports

FIRST_TABLE = 1000
"""The operator's routing table for link 0. Those for the other links follow."""
_FIRST_RULE = 1000
"""Lower numbers stay free for the operator's rules, which are to win."""
_LAST_NVUE_RULE = 700
"""FRR takes no higher one, so these count down."""

Words = list[str]
FirstNics = dict[str, tuple[int, int]]
"""By a node's name, the number of its first NIC on its leaf, and in the cluster."""


class _Rule(NamedTuple):
    """A policy rule: on this switch, what one NIC sends to other leaves takes one link."""

    switch: str
    source: str
    number: int
    """The NIC's own on this switch, so that the rules of two jobs never clash."""
    link: int
    """On a leaf, the uplink. On a spine, which of the parallel links down to each leaf."""


class Edit(NamedTuple):
    """One change to one switch."""

    switch: str
    clear: list[Words]
    """Removes what an earlier failure may have left. It may find nothing, and so may fail."""
    apply: list[Words]
    withdraw: list[Words]


def first_nics(cluster: Cluster) -> FirstNics:
    on_leaf = first_ports(cluster, cluster.fabric) if cluster.fabric else []
    in_cluster = accumulate((len(node.devices) for node in cluster.nodes), initial=0)
    firsts = zip(on_leaf, in_cluster, strict=False)
    return {node.name: first for node, first in zip(cluster.nodes, firsts, strict=False)}


def edits_for(
    cluster: Cluster, access: NetworkAccess, placement: Placement, route: Route, firsts: FirstNics
) -> list[Edit]:
    assert cluster.fabric
    # Not just the rewired ones: the planner takes an earlier job's as made, even if that failed.
    circuits = [_connection(cluster.fabric, each) for each in route.circuits]
    rules = _rules(cluster, access, placement, route, firsts)
    in_format = _nvue if access.route_format is RouteFormat.NVUE else _linux
    return [*circuits, *in_format(rules)]


def _connection(fabric: Fabric, circuit: Circuit) -> Edit:
    """An idle circuit stays, as the next job may use it without waiting for the mirrors."""
    if circuit.peer_leaf is None:
        far = f"spine{circuit.spine}:{circuit.spine_port}"
    else:
        far = fabric.leaf_names[circuit.peer_leaf]
    return Edit(f"ocs{circuit.switch}", [], [["connect", fabric.leaf_names[circuit.leaf], far]], [])


def _rules(
    cluster: Cluster, access: NetworkAccess, placement: Placement, route: Route, firsts: FirstNics
) -> Iterator[_Rule]:
    fabric = cluster.fabric
    assert fabric
    nics, by_leaf = (
        GangNics.of(fabric, placement),
        dict(zip(route.leaves, route.uplinks, strict=True)),
    )
    # A site may start the ranks in another order than was planned.
    route = route._replace(
        uplinks=tuple(map(by_leaf.__getitem__, spanned_leaves(fabric, placement)))
    )
    uplinks = nics.uplinks(route, ranks := np.arange(len(nics.leaves)), ranks).tolist()
    places = ((node, device) for node, devices in placement for device in devices)
    for (node, device), uplink in zip(places, uplinks, strict=True):
        name, leaf = cluster.nodes[node].name, fabric.leaf(node, device)
        source = access.address(name, device) or f"{name}.nic{device}"
        on_leaf, in_cluster = firsts[name]
        yield _Rule(fabric.leaf_names[leaf], source, on_leaf + device // fabric.rails, uplink)
        if fabric.parallel > 1 and not route.circuits:
            # Left alone, the spine would hash the flow onto a link that another job holds.
            spine, link = divmod(uplink, fabric.parallel)
            spine += fabric.pod(leaf) * fabric.spines
            yield _Rule(f"spine{spine}", source, in_cluster + device, link)


def _linux(rules: Iterable[_Rule]) -> Iterator[Edit]:
    for rule in rules:
        match = ["from", rule.source, "priority", str(_FIRST_RULE + rule.number)]
        add = ["ip", "rule", "add", *match, "lookup", str(FIRST_TABLE + rule.link)]
        delete = ["ip", "rule", "del", *match]
        yield Edit(rule.switch, [delete], [add], [delete])


def _nvue(rules: Iterable[_Rule]) -> Iterator[Edit]:
    """One edit a switch, because each `nv config apply` is slow."""
    by_switch: dict[str, list[_Rule]] = {}
    for rule in rules:
        by_switch.setdefault(rule.switch, []).append(rule)
    commit = ["nv", "config", "apply", "-y"]
    for switch, own in by_switch.items():
        sets, unsets = [], []
        for rule in own:
            path = ["router", "pbr", "map", "shunter", "rule", str(_LAST_NVUE_RULE - rule.number)]
            sets.append(["nv", "set", *path, "match", "source-ip", f"{rule.source}/32"])
            sets.append(["nv", "set", *path, "action", "nexthop-group", f"link{rule.link}"])
            unsets.append(["nv", "unset", *path])
        yield Edit(switch, unsets, [*sets, commit], [*unsets, commit])
