"""The network in the choice of a place, a route, a wait and a move."""

from pathlib import Path
from random import Random

import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.formats.traces.reader import read_trace
from shunter.model.cluster import spanned_leaves
from shunter.model.commands import SetRoute
from shunter.model.fabric import Placing, Routing
from shunter.policy.interleave.padding import slowdowns_in_turn
from shunter.report.metrics import summarise
from shunter.sim.scenario import Estimates, WhichJobs
from tests.builders import ends, fabric_cluster, replay, row, sends, simulation, starts, transcript
from tests.sim.network.test_routings import leaves_of, routed

CASE = Path(__file__).with_name("shared_leaves")
VGG = sends(255, 114)


def test_the_default_removes_most_of_what_fair_share_loses_on_shared_leaves():
    rows, cluster = read_trace(CASE / "jobs.csv").rows, read_cluster(str(CASE / "cluster.yaml"))
    ideal, plain = (
        summarise(routed(rows, cluster, it, "fairshare")) for it in (Routing.IDEAL, Routing.ECMP)
    )
    ours = summarise(replay(rows, cluster, "shunter"))
    best_ms, plain_ms, our_ms = (it.network.mean_iteration_ms for it in (ideal, plain, ours))
    assert (best_ms, plain_ms) == pytest.approx((264, 294), abs=1)
    assert our_ms < (best_ms + plain_ms) / 2
    assert ours.mean_jct_s < plain.mean_jct_s


@pytest.mark.parametrize("options", [{"silent": True}, {"progress": WhichJobs.NONE}])
def test_an_unchanged_script_tells_nothing_of_its_traffic_and_takes_no_turns(options):
    rows, cluster = [row(n, 0, 1000, 3, traffic=VGG) for n in "ab"], fabric_cluster(6, 1, 3, 1)
    hooked, unchanged = (
        max(ends(replay(rows, cluster, "shunter", **it)).values()) for it in ({}, options)
    )
    assert hooked == pytest.approx(1020, abs=2)
    assert unchanged == pytest.approx(1200, abs=20)


def test_interleaving_does_not_slow_jobs_that_send_for_most_of_their_time():
    """Such as model-parallel ones, which leave no room for turns."""
    busy = [sends(400, 330, "all-to-all"), sends(1000, 850), sends(255, 114), sends(700, 600)]
    chance, cluster = Random(0), fabric_cluster(24, 2, 12, 2)
    rows = [
        row(n, 300 * n, chance.uniform(600, 3600), chance.choice((6, 8, 16)), traffic=busy[n % 4])
        for n in range(40)
    ]
    plain_ms, shifted_ms = (
        replay(
            rows, cluster, "fairshare", settings={"routing": Routing.ECMP, "interleave": it}
        ).network.mean_iteration_ms
        for it in (False, True)
    )
    assert shifted_ms <= plain_ms


def test_a_gang_keeps_off_a_leaf_that_another_crosses_while_others_are_free():
    rows = [row(n, 0, 1000, 3, traffic=VGG) for n in "ab"]
    result = replay(rows, fabric_cluster(8, 1, 4, 1), "shunter")
    assert not leaves_of(result, "a").keys() & leaves_of(result, "b").keys()
    assert ends(result) == {"a": 1000, "b": 1000}


def test_a_job_that_sends_nothing_takes_the_spare_place_beside_a_gang():
    rows = [row("one", 0, 5000), row("two", 0, 100), row("three", 0, 5000), row("four", 0, 100)]
    rows += [row("gang", 1, 1000, 3, traffic=VGG), row("silent", 200, 100)]
    result = replay(rows, fabric_cluster(8, 1, 4, 1), "shunter")
    assert leaves_of(result, "silent").keys() < leaves_of(result, "gang").keys()


@pytest.mark.parametrize(("busy_s", "start_s"), [(100, 100), (50_000, 60)])
def test_a_gang_waits_for_links_of_its_own_only_if_they_come_soon(busy_s, start_s):
    rows = [row("first", 0, 20_000, 3, traffic=VGG), row("busy", 1, busy_s - 1, 2)]
    rows.append(row("gang", 60, 20_000, 3, traffic=sends(333, 150)))
    result = replay(rows, fabric_cluster(8, 1, 4, 1), "shunter", estimates=Estimates.ORACLE)
    assert starts(result)["gang"] == start_s


def test_nothing_waits_for_the_links_of_a_guessed_fabric():
    rows = [row("first", 0, 20_000, 3, traffic=VGG), row("busy", 1, 99, 2)]
    rows.append(row("gang", 60, 20_000, 3, traffic=sends(333, 150)))
    cluster = fabric_cluster(8, 1, 4, 1, is_guessed=True)
    assert starts(replay(rows, cluster, "shunter", estimates=Estimates.ORACLE))["gang"] == 60


@pytest.mark.parametrize("kin", "ab")
def test_a_gang_that_must_share_joins_the_job_with_which_it_can_take_turns(kin):
    def gang(name, submit_s, model, traffic):
        return row(name, submit_s, 20_000, 3, traffic=traffic, model=model)

    rows = [
        gang(name, at * 2, *(("vgg", VGG) if name == kin else ("other", sends(370, 165))))
        for at, name in enumerate("ab")
    ]
    rows.append(gang("new", 100, "vgg", VGG))
    result = replay(rows, fabric_cluster(10, 1, 5, 1), "shunter", estimates=Estimates.ORACLE)
    met = [n for n in "ab" if leaves_of(result, n).keys() & leaves_of(result, "new").keys()]
    assert met == [kin]


@pytest.mark.parametrize(("restart_s", "runs"), [(30, 2), (5000, 1)])
def test_a_gang_that_can_resume_moves_to_links_that_have_come_free_if_that_pays(restart_s, runs):
    rows = [row("first", 0, 20_000, 3, traffic=VGG), row("busy", 1, 6000, 2)]
    rows.append(row("gang", 2, 20_000, 3, traffic=sends(370, 165), preemptible=True))
    options = {"estimates": Estimates.ORACLE, "settings": {"min_run": 300.0}}
    result = replay(rows, fabric_cluster(8, 1, 4, 1), "shunter", restart=restart_s, **options)
    assert [run.job_id for run in result.runs].count("gang") == runs


def two_rings(**fabric):
    rows = [row(n, 0, 1000, 6, traffic=sends(100 + 37 * n, 45)) for n in range(2)]
    return rows, fabric_cluster(12, 1, 3, 2, **fabric)


def test_auto_routes_again_once_it_has_seen_who_sends_to_whom():
    rows = [
        row(n, 0, 1000, size, traffic=sends(100 + 37 * n, 45, "halving-doubling"))
        for n, size in enumerate((7, 5))
    ]
    cluster = fabric_cluster(12, 1, 3, 4)
    steps = transcript(simulation(rows, cluster, "fifo"))
    assert [now_s > 0 for (now_s, _), (sent, _) in steps for it in sent if isinstance(it, SetRoute)]
    assert max(ends(replay(rows, cluster, "fifo")).values()) < 1001


def test_auto_gives_gangs_circuits_of_their_own_and_takes_back_what_a_ring_leaves_idle():
    rows, cluster = two_rings(parallel=2, is_optical=True)
    result = replay(rows, cluster, "shunter")
    routes = [route for run in result.runs for *_, route in run.routes]
    assert all(route.exclusive and route.circuits for route in routes)
    assert [len(route.links) for route in routes] == [4, 2, 4, 2]
    assert max(ends(result).values()) == pytest.approx(1000, abs=0.1)


def test_auto_plans_no_route_on_infiniband():
    rows, cluster = two_rings(is_infiniband=True)
    assert [run.route for run in replay(rows, cluster, "shunter").runs] == [None, None]


def test_the_blind_host_spans_leaves_that_the_usual_one_does_not():
    rows, cluster = [row(n, 100 * n, 10_000, 2) for n in range(8)], fabric_cluster(24, 1, 12, 1)
    spans = {
        placing: sum(
            bool(spanned_leaves(cluster.fabric, run.placement))
            for run in replay(
                rows, cluster, "fifo", settings={"routing": Routing.ECMP, "placement": placing}
            ).runs
        )
        for placing in Placing
    }
    assert (spans[Placing.LEAVES], spans[Placing.BLIND] > 4) == (0, True)


def test_turns_cost_a_margin_where_periods_agree_and_do_not_pay_where_they_are_unrelated():
    assert slowdowns_in_turn(VGG, VGG) == pytest.approx((0.02, 0.02))
    assert slowdowns_in_turn(sends(100, 30), sends(137, 40)) is None
