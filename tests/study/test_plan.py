import json
import random
from itertools import product

import pandas as pd
import polars as pl
import pytest

from shunter import whatif
from shunter.formats.clusters.reader import read_cluster
from shunter.study.purchase.hardware import enlarged, reduced, retirements
from shunter.study.purchase.search import Effect, Goal, Search
from shunter.whatif import InputError, Offer, Options
from tests.builders import fabric_cluster
from tests.cli.conftest import shunter  # noqa: F401

OFFERS = [Offer("fast", 2, 50), Offer("slow", 2, 20)]
SPEEDS = Options(speeds={"fast": 3})


@pytest.fixture
def busy(log):
    chance = random.Random(1)
    lines = [
        f"{n},{20 * n},{chance.randint(50, 900)},{chance.choice([1, 1, 2])}" for n in range(40)
    ]
    return log("id,submit,duration,gpus", *lines)


def every_purchase(path, budget):
    """By price, mean wait and mean JCT, from clusters written out by hand."""
    found = {}
    for fast, slow in product(range(5), range(11)):
        if (price := 50 * fast + 20 * slow) <= budget:
            parts = ["slow=1x2", f"fast={fast}x2" * bool(fast), f"slow={slow}x2" * bool(slow)]
            options = SPEEDS if fast else Options()
            summary = whatif.compare(path, ",".join(parts), "backfill", options).summary
            found[fast, slow] = price, summary["mean_wait_s"][0], summary["mean_jct_s"][0]
    return found


@pytest.mark.parametrize("replays", [40, 14])
def test_plan_finds_the_same_answer_as_trying_every_purchase(busy, replays):
    found = every_purchase(busy, 180)
    assert len(found) == 24

    def plan(**goal):
        choices = {"policy": "backfill", "replays": replays, "workers": 1}
        return whatif.plan(busy, "slow=1x2", OFFERS, SPEEDS, **choices, **goal)

    by_budget = plan(budget=180)
    soonest_s = min(jct_s for *_, jct_s in found.values())
    as_good = [each for each in found if found[each][2] <= 1.01 * soonest_s]
    assert tuple(by_budget.nodes) == min(as_good, key=found.get)
    assert by_budget.exhaustive == (replays == 40)
    assert len(by_budget.purchases["price"]) <= replays + 1
    by_wait = plan(wait=300)
    quick = [each for each in found if found[each][1] <= 300]
    assert tuple(by_wait.nodes) == min(quick, key=found.get)
    assert by_wait.meets_target


@pytest.mark.parametrize("seed", range(5))
def test_the_search_comes_close_among_thousands_of_purchases(seed):
    chance = random.Random(seed)
    prices = [chance.randint(20, 100) for _ in range(3)]
    needs = [chance.uniform(1, 9) for _ in prices]

    def wait_s(purchase):
        return sum(need / (2 + count) for need, count in zip(needs, purchase, strict=True))

    def search(goal):
        return Search(
            prices,
            [70] * 3,
            goal,
            lambda some: [Effect(0, 1 + wait_s(e), wait_s(e)) for e in some],
            40,
        )

    by_budget = search(Goal(1400))
    within = [
        each
        for each in product(*(range(1400 // p + 1) for p in prices))
        if by_budget.cost(each) <= 1400
    ]
    assert wait_s(by_budget.run()) <= 1.04 * min(map(wait_s, within))
    assert max(map(by_budget.cost, by_budget.tried)) <= 1400
    target_s = 1.5 * min(map(wait_s, within))
    by_wait = search(Goal(wait_s=target_s))
    cheapest = min(by_wait.cost(each) for each in within if wait_s(each) <= target_s)
    assert wait_s(best := by_wait.run()) <= target_s
    assert by_wait.cost(best) <= 1.1 * cheapest


def test_a_target_out_of_reach_gives_the_best_within_the_budget(busy):
    plan = whatif.plan(busy, "slow=1x2", OFFERS, budget=20, wait=0, policy="backfill")
    assert (plan.nodes, plan.meets_target) == ([0, 1], False)
    assert plan.finding.startswith("No purchase within the budget brings the mean wait to 0")
    assert "fast count it as just as fast" in plan.finding


def test_nothing_is_bought_where_nobody_waits(log):
    path = log("id,submit,duration,gpus", "only,0,60,1")
    plan = whatif.plan(path, "slow=1x2", OFFERS, budget=1e6, replays=6)
    assert (plan.nodes, plan.spare_devices) == ([0, 0], 1)


def test_spare_devices_keep_todays_wait_and_one_more_would_not(log):
    rows = ["wide,0,5000,4,5000", "wider,1,100,4,100", "widest,2,100,4,100"]
    rows += [f"s{n},{10 + n},100,1,100" for n in range(12)]
    path = log("id,submit,duration,gpus,time_limit", *rows)
    plan = whatif.plan(path, "gpu=1x7", policy="backfill", site_policy="fifo")
    today_s = whatif.compare(path, "gpu=1x7", "fifo").summary["mean_wait_s"][0]
    waits_s = [
        whatif.compare(path, f"gpu=1x{n}", "backfill").summary["mean_wait_s"][0] for n in (5, 4)
    ]
    assert waits_s[0] <= today_s < waits_s[1]
    assert plan.spare_devices == 2
    assert "without 2 of the 7 devices (29%)" in plan.finding
    for frame in (pd.DataFrame, pl.DataFrame):
        assert frame(plan.smaller).shape[0] >= 3
        assert frame(plan.purchases).shape[0] == 1


def test_a_cluster_shrinks_in_proportion():
    cluster = read_cluster("a=8x4,b=4x2")
    assert reduced(cluster, retirements(cluster)[:6]).devices == {"a": 16, "b": 4}


def test_new_nodes_get_leaves_and_todays_cores(tmp_path):
    (path := tmp_path / "cluster.yaml").write_text(
        'nodes: [{names: "n[1-4]", kind: A100, devices: 4, cpus: 32}]\n'
        "fabric: {leaves: 2, spines: 8, link_gbps: 100}"
    )
    cluster = enlarged(read_cluster(str(path)), [Offer("a100", 4, 1), Offer("h100", 8, 1)], (3, 1))
    assert cluster.devices == {"A100": 28, "h100": 8}
    assert cluster.fabric.leaf_of == (0, 0, 1, 1, 2, 2, 3, 4)
    assert cluster.nodes[-1].cpu_milli == 64_000


def test_on_rails_new_nodes_fill_new_units_and_may_not_be_wider_than_the_rails():
    today = fabric_cluster(4, 2, 2, 2, rails=2)
    fabric = enlarged(today, [Offer("h100", 2, 1)], (3,)).fabric
    assert (fabric.leaf_of, len(fabric.leaf_names)) == ((0, 0, 2, 2, 4, 4, 6), 8)
    with pytest.raises(InputError, match="4 devices does not fit 2 rails"):
        enlarged(today, [Offer("h100", 4, 1)], (1,))


def test_the_command_gives_the_same_plan(shunter, busy, tmp_path):  # noqa: F811
    flags = ["--cluster", "slow=1x2", "--speeds", "fast=3", "--policy", "backfill"]
    flags += ["--buy", "fast=2@50k", "--buy", "slow=2@20000", "--budget", "0.1m"]
    status, out, _ = shunter("plan", busy, *flags, "--json", "--out", tmp_path / "out")
    same = whatif.plan(busy, "slow=1x2", OFFERS, SPEEDS, budget=100, policy="backfill")
    assert (status, json.loads(out)["best"]["nodes"]) == (0, same.nodes)
    written = pd.read_csv(tmp_path / "out/purchases.csv")
    assert list(written["mean_wait_s"]) == pytest.approx(same.purchases["mean_wait_s"])
    assert "Buy 2 nodes of 2 fast for 100,000" in shunter("plan", busy, *flags)[1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--buy", "h100=8"], "KIND=DEVICES@PRICE"),
        (["--buy", "h100=8@250.000", "--budget", "1m"], "grouped digits"),
        (["--buy", "h100=8@0", "--budget", "1m"], "the price of a node of 'h100'"),
        (["--buy", "h100=8@5"], "needs a --budget"),
        (["--wait", "1h"], "--buy h100"),
    ],
)
def test_a_bad_request_names_its_cause(shunter, busy, flags, cause):  # noqa: F811
    status, _, err = shunter("plan", busy, "--cluster", "slow=1x2", *flags)
    assert status == 2
    assert cause in err


def test_an_offer_needs_a_kind():
    with pytest.raises(InputError, match="cannot be the kind"):
        Offer("none", 1, 1)
