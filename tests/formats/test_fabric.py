import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.model.cluster import Cluster, Node, wired_as
from shunter.model.errors import InputError
from shunter.model.fabric import Fabric

NODES = 'nodes: [{names: "n[1-5]", kind: a100, devices: 4}]\n'
TOPOLOGY = "ip,DSW,PSW,ASW\nh1,G,P2,S1\nh2,G,P1,S1\nh3,G,P2,S1\nh4,G,P1,S2\n"
FROM_TOPOLOGY = "fabric: {topology: topo.csv, spines: 2, core_links: 1, link_gbps: 100}\n"


@pytest.fixture
def fabric_of(save):
    def fabric_of(*lines):
        text = NODES + "fabric:\n" + "".join(f"  {line}\n" for line in lines)
        return read_cluster(str(save(text, "cluster.yaml"))).fabric

    return fabric_of


def test_nodes_fill_leaves_evenly_and_in_order(fabric_of):
    assert fabric_of("leaves: 3", "spines: 8", "link_gbps: 100") == Fabric(
        (0, 0, 1, 1, 2), ("leaf0", "leaf1", "leaf2"), spines=8, link_gbps=100, nic_gbps=100
    )


@pytest.mark.parametrize(
    ("lines", "spines", "uplinks"),
    [
        (["oversubscription: 2"], 6, 6),
        (["oversubscription: 2:1", "parallel: 2"], 3, 6),
        (["oversubscription: 3:2"], 8, 8),
        (["oversubscription: 1", "nic_gbps: 25"], 3, 3),
    ],
)
def test_oversubscription_is_that_of_the_fullest_leaf(fabric_of, lines, spines, uplinks):
    fabric = fabric_of("leaves: 2", "link_gbps: 100", *lines)
    assert (fabric.spines, fabric.uplinks) == (spines, uplinks)


def test_wiring_by_name(fabric_of):
    fabric = fabric_of(
        'leaves: {a: "n[2,4]", b: [n1, n5], c: n3}',
        "pods: {east: b, west: [a, c]}",
        "spines: 2",
        "core_links: 3",
        "link_gbps: 400",
        "nic_gbps: 200",
        "switching_ms: 20",
    )
    assert fabric == Fabric((1, 0, 2, 0, 1), ("a", "b", "c"), 2, 400, 200, 1, (1, 0, 1), 3, 0.02)


def test_with_rails_a_unit_has_a_leaf_for_each_nic_of_a_node(fabric_of):
    lines = 'leaves: {a: "n[1-4]", b: n5}', "rails: 4", "oversubscription: 2", "link_gbps: 400"
    fabric = fabric_of(*lines)
    assert [fabric.leaf_names[fabric.leaf(*nic)] for nic in ((0, 0), (3, 2), (4, 2))] == [
        "a-rail0",
        "a-rail2",
        "b-rail2",
    ]
    assert fabric.spines == 2


def test_a_site_s_nodes_are_wired_by_name_and_one_that_the_file_lacks_is_alone(save):
    text = NODES + 'fabric: {leaves: {a: "n[1-2]", b: "n[3-5]"}, spines: 2, link_gbps: 100}'
    site = Cluster(tuple(Node(name, ("a100",)) for name in ("n4", "new", "n1", "newer", "n3")))
    fabric = wired_as(site, read_cluster(str(save(text, "cluster.yaml")))).fabric
    assert (fabric.leaf_of, fabric.spines) == ((1, 2, 0, 3, 1), 2)


def test_leaves_fill_pods_evenly(fabric_of):
    fabric = fabric_of("leaves: 5", "pods: 2", "spines: 1", "core_links: 1", "link_gbps: 1")
    assert fabric.pod_of == (0, 0, 0, 1, 1)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["leaves: 6", "spines: 1"], r"4: leaves: there are more leaves \(6\) than nodes \(5\)"),
        (["leaves: 0", "spines: 1"], "4: leaves: must be at least 1"),
        (["leaves: [a]", "spines: 1"], "4: leaves: expected a count, or members by name"),
        (["spines: 1"], "2: fabric: the key 'leaves' is missing"),
        (["leaves: 2"], "2: fabric: the key 'spines' is missing"),
        (["leaves: 2", "spine: 1"], "5: unknown key 'spine'; did you mean 'spines'"),
        (["leaves: 2", "spines: 1", "oversubscription: 2"], "6: .* not both"),
        (["leaves: 2", "spines: 1", "topology: t.csv"], "6: .* not both"),
        (["leaves: 2", "spines: 1", "nic_gbps: 0"], "6: nic_gbps: must be from 0.001"),
        (["leaves: 2", "oversubscription: 5"], "5: .* takes 2.4 spines"),
        (["leaves: 2", "oversubscription: 2:0"], "5: .* above zero"),
        (["leaves: 2", "spines: 2000"], "5: spines: .* limit of 1,024"),
        (["leaves: 2", "spines: 600", "parallel: 2"], "2: .* 1,200 uplinks a leaf"),
        (["leaves: 2", "spines: 999", "pods: 2", "core_links: 999"], "2: .* limit of 1,000,000"),
        (["leaves: 2", "spines: 1", "pods: 2"], "2: .* nothing joins the 2 pods"),
        (["leaves: 2", "spines: 1", "pods: 3"], "6: .* more pods"),
        (["leaves: 2", "spines: 1", "core_links: 1"], "6: .* two or more pods"),
        (["spines: 1", "leaves:", " a: n[1-3]", " b: n[3-5]"], "7: b: .*'n3' is already on 'a'"),
        (["spines: 1", "leaves:", " a: n[1-6]"], "6: a: there is no node 'n6'"),
        (["spines: 1", "leaves:", " a: n[1-4]"], "5: leaves: the node 'n5' is on no leaf"),
        (["spines: 1", "leaves:", " a:"], "6: a: expected a host list"),
        (["spines: 1", "leaves:", " a b: n[1-5]"], "6: .* may not hold ' '"),
        (["leaves: 2", "spines: 1", "rails: 2"], "6: rails: the node 'n1' has 4 devices"),
        (["leaves: 2", "spines: 1", "pods: 2", "optical: true", "core_links: 1"], "7: .* one pod"),
        (["leaves: 2", "spines: 1", "optical: maybe"], "6: optical: "),
        (["leaves: 2", "spines: 1", "optical: true", "infiniband: yes"], "6: optical: .* ignores"),
        (["spines: 1", "topology: absent.csv"], "5: topology: no file 'absent.csv'"),
        (["spines: 1", "topology: t.csv", "pods: 2"], "6: pods: leave this out"),
    ],
)
def test_an_impossible_fabric_names_the_line_and_cause(fabric_of, lines, message):
    with pytest.raises(InputError, match=rf"cluster\.yaml, line {message}"):
        fabric_of("link_gbps: 100", *lines)


def test_a_topology_gives_the_hosts_and_tells_racks_of_one_name_apart(save):
    save(TOPOLOGY, "topo.csv")
    nodes = "nodes: [{names: h3, kind: t4, devices: 1}, {kind: a100, devices: 8}]\n"
    cluster = read_cluster(str(save(nodes + FROM_TOPOLOGY, "cluster.yaml")))
    assert [node.name for node in cluster.nodes] == ["h3", "h2", "h4", "h1"]
    assert cluster.devices == {"t4": 1, "a100": 24}
    assert cluster.fabric == Fabric(
        (2, 0, 1, 2), ("P1-S1", "P1-S2", "P2-S1"), 2, 100, 100, pod_of=(0, 0, 1), core_links=1
    )


def test_named_nodes_may_be_part_of_a_topology(save):
    save(TOPOLOGY, "topo.csv")
    nodes = "nodes: [{names: [h1, h4], kind: t4, devices: 1}]\n"
    fabric = read_cluster(str(save(nodes + FROM_TOPOLOGY, "cluster.yaml"))).fabric
    assert (fabric.leaf_names, fabric.leaf_of) == (("P1-S2", "P2-S1"), (1, 0))


@pytest.mark.parametrize(
    ("topology", "message"),
    [
        (TOPOLOGY + "h1,G,P1,S1", "topo.csv, line 6: the host 'h1' is already listed on line 2"),
        (TOPOLOGY + "h5,H,P1,S1", "topo.csv, line 6: 'H' is a second DSW"),
        (TOPOLOGY + "h5,G,P1,", "topo.csv, line 6: ASW: the cell is empty"),
        ("ip,DSW,PSW\nh1,G,P1", "topo.csv, line 1: the header has no column 'ASW'"),
        ("ip,DSW,PSW,ASW\n", "topo.csv: the table lists no hosts"),
        (TOPOLOGY, "cluster.yaml, line 2: topology: the node 'n1' is not in the table"),
    ],
)
def test_a_bad_topology_names_the_line_and_cause(save, topology, message):
    save(topology, "topo.csv")
    with pytest.raises(InputError, match=message):
        read_cluster(str(save(NODES + FROM_TOPOLOGY, "cluster.yaml")))
