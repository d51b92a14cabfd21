"""From a placement and its route to commands for switches."""

from dataclasses import replace

import pytest

from shunter.backends.network.edits import edits_for
from shunter.backends.network.switches import Switches
from shunter.formats.config.network_access import NetworkAccess, RouteFormat
from shunter.model.cluster import Cluster, Node, Slot
from shunter.model.commands import Start
from shunter.model.fabric import Circuit, Fabric, Route
from shunter.model.job import Config

FABRIC = Fabric((0, 0, 1, 1), ("east", "west"), spines=4, link_gbps=100, nic_gbps=100)
NODES = tuple(Node(f"n{index}", ("gpu", "gpu")) for index in range(4))
SITE = NetworkAccess(addresses={f"n{n}": (f"10.0.{n}.0", f"10.0.{n}.1") for n in range(4)})
PLACEMENT = Slot(3, (0, 1)), Slot(0, (0, 1))
ROUTE = Route((1, 0), ((1, 3), (1, 3)), exclusive=True)


def commands(step, fabric=FABRIC, site=SITE, route=ROUTE):
    edits = edits_for(Cluster(NODES, fabric=fabric), site, PLACEMENT, route)
    return [f"{edit.switch}: {' '.join(words)}" for edit in edits for words in getattr(edit, step)]


def test_each_rank_gets_the_uplink_of_its_virtual_spine():
    assert commands("apply") == [
        "west: ip rule add from 10.0.3.0 priority 1002 lookup 1001",
        "west: ip rule add from 10.0.3.1 priority 1003 lookup 1003",
        "east: ip rule add from 10.0.0.0 priority 1000 lookup 1001",
        "east: ip rule add from 10.0.0.1 priority 1001 lookup 1003",
    ]


def test_nvue_commits_once_on_each_leaf():
    site = replace(SITE, route_format=RouteFormat.NVUE)
    assert commands("apply", site=site)[:5] == [
        "west: nv set router pbr map shunter rule 1002 match source-ip 10.0.3.0/32",
        "west: nv set router pbr map shunter rule 1002 action nexthop-group link1",
        "west: nv set router pbr map shunter rule 1003 match source-ip 10.0.3.1/32",
        "west: nv set router pbr map shunter rule 1003 action nexthop-group link3",
        "west: nv config apply -y",
    ]
    assert commands("withdraw", site=site)[3:] == [
        "east: nv unset router pbr map shunter rule 1000",
        "east: nv unset router pbr map shunter rule 1001",
        "east: nv config apply -y",
    ]


def test_a_spine_with_parallel_links_is_told_which_to_take():
    applied = commands("apply", replace(FABRIC, spines=2, parallel=2))
    assert applied[1] == "spine0: ip rule add from 10.0.3.0 priority 1006 lookup 1001"
    assert applied[3] == "spine1: ip rule add from 10.0.3.1 priority 1007 lookup 1001"


def test_circuits_come_first_and_stay():
    circuits = Circuit(1, 1, peer_leaf=0), Circuit(3, 1, spine=2, spine_port=0)
    route = ROUTE._replace(circuits=circuits, rewired=circuits[:1])
    assert commands("apply", route=route)[:2] == [
        "ocs1: connect west east",
        "ocs3: connect west spine2:0",
    ]
    assert commands("withdraw", route=route) == commands("withdraw")


@pytest.mark.parametrize(
    ("fabric", "route", "cause"),
    [
        (FABRIC, ROUTE._replace(exclusive=False), "not reserved"),
        (replace(FABRIC, pod_of=(0, 1), core_links=1), ROUTE, "between pods"),
        (FABRIC, ROUTE._replace(circuits=(Circuit(1, 1, None, 2, 0),)), "spine's circuits"),
    ],
)
def test_isolation_is_not_claimed_where_rules_cannot_give_it(fabric, route, cause):
    switches = Switches(Cluster(NODES, fabric=fabric), replace(SITE, route_command=("true",)))
    start = Start(1, "job", Config("gpu", (2, 2)), PLACEMENT, route=route)
    switches.routed.add(1)
    assert cause in switches.why_not_isolated(start)
    assert not switches.isolated(start)
