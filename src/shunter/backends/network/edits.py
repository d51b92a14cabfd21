"""Rules and port pairs as the commands that a switch takes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shunter.backends.network.rules import PortPair, Rule, policy_rules, port_pair
from shunter.formats.config.network_access import NetworkAccess, RouteFormat
from shunter.model.cluster import Cluster, Placement
from shunter.model.fabric import Route

FIRST_TABLE = 1000
"""The operator's routing table for link 0. Those for the other links follow."""
_FIRST_RULE = 1000
"""Lower numbers stay free for the operator's rules, which are to win."""

Words = list[str]


class Edit(NamedTuple):
    """One change to one switch."""

    switch: str
    clear: list[Words]
    """Removes what an earlier failure may have left. It may find nothing, and so may fail."""
    apply: list[Words]
    withdraw: list[Words]


def edits_for(
    cluster: Cluster, access: NetworkAccess, placement: Placement, route: Route
) -> list[Edit]:
    assert cluster.fabric
    # Not just the rewired ones: the planner takes an earlier job's as made, even if that failed.
    circuits = [_connection(port_pair(cluster.fabric, each)) for each in route.circuits]
    rules = policy_rules(cluster, access, placement, route)
    in_format = _nvue if access.route_format is RouteFormat.NVUE else _linux
    return [*circuits, *in_format(rules)]


def _connection(pair: PortPair) -> Edit:
    """An idle circuit stays, as the next job may use it without waiting for the mirrors."""
    return Edit(pair.switch, [], [["connect", pair.first, pair.second]], [])


def _linux(rules: Iterable[Rule]) -> Iterator[Edit]:
    for rule in rules:
        match = ["from", rule.source, "priority", str(_FIRST_RULE + rule.number)]
        add = ["ip", "rule", "add", *match, "lookup", str(FIRST_TABLE + rule.link)]
        delete = ["ip", "rule", "del", *match]
        yield Edit(rule.switch, [delete], [add], [delete])


def _nvue(rules: Iterable[Rule]) -> Iterator[Edit]:
    """One edit a switch, because each `nv config apply` is slow."""
    by_switch: dict[str, list[Rule]] = {}
    for rule in rules:
        by_switch.setdefault(rule.switch, []).append(rule)
    commit = ["nv", "config", "apply", "-y"]
    for switch, own in by_switch.items():
        sets, unsets = [], []
        for rule in own:
            path = ["router", "pbr", "map", "shunter", "rule", str(_FIRST_RULE + rule.number)]
            sets.append(["nv", "set", *path, "match", "source-ip", f"{rule.source}/32"])
            sets.append(["nv", "set", *path, "action", "nexthop-group", f"link{rule.link}"])
            unsets.append(["nv", "unset", *path])
        yield Edit(switch, unsets, [*sets, commit], [*unsets, commit])
