"""A replay keeps to the site's partitions, caps and downtime, under every policy."""

import csv
import io
from collections import Counter
from random import Random

import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.formats.traces.reader import read_trace
from shunter.model.errors import InputError
from shunter.policy.registry import POLICIES
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario

NODES = """
nodes:
  - {names: "a[1-2]", kind: a100, devices: 4, cpus: 32, features: [nvlink]}
  - {names: "t[1-2]", kind: t4, devices: 4, cpus: 32}
"""
PARTITIONS = """
partitions:
  fast: {nodes: "a[1-2]", max_time: 1d}
  slow: {nodes: "t[1-2]", default: true, default_time: 2h}
  any: {nodes: all}
"""
ONE_NODE = "nodes: [{names: n, kind: gpu, devices: 4, cpus: 8}]\n"


@pytest.fixture
def replay(tmp_path):
    def run(cluster, *lines, policy="slurm", **choices):
        (tmp_path / "cluster.yaml").write_text(cluster)
        (tmp_path / "log.csv").write_text("\n".join(lines))
        inputs = read_trace(tmp_path / "log.csv"), read_cluster(str(tmp_path / "cluster.yaml"))
        return Simulation(*inputs, policy, Scenario(**choices)).run()

    return run


def starts(result):
    return {each.job.id: each.start_s for each in result.jobs}


def nodes(result):
    return {
        run.job_id: {result.cluster.nodes[at].name for at, _ in run.placement}
        for run in result.runs
    }


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_keeps_to_partitions_caps_outages_and_reservations(replay, policy):
    rules = """
qos: {capped: {per_user: {gpus: 3}}, normal: {total: {a100: 6}}}
accounts: {red: {limit: {jobs: 3}}}
outages: [{nodes: a1, start: 1000, end: 3000}, {nodes: a1, start: 2000, end: 4000}]
reservations: [{nodes: t2, start: 5000, end: 8000}]
"""
    chance, lines = (
        Random(7),
        ["id,submit,duration,gpus,user,team,partition,qos,time_limit,preemptible"],
    )
    for n in range(70):
        cells = 90 * n, chance.randint(100, 1500), chance.choice([1, 1, 2, 3]), chance.choice("uv")
        cells += (
            chance.choice(["red", "blue"]),
            chance.choice(["fast", "", "any"]),
            chance.choice(["capped", ""]),
        )
        lines.append(",".join(map(str, (n, *cells, 1500, chance.random() < 0.3))))
    result = replay(NODES + PARTITIONS + rules, *lines, policy=policy)
    rows = {row["id"]: row for row in csv.DictReader(io.StringIO("\n".join(lines)))}
    assert all(each.end_s for each in result.jobs)
    for run in result.runs:
        row, (node,) = rows[run.job_id], {result.cluster.nodes[at].name for at, _ in run.placement}
        assert node[0] in {"fast": "a", "": "t", "any": "at"}[row["partition"]]
        assert not (node == "a1" and 1000 <= run.start_s < 4000)
        assert not (node == "t2" and run.start_s < 8000 and run.end_s > 5000)
        held = Counter()
        for other in (it for it in result.runs if it.start_s <= run.start_s < it.end_s):
            its, size = rows[other.job_id], other.config.devices
            held[its["qos"], its["user"] if its["qos"] else other.config.kind] += size
            held[its["team"]] += 1
        assert (
            max(held["capped", "u"], held["capped", "v"], held["red"]) <= 3
            and held["", "a100"] <= 6
        )


@pytest.mark.parametrize("policy", ["slurm", "fifo", "backfill", "shunter"])
def test_a_job_at_its_cap_holds_up_nobody_else(replay, policy):
    result = replay(
        ONE_NODE + "qos: {normal: {per_user: {gpus: 2}}}",
        "id,submit,duration,gpus,user,team",
        *("first,0,100,2,ann,lab", "second,1,100,2,ann,lab", "other,2,500,2,bo,lab"),
        policy=policy,
    )
    assert starts(result) == {"first": 0, "second": 100, "other": 2}


def test_fifo_lets_nothing_pass_the_head_of_its_own_partition_only(replay):
    lines = "a,0,100,6,fast", "b,1,100,4,fast", "c,2,10,1,fast", "d,3,10,1,slow"
    result = replay(NODES + PARTITIONS, "id,submit,duration,gpus,partition", *lines, policy="fifo")
    assert starts(result) == {"a": 0, "b": 100, "c": 100, "d": 3}


def test_a_partitions_qos_comes_before_the_jobs_unless_that_overrides_it(replay):
    rules = "partitions: {p: {nodes: n, qos: tight}}\n"
    rules += "qos: {tight: {per_user: {jobs: 1}}, wide: {per_user: {jobs: 2}%s}}"
    lines = "id,submit,duration,gpus,partition,qos", "a,0,50,1,p,wide", "b,0,50,1,p,wide"
    assert starts(replay(ONE_NODE + rules % "", *lines))["b"] == 50
    assert starts(replay(ONE_NODE + rules % ", overrides_partition: true", *lines))["b"] == 0


def test_limits_refuse_a_job_unless_it_really_ran(replay):
    cluster = NODES + PARTITIONS + "qos: {normal: {per_user: {gpus: 2}}}"
    lines = "big,0,9,4,fast,1h", "long,0,9,1,fast,2d", "wide,0,9,2,gone,1h"
    header = "id,submit,duration,gpus,partition,time_limit"
    assert starts(replay(cluster, header, *lines)) == {"big": None, "long": None, "wide": 0}
    assert (
        None not in starts(replay(cluster, f"{header},wait", *(f"{it},0" for it in lines))).values()
    )


def test_features_bind_and_a_default_partition_gives_its_time(replay):
    lines = "id,submit,duration,gpus,partition,constraint", "a,0,9,1,any,nvlink", "b,0,9,1,,"
    result = replay(
        NODES.replace("nvlink]", "nvlink], weight: 5") + PARTITIONS, *lines, "c,0,9,1,any,"
    )
    assert [min(nodes(result)[it])[0] for it in "abc"] == ["a", "t", "t"]
    assert result.jobs[1].job.time_limit_s == 7200


WAITING = "id,submit,duration,gpus,user,team,qos,partition", "busy,0,1000,4,ann,red,,low"


@pytest.mark.parametrize(
    ("rules", "first"),
    [
        ("scheduler: {}", "old"),
        ("scheduler: {weights: {fairshare: 100, age: 10}}", "fair"),
        ("scheduler: {weights: {fairshare: 100, qos: 200}}", "urgent"),
        ("scheduler: {weights: {partition: 10, age: 10}}", "owner"),
        ("scheduler: {weights: {fairshare: 100, age: 1000}, max_age: 100m}", "old"),
        ("scheduler: {weights: {fairshare: 100}}\naccounts: {blue: {shares: 0}}", "old"),
    ],
)
def test_slurm_ranks_by_the_sites_weights(replay, rules, first):
    site = (
        "partitions: {low: {nodes: n}, high: {nodes: n, priority: 9}}\nqos: {rush: {priority: 5}}\n"
    )
    lines = "old,1,9,4,ann,red,,low", "fair,700,9,4,bo,blue,,low", "urgent,701,9,4,ann,red,rush,low"
    result = replay(ONE_NODE + site + rules, *WAITING, *lines, "owner,702,9,4,ann,red,,high")
    assert starts(result)[first] == 1000


def test_a_higher_tier_goes_first_whatever_the_weights(replay):
    site = (
        "partitions: {low: {nodes: n}, high: {nodes: n, tier: 2}}\nscheduler: {weights: {age: 9}}"
    )
    result = replay(
        ONE_NODE + site, *WAITING, "old,1,9,4,bo,blue,,low", "owner,999,9,4,ann,red,,high"
    )
    assert starts(result)["owner"] == 1000


@pytest.mark.parametrize(
    ("scheduler", "short_s", "long_s"),
    [
        ("{}", 30, 7300),
        ("{backfill_interval: 10m}", 600, 7300),
        ("{backfill: false}", 7300, 7300),
        ("{backfill_window: 1h}", 30, 30),
        ("{backfill_jobs: 1}", 7300, 7300),
    ],
)
def test_backfill_runs_as_often_and_looks_as_far_as_it_is_set_to(
    replay, scheduler, short_s, long_s
):
    lines = "busy,0,7200,2,2h", "wide,1,100,4,5m", "short,2,60,1,1m", "long,3,9000,1,3h"
    result = replay(
        f"{ONE_NODE}scheduler: {scheduler}", "id,submit,duration,gpus,time_limit", *lines
    )
    assert (starts(result)["short"], starts(result)["long"]) == (short_s, long_s)


def test_a_pass_comes_before_the_next_seconds_jobs_and_no_sooner_than_the_batch_delay(replay):
    rules = "scheduler: {batch_delay: 3s, backfill: false, weights: {size: 1}}"
    lines = "small,10,100,1", "large,11,100,4", "larger,111,100,4"
    result = replay(ONE_NODE + rules, "id,submit,duration,gpus", "first,0,1,1", *lines)
    assert starts(result) == pytest.approx(
        {"first": 1, "small": 11, "large": 112, "larger": 213}, abs=0.1
    )
    result = replay(ONE_NODE + rules, "id,submit,duration,gpus", "a,0,9,1", "b,2,9,1")
    assert starts(result) == pytest.approx({"a": 1, "b": 4}, abs=0.1)


def test_only_a_job_that_ends_before_a_reservation_starts_on_its_nodes(replay):
    rules = "reservations: [{nodes: n, start: 1000, end: 2000}]"
    lines = "id,submit,duration,gpus,time_limit", "long,0,3000,1,1h", "short,5,10,1,10m"
    assert starts(replay(ONE_NODE + rules, *lines)) == {"long": 2000, "short": 5}


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("partitions: {p: {nodes: m}}", "line 2: nodes: there is no node 'm'"),
        ("partitions: {p: {nodes: n, qos: x}}", "there is no QOS 'x'"),
        ("partitions: {p: {nodes: n, max_time: 60}}", "unit"),
        ("qos: {q: {per_user: {gups: 2}}}", "did you mean 'gpus'"),
        ("accounts: {a: {parent: b}, b: {parent: a}}", "is below itself"),
        ("outages: [{nodes: n, start: 2026-02-02, end: 2026-01-01}]", "ends before it starts"),
        ("scheduler: {weights: {fair_share: 1}}", "did you mean 'fairshare'"),
    ],
)
def test_a_mistake_in_the_rules_is_named(replay, rules, cause):
    with pytest.raises(InputError, match=cause):
        replay(ONE_NODE + rules, "submit,duration,gpus", "0,1,1")
