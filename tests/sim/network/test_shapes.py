"""Each shape of reserved links is free of contention, by enumeration of every step's flows."""

from collections import Counter
from itertools import product

import pytest

from shunter.model.cluster import Slot, spanned_leaves
from shunter.model.collectives import steps
from shunter.model.fabric import Routing
from shunter.sim.network.footprint import Paths, RankPlaces
from shunter.state.network.optical import OpticalSwitches
from shunter.state.network.reserved_routes import ReservedRoutes, optical_shapes
from tests.builders import ends, fabric_cluster, row, sends, starts
from tests.sim.network.test_routings import SUPPORTED, routed


def spread(counts, nodes_a_leaf, devices):
    return tuple(
        Slot(leaf * nodes_a_leaf + node, tuple(range(devices)))
        for leaf, count in enumerate(counts)
        for node in range(count)
    )


def most_flows(cluster, placement, route):
    paths, ranks = Paths(cluster, cluster.fabric, Routing.VCLOS), sum(len(d) for _, d in placement)
    unit = route.width * (len(placement[0].devices) if cluster.fabric.rails > 1 else 1)
    every = [it for name in SUPPORTED for it in steps(name, ranks, padded=-(-ranks // unit) * unit)]
    crossed = paths.links(RankPlaces(paths, placement, route, 0), every)
    return max(max(Counter(links.tolist()).values(), default=0) for links in crossed)


def assert_wired_end_to_end(route):
    """All links of one virtual spine meet at one spine, or are the two ends of one circuit."""
    at = {(leaf, it.switch): it for it in route.circuits for leaf in (it.leaf, it.peer_leaf)}
    for virtual in range(route.width):
        circuits = {
            at[leaf, uplink]
            for leaf, uplinks in zip(route.leaves, route.uplinks, strict=True)
            for copies in [len(uplinks) // route.width]
            for uplink in uplinks[virtual * copies : (virtual + 1) * copies]
        }
        (spine,) = {each.spine for each in circuits}
        assert spine is not None or len(circuits) == 1


@pytest.mark.parametrize(("devices", "rails"), [(1, 1), (2, 1), (3, 1), (4, 1), (2, 2)])
@pytest.mark.parametrize("link_gbps", [100.0, 200.0])
def test_no_spread_over_three_leaves_overfills_a_link(devices, rails, link_gbps):
    cluster = fabric_cluster(12, devices, 3, 1, parallel=16, rails=rails, link_gbps=link_gbps)
    switches = OpticalSwitches(cluster.fabric)
    for counts in product(range(1, 5), range(1, 5), range(5)):
        placement = spread(counts, 4, devices)
        assert optical_shapes(cluster.fabric, placement)
        for shape in optical_shapes(cluster.fabric, placement, may_pad=True):
            route = switches.plan(*shape)
            assert_wired_end_to_end(route)
            assert most_flows(cluster, placement, route) <= link_gbps / 100, (counts, shape)


def test_a_gang_takes_no_more_links_on_a_leaf_than_it_has_devices_there():
    cluster = fabric_cluster(32, 4, 4, 8, parallel=4)
    routes = ReservedRoutes(cluster.fabric, Routing.OCS_VCLOS)
    assert list(map(len, routes.plan(spread([7, 3, 1, 5], 8, 4)).uplinks)) == [28, 12, 4, 20]
    assert list(map(len, routes.plan(spread([7, 1], 8, 4)).uplinks)) == [4, 4]


def test_optical_switches_start_a_gang_that_has_no_regular_shape():
    rows = [
        *(row(n, 0, 1000, 3) for n in "ab"),
        row("gang", 1, 100, 6, traffic=sends(100, 40, "all-to-all")),
    ]
    cluster = fabric_cluster(12, 1, 3, 2, parallel=2)
    assert starts(routed(rows, cluster, Routing.VCLOS))["gang"] == 1000
    assert ends(routed(rows, cluster, Routing.OCS_VCLOS))["gang"] == pytest.approx(101, abs=0.1)


def test_with_rails_a_virtual_clos_needs_a_link_for_each_node_and_not_each_device():
    cluster = fabric_cluster(12, 4, 3, 4, rails=4)
    placement = spread([4, 4, 4], 4, 4)
    route = ReservedRoutes(cluster.fabric, Routing.VCLOS).plan(placement)
    assert (len(route.leaves), route.width, most_flows(cluster, placement, route)) == (12, 4, 1)


def test_a_gang_on_the_same_rails_of_one_unit_sends_over_no_uplink():
    fabric = fabric_cluster(8, 4, 2, 1, rails=4).fabric
    assert spanned_leaves(fabric, spread([3], 4, 4)) == {}
    assert spanned_leaves(fabric, (Slot(0, (0, 1)), Slot(1, (1, 2)))) == {0: 1, 1: 2, 2: 1}
    assert spanned_leaves(fabric, (Slot(3, (2,)), Slot(4, (2,)))) == {2: 1, 6: 1}


@pytest.mark.parametrize("routing", [Routing.AUTO, Routing.ECMP, Routing.VCLOS])
def test_a_gang_of_part_nodes_takes_the_same_rails_on_each(routing):
    gang = row("gang", 1, 1000, 8, nodes=4, traffic=sends(100, 50, "all-to-all"))
    result = routed([row("x", 0, 5000, 1), gang], fabric_cluster(4, 4, 1, 1, rails=4), routing)
    assert len({slot.devices for slot in result.runs[1].placement}) == 1
    assert ends(result)["gang"] == 1001
