"""From a placement and its route to commands for switches."""

import os
import signal
from contextlib import ExitStack
from dataclasses import replace

import pytest

from shunter.backends.network import route_process
from shunter.backends.network.edits import edits_for, first_nics
from shunter.backends.network.switches import Switches
from shunter.formats.config.network_access import NetworkAccess, RouteFormat
from shunter.model.cluster import Cluster, Node, Slot, wired_as
from shunter.model.commands import Start
from shunter.model.errors import PartError
from shunter.model.fabric import Circuit, Fabric, Route
from shunter.model.job import Config
from tests.backends.processes import eventually

FABRIC = Fabric((0, 0, 1, 1), ("east", "west"), spines=4, link_gbps=100, nic_gbps=100)
NODES = tuple(Node(f"n{index}", ("gpu", "gpu")) for index in range(4))
SITE = NetworkAccess(addresses={f"n{n}": (f"10.0.{n}.0", f"10.0.{n}.1") for n in range(4)})
PLACEMENT = Slot(3, (0, 1)), Slot(0, (0, 1))
ROUTE = Route((1, 0), ((1, 3), (1, 3)), exclusive=True)


def commands(step, fabric=FABRIC, site=SITE, route=ROUTE):
    cluster = Cluster(NODES, fabric=fabric)
    edits = edits_for(cluster, site, PLACEMENT, route, first_nics(cluster))
    return [f"{edit.switch}: {' '.join(words)}" for edit in edits for words in getattr(edit, step)]


@pytest.fixture
def switches_on(tmp_path):
    def opened(fabric, script="true", **access):
        command = "sh", "-c", script, "{switch}"
        site = replace(SITE, route_command=command, folder=tmp_path, **access)
        switches = Switches(Cluster(NODES, fabric=fabric), site, tmp_path / "infiniband")
        switches.open(tmp_path, lambda: None)
        stack.callback(switches.close)
        return switches

    with ExitStack() as stack:
        yield opened


def kept(switches, route):
    switches.keep(start := Start(1, "job", Config("gpu", (2, 2)), PLACEMENT, route=route))
    eventually(lambda: switches.is_settled(1))
    return start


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
        "west: nv set router pbr map shunter rule 698 match source-ip 10.0.3.0/32",
        "west: nv set router pbr map shunter rule 698 action nexthop-group link1",
        "west: nv set router pbr map shunter rule 697 match source-ip 10.0.3.1/32",
        "west: nv set router pbr map shunter rule 697 action nexthop-group link3",
        "west: nv config apply -y",
    ]
    assert commands("withdraw", site=site)[3:] == [
        "east: nv unset router pbr map shunter rule 700",
        "east: nv unset router pbr map shunter rule 699",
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
def test_isolation_is_not_claimed_where_rules_cannot_give_it(switches_on, fabric, route, cause):
    switches = switches_on(fabric)
    assert cause in switches.isolation(start := kept(switches, route))
    assert not switches.isolated(start)


def test_a_run_is_isolated_only_while_all_that_cross_its_leaves_have_rules(switches_on):
    switches = switches_on(FABRIC)
    start = kept(switches, ROUTE)
    assert switches.isolated(start)
    switches.keep(Start(2, "loose", start.config, (Slot(1, (0, 1)), Slot(2, (0, 1)))))
    assert "job loose crosses its leaves" in switches.isolation(start)
    switches.release(2)
    assert switches.isolated(start)
    switches.outsiders = [1]
    assert "does not schedule" in switches.isolation(start)


def test_a_run_is_not_isolated_while_a_neighbours_rules_are_still_to_come(switches_on, tmp_path):
    switches = switches_on(FABRIC, "while [ -e hold ]; do sleep 0.02; done")
    start = kept(switches, ROUTE)
    (tmp_path / "hold").touch()
    route = Route((0, 1), ((0, 2), (0, 2)), exclusive=True)
    switches.keep(Start(2, "new", start.config, (Slot(1, (0, 1)), Slot(2, (0, 1))), route=route))
    said = switches.isolation(start)
    (tmp_path / "hold").unlink()
    assert "job new crosses its leaves" in said
    eventually(lambda: switches.isolated(start))


def test_rules_that_were_refused_are_tried_again(switches_on, tmp_path, monkeypatch):
    monkeypatch.setattr(route_process, "_AGAIN_S", 0.05)
    switches = switches_on(FABRIC, "test -e mended")
    start = kept(switches, ROUTE)
    assert not switches.isolated(start)
    (tmp_path / "mended").touch()
    eventually(lambda: switches.isolated(start))


def test_closing_withdraws_the_rules_of_a_supervisor_that_was_killed(switches_on, tmp_path):
    switches = switches_on(FABRIC, "echo $PPID >supervisor; echo $3 >last")
    kept(switches, ROUTE)
    os.kill(int((tmp_path / "supervisor").read_text()), signal.SIGKILL)
    switches.close()
    assert (tmp_path / "last").read_text() == "del\n"


def test_the_next_service_withdraws_what_the_last_could_not(switches_on, tmp_path):
    script = "if [ -e down ]; then exit 1; fi; echo $3 >last"
    switches = switches_on(FABRIC, script, route_format=RouteFormat.NVUE)
    kept(switches, ROUTE)
    (tmp_path / "down").touch()
    switches.close()
    for name in ("down", "last"):
        (tmp_path / name).unlink()
    switches_on(FABRIC, script)
    eventually((tmp_path / "last").exists)


def test_a_rule_keeps_its_number_when_a_site_loses_another_node(switches_on):
    switches = switches_on(FABRIC, route_format=RouteFormat.NVUE)
    start = Start(1, "job", Config("gpu", (2, 2)), (Slot(3, (0, 1)), Slot(1, (0, 1))), route=ROUTE)
    before = switches.shown(start)
    switches.cluster = wired_as(Cluster(NODES[1:]), switches.cluster)
    assert switches.shown(replace(start, placement=(Slot(2, (0, 1)), Slot(0, (0, 1))))) == before


@pytest.mark.parametrize(
    ("layer", "state", "is_isolated"),
    [
        ("InfiniBand", "4: ACTIVE", False),
        ("InfiniBand", "1: DOWN", True),
        ("Ethernet", "4: ACTIVE", True),
    ],
)
def test_isolation_is_not_claimed_on_infiniband(switches_on, tmp_path, layer, state, is_isolated):
    (port := tmp_path / "infiniband/mlx5_0/ports/1").mkdir(parents=True)
    (port / "link_layer").write_text(f"{layer}\n")
    (port / "state").write_text(f"{state}\n")
    switches = switches_on(FABRIC)
    assert switches.isolated(kept(switches, ROUTE)) is is_isolated


def test_with_rails_each_nics_rule_goes_to_its_own_rails_leaf():
    names = ("east-rail0", "east-rail1", "west-rail0", "west-rail1")
    fabric = replace(FABRIC, leaf_of=(0, 0, 2, 2), leaf_names=names, rails=2)
    route = Route((2, 3, 0, 1), ((1,),) * 4, exclusive=True)
    assert commands("apply", fabric, route=route) == [
        "west-rail0: ip rule add from 10.0.3.0 priority 1001 lookup 1001",
        "west-rail1: ip rule add from 10.0.3.1 priority 1001 lookup 1001",
        "east-rail0: ip rule add from 10.0.0.0 priority 1000 lookup 1001",
        "east-rail1: ip rule add from 10.0.0.1 priority 1000 lookup 1001",
    ]


def test_ranks_that_a_site_starts_in_another_order_keep_to_their_own_leaves_links():
    route = Route((1, 0), ((1, 3), (0, 2)), exclusive=True)
    cluster = Cluster(NODES, fabric=FABRIC)
    edits = edits_for(cluster, SITE, PLACEMENT[::-1], route, first_nics(cluster))
    links = [(edit.switch, edit.apply[0][-1]) for edit in edits]
    assert links == [("east", "1000"), ("east", "1002"), ("west", "1001"), ("west", "1003")]


@pytest.mark.parametrize(
    ("fabric", "cause"),
    [
        (replace(FABRIC, parallel=2), "NVUE has room for 600"),
        (replace(FABRIC, is_infiniband=True), "InfiniBand"),
    ],
)
def test_rules_that_the_switches_could_not_take_are_refused(fabric, cause):
    site = replace(SITE, route_command=("ssh", "{switch}"), route_format=RouteFormat.NVUE)
    nodes = tuple(replace(node, devices=("gpu",) * 151) for node in NODES)
    with pytest.raises(PartError, match=cause):
        site.check_against(Cluster(nodes, fabric=fabric))
