from collections import Counter, defaultdict
from itertools import pairwise
from random import Random

import pytest

from shunter.model.collectives import steps
from shunter.model.events import JobSubmitted
from shunter.model.fabric import Routing
from shunter.model.reasons import Fragmented, NoIsolatedPath
from shunter.model.traffic import Collective
from shunter.policy.registry import POLICIES
from shunter.report.metrics import summarise
from shunter.sim.network.footprint import Paths, RankPlaces
from shunter.sim.scenario import Estimates
from tests.builders import (
    ends,
    fabric_cluster,
    job,
    replay,
    row,
    sends,
    simulation,
    starts,
    transcript,
)
from tests.sim.test_properties import EVERY_FAULT

ISOLATING = [Routing.VCLOS, Routing.OCS_VCLOS]
SUPPORTED = ["ring", "pipeline", "all-to-all", "halving-doubling"]


def random_rows(seed, sizes, count=50):
    chance = Random(seed)
    return [
        row(
            n,
            chance.uniform(0, 20_000),
            chance.uniform(100, 5000),
            chance.choice(sizes),
            user=chance.choice("abc"),
            preemptible=chance.random() < 0.5,
            traffic=sends(chance.choice([100, 200, 310]), 40, chance.choice(SUPPORTED)),
        )
        for n in range(count)
    ]


def routed(rows, cluster, routing, policy="fifo", interleave=None, **options):
    settings = {"routing": routing, "interleave": interleave}
    return replay(rows, cluster, policy, settings=settings, **options)


def assert_one_owner_at_a_time(result):
    held = defaultdict(list)
    for run in (run for run in result.runs if run.route):
        ports = [
            (c.switch, "spine", c.spine_port) for c in run.route.circuits if c.spine is not None
        ]
        for link in run.route.links + ports:
            held[link].append((run.start_s, run.end_s))
    assert held
    assert all(a[1] <= b[0] for spans in held.values() for a, b in pairwise(sorted(spans)))


@pytest.mark.parametrize("routing", ISOLATING)
@pytest.mark.parametrize("policy", ["fifo", "backfill", "tiresias", "shunter"])
@pytest.mark.parametrize("seed", range(3))
def test_isolation_gives_no_link_two_owners_and_no_step_two_flows_on_a_link(routing, policy, seed):
    cluster = fabric_cluster(24, 2, 6, 8)
    rows = random_rows(seed, [1, 2, 4, 6, 8, 10, 12, 16, 22, 24])
    result = routed(rows, cluster, routing, policy, stop_delay=20)
    assert_one_owner_at_a_time(result)
    paths = Paths(cluster, cluster.fabric, routing)
    for run in result.runs:
        leaves = [cluster.fabric.leaf_of[slot.node] for slot in run.placement]
        assert bool(run.route) == (len(set(leaves)) > 1)
        if run.route:
            gang, width = RankPlaces(paths, run.placement, run.route, 0), run.route.width
            padded = -(-run.config.devices // width) * width
            for collective in map(Collective, SUPPORTED):
                for links in paths.links(
                    gang, steps(collective, run.config.devices, padded=padded)
                ):
                    assert set(Counter(links.tolist()).values()) <= {1}
    assert summarise(result).network.modelled_over_capacity_s == 0


FABRICS = [
    fabric_cluster(12, 2, 4, 2),
    fabric_cluster(12, 2, 3, 2, parallel=2),
    fabric_cluster(12, 2, 4, 3, pod_of=(0, 0, 1, 1), core_links=1),
    fabric_cluster(7, 4, 5, 1, link_gbps=50.0),
    fabric_cluster(8, 4, 2, 2, rails=4),
    fabric_cluster(12, 2, 4, 3, parallel=2, is_optical=True),
    fabric_cluster(12, 2, 3, 2, rails=2, is_optical=True),
]


@pytest.mark.parametrize("routing", Routing)
@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_finishes_every_job_under_every_routing(routing, policy):
    seed = list(POLICIES).index(policy) + list(Routing).index(routing)
    rows = random_rows(seed, [1, 3, 4, 7, 12, 24], 25)
    rows = [each._replace(nodes=3) if each.devices == 4 else each for each in rows]
    faults = EVERY_FAULT | {"node_mtbf": 50_000, "refusal_rate": 0.05, "echo_rate": 0.1}
    result = routed(rows, FABRICS[seed % len(FABRICS)], routing, policy, interleave=True, **faults)
    assert summarise(result).jobs_finished == len(rows)


def leaves_of(result, job_id):
    [run] = [run for run in result.runs if run.job_id == job_id]
    return Counter(result.cluster.fabric.leaf_of[slot.node] for slot in run.placement)


def test_vclos_takes_one_server_then_the_tightest_leaf_then_the_fewest_leaves():
    rows = [row(size, 0, 100, size) for size in (2, 16, 96)]
    result = routed(rows, fabric_cluster(32, 4, 4, 32), Routing.VCLOS)
    assert [leaves_of(result, str(size)) for size in (2, 16, 96)] == [
        {0: 1},
        {0: 4},
        {1: 8, 2: 8, 3: 8},
    ]


def test_vclos_doubles_the_leaves_when_it_must():
    rows = [*(row(n, 0, 100, 3) for n in range(4)), row("gang", 0, 10, 4)]
    assert leaves_of(
        routed(rows, fabric_cluster(16, 1, 4, 4), Routing.VCLOS), "gang"
    ) == dict.fromkeys(range(4), 1)


def test_the_two_kinds_of_fragmentation_are_told_apart():
    def reason(cluster, *sizes):
        core = simulation([row(0)], cluster, "fifo", settings={"routing": Routing.VCLOS}).engine
        core.step(0, [JobSubmitted(job(str(n), *[1] * size)) for n, size in enumerate(sizes)])
        return type(core.reason(str(len(sizes) - 1)))

    assert reason(fabric_cluster(12, 1, 3, 4), 3, 3, 6) is Fragmented
    assert reason(fabric_cluster(8, 1, 4, 1), 4, 4) is NoIsolatedPath


def crossing_pair(duration_s=10_000):
    """On three leaves of two nodes, two three-node jobs must share the middle leaf's one link."""
    return [row(n, 0, duration_s, 3, traffic=sends(255, 114)) for n in range(2)]


NARROW = fabric_cluster(6, 1, 3, 1)


@pytest.mark.parametrize("policy", ["fifo", "tiresias", "shunter"])
def test_interleaving_plugs_into_any_policy_and_removes_the_slowdown(policy):
    free, shifted = (
        summarise(routed(crossing_pair(), NARROW, Routing.ECMP, policy, on)) for on in (False, True)
    )
    assert free.network.mean_iteration_ms == pytest.approx(255 + 114 * 114 / 255, rel=0.01)
    assert shifted.network.mean_iteration_ms == pytest.approx(255, rel=0.03)
    assert shifted.network.modelled_over_capacity_s < free.network.modelled_over_capacity_s / 100


def test_a_job_runs_freely_again_once_its_neighbour_has_gone():
    rows = [crossing_pair(100)[0], crossing_pair(100_000)[1]]
    assert ends(routed(rows, NARROW, Routing.ECMP, interleave=True))["1"] < 100_010


@pytest.mark.parametrize(("busy_s", "start_s"), [(100, 100), (50_000, 1)])
def test_auto_waits_for_a_leaf_only_when_that_costs_less_than_thin_links(busy_s, start_s):
    rows = [*(row(n, 0, busy_s, 3) for n in "ab"), row("gang", 1, 10_000, 2, traffic=sends(99, 30))]
    cluster = fabric_cluster(8, 1, 2, 1, link_gbps=25.0)
    assert (
        starts(routed(rows, cluster, Routing.AUTO, estimates=Estimates.ORACLE))["gang"] == start_s
    )


def test_auto_shares_a_link_rather_than_wait_and_shifts_the_jobs_on_it():
    result = routed(crossing_pair(), NARROW, Routing.AUTO, "shunter")
    assert starts(result) == {"0": 0, "1": 0}
    assert max(ends(result).values()) < 10_300


def test_traffic_is_hidden_until_it_is_observed():
    worlds = [
        transcript(simulation([r._replace(traffic=t) for r in crossing_pair()], NARROW, "shunter"))
        for t in (sends(255, 114), sends(900, 10))
    ]
    one, other = next(pair for pair in zip(*worlds, strict=False) if pair[0] != pair[1])
    assert one[0] != other[0]


@pytest.mark.parametrize("routing", ISOLATING)
def test_a_backfilled_gang_leaves_the_reserved_one_its_links(routing):
    jobs = [("x", 0, 100, 2), ("y", 0, 100, 2), ("head", 1, 100, 4), ("late", 2, 5000, 2)]
    rows = [row(*each, time_limit_s=each[2]) for each in jobs]
    result = routed(rows, fabric_cluster(6, 1, 2, 2), routing, "backfill")
    assert starts(result)["head"] == (100 if routing is Routing.VCLOS else 100.05)


@pytest.mark.parametrize("routing", Routing)
def test_a_short_last_part_takes_a_partly_used_node_on_the_same_leaf(routing):
    rows = [row("x", 0, 5000, 2), row("gang", 1, 1000, 6)]
    result = routed(rows, fabric_cluster(4, 4, 2, 8), routing)
    assert (starts(result)["gang"], leaves_of(result, "gang")) == (1, {0: 2})


@pytest.mark.parametrize("routing", ISOLATING)
def test_an_uplink_twice_as_fast_as_a_nic_serves_two_devices(routing):
    rows = [row(n, 0, 1000, 32, traffic=sends(100, 50, "all-to-all")) for n in "ab"]
    result = routed(rows, fabric_cluster(16, 4, 8, 4, nic_gbps=50.0), routing)
    assert ends(result) == pytest.approx({"a": 1000, "b": 1000}, abs=0.1)


def test_auto_spreads_a_gang_out_when_its_own_flows_would_collide():
    rows = [row("a", 0, 1000, 32, traffic=sends(100, 50, "halving-doubling"))]
    assert ends(routed(rows, fabric_cluster(12, 4, 4, 12), Routing.AUTO))["a"] == pytest.approx(
        1000
    )
