"""Advice rests on a replay that matches the site, and each claim says no more than was shown."""

import json
import re
from itertools import pairwise

import pytest

from shunter import whatif
from shunter.whatif import InputError, Offer, Options
from tests.cli.conftest import shunter  # noqa: F401
from tests.study.sites import CLUSTER, HEADER, START_S, sacct_log

OFFERS = [Offer("h100", 4, 250), Offer("l40s", 4, 70)]


@pytest.fixture
def cluster(tmp_path):
    (path := tmp_path / "cluster.yaml").write_text(CLUSTER)
    return path


@pytest.fixture
def site(tmp_path):
    return sacct_log(tmp_path / "jobs.sacct")


@pytest.fixture
def example(shunter, tmp_path):  # noqa: F811
    """The README's log and cluster."""
    shunter("generate", "--jobs", 200, "--out", tmp_path / "example.csv")
    return tmp_path / "example.csv", "a100=2x4,v100=2x4"


def compare(log, cluster, policies="backfill", **choices):
    return whatif.compare(log, cluster, policies, Options(**choices), seeds=1, workers=1)


def plan(log, cluster, offers, budget=400, **choices):
    return whatif.plan(
        log, cluster, offers, Options(**choices), budget=budget, policy="slurm", workers=1
    )


@pytest.mark.parametrize("inline", [False, True])
def test_waits_replay_by_partition_and_the_gpu_that_people_wait_for_is_bought(
    site, cluster, inline
):
    answer = plan(site, "h100=2x4,l40s=2x4" if inline else cluster, OFFERS)
    assert answer.check["partition"] == [None, "h100", "l40s"]
    assert answer.check["replayed_mean_wait_s"] == pytest.approx(
        answer.check["recorded_mean_wait_s"]
    )
    assert answer.check["recorded_mean_wait_s"][1] > 1000
    assert answer.nodes == [1, 0]


def test_the_check_comes_first_in_the_terminal_and_the_json(shunter, site, cluster):  # noqa: F811
    for words in (["compare", "--policy", "fifo"], ["plan", "--buy", "h100=4@1", "--budget", "1"]):
        words += [site, "--cluster", cluster, "--workers", 1]
        printed = shunter(*words)[1]
        assert "partitions are inferred from where jobs ran" in printed
        assert re.search(r"(?s)recorded.*\n h100 .*close.*\n l40s .*simulated", printed)
        keys = json.loads(shunter(*words, "--json")[1])
        assert (next(iter(keys)), keys["advice"], keys["check"]["policy"]) == (
            "check",
            True,
            "slurm",
        )
        assert [each["partition"] for each in keys["check"]["partitions"]] == ["h100", "l40s"]
    assert [
        each["policy"]
        for each in json.loads(
            shunter("compare", site, "--cluster", cluster, "--policy", "fifo", "--json")[1]
        )["replays"]
    ] == ["fifo"]


@pytest.mark.parametrize(
    ("made", "given", "cause"),
    [
        ({"cap": 2}, CLUSTER, "a cap on each user is missing"),
        ({"down_s": 30_000}, CLUSTER, "outages, reservations"),
        ({}, CLUSTER.replace('"h[1-2]"', '"h[1-4]"'), "'h100' has fewer devices than 16"),
        ({}, CLUSTER.replace('"h[1-2]"', "h1"), "the log shows 8 devices in use"),
        (
            {"typed": True},
            CLUSTER.replace("h100", "a30"),
            "lacks some of the site's nodes or kinds",
        ),
    ],
)
def test_a_poor_replay_gives_no_advice_and_says_what_is_missing(
    tmp_path, cluster, made, given, cause
):
    cluster.write_text(given)
    log = sacct_log(tmp_path / "jobs.sacct", **made)
    for answer in (compare(log, cluster), bought := plan(log, cluster, OFFERS)):
        assert (
            not answer.advice and answer.finding.startswith("No advice") and cause in answer.finding
        )
    assert (bought.nodes, bought.spare_devices, bought.purchases["price"]) == ([0, 0], None, [0])
    assert "No advice" not in whatif.compare(log, cluster, "fifo", unchecked=True).finding


@pytest.mark.parametrize(
    ("made", "rules"),
    [
        ({"cap": 2}, "qos: {normal: {per_user: {h100: 2}}}"),
        ({"down_s": 30_000}, f"outages: [{{nodes: 'h[1-2]', start: 0, end: {START_S + 30_000}}}]"),
    ],
)
def test_the_rule_that_was_missing_mends_the_replay(tmp_path, cluster, made, rules):
    cluster.write_text(CLUSTER + rules)
    check = compare(sacct_log(tmp_path / "jobs.sacct", **made), cluster).check
    assert check["replayed_mean_wait_s"] == pytest.approx(check["recorded_mean_wait_s"], rel=0.05)


def test_pooling_is_answered_apart_and_at_the_estimators_speeds(site, cluster):
    comparison = compare(site, cluster)
    assert "ool" not in comparison.finding
    assert comparison.pooling.startswith("Pooling the partitions, still under slurm, would cut")
    apart, pooled = (compare(site, cluster, "slurm", pool=it).runs for it in (False, True))
    lengths = [
        {
            job: (kind, end - start)
            for job, kind, start, end in zip(
                *map(it.get, ("job", "kind", "start_s", "end_s")), strict=True
            )
        }
        for it in (apart, pooled)
    ]
    ratios = {
        round(lengths[1][job][1] / seconds, 2)
        for job, (kind, seconds) in lengths[0].items()
        if (kind, lengths[1][job][0]) == ("h100", "l40s")
    }
    assert len(ratios) == 1 and ratios.pop() > 1.1


def test_jobs_that_got_whole_gpus_keep_off_slices(log):
    lines = [
        f"{n}|u|a|gpu|{START_S}|{START_S}|{START_S + 100}|9|COMPLETED|n|gres/gpu=1|gres/gpu:h100=1"
        for n in (1, 2, 3)
    ]
    lines.append(lines[0].replace("1|u", "4|u").replace(":h100", ":1g.10gb"))
    runs = compare(log(HEADER, *lines), "1g.10gb=1x7,h100=1x2", "shunter").runs
    assert {
        (job, kind) for job, kind in zip(runs["job"], runs["kind"], strict=True) if kind != "h100"
    } <= {("4", "1g.10gb")}


def test_an_offer_that_no_job_could_use_says_so_and_how_to_allow_it(tmp_path, cluster, example):
    typed = sacct_log(tmp_path / "typed.sacct", typed=True), cluster
    for inputs, kind, move in (
        (typed, "h200", "h100=h200"),
        (example, "h100", "a100=h100"),
        (example, "a10", "a100=a10"),
    ):
        offers = [Offer(kind, 4, 100)]
        refused = plan(*inputs, offers, budget=100)
        assert (
            refused.finding.startswith(f"No job could use the {kind}")
            and f"--move {move} " in refused.finding
        )
        assert "Buy nothing" not in refused.finding
        allowed = plan(*inputs, offers, budget=100, move=move)
        assert allowed.nodes == [1] and f"jobs could use {kind}" in allowed.finding
        assert re.search(
            rf"times as fast as {move.split('=')[0]}, by the estimator", allowed.finding
        )


def test_a_speed_that_is_given_replaces_the_estimators(site, cluster):
    jcts_s = [
        min(
            plan(
                site, cluster, [Offer("h200", 4, 1)], 1, move="h100=h200", speeds={"h200": it}
            ).purchases["mean_jct_s"]
        )
        for it in (1, 4)
    ]
    assert jcts_s[1] < 0.9 * jcts_s[0]


@pytest.mark.parametrize(
    ("move", "cause"),
    [
        ("h100", "FROM=KIND"),
        ("h10=l40s", "did you mean 'h100'"),
        ("h100=b200", "no cluster or offer"),
    ],
)
def test_a_bad_move_is_refused(site, cluster, move, cause):
    with pytest.raises(InputError, match=cause):
        compare(site, cluster, move=move)


def test_a_plans_headline_is_the_purchases_own_gain_in_completion_time(shunter, example):  # noqa: F811
    words = "plan", example[0], "--cluster", example[1], "--policy", "fairshare", "--workers", 1
    words += "--buy", "a100=4@60k", "--buy", "t4=4@12k", "--budget", "72k"
    keys = json.loads(shunter(*words, "--json")[1])
    nothing, best = keys["purchases"][0], keys["best"]
    assert best["mean_jct_s"] <= 1.01 * min(each["mean_jct_s"] for each in keys["purchases"])
    assert nothing["mean_jct_s"] != keys["today"]["mean_jct_s"]
    gain = 1 - best["mean_jct_s"] / nothing["mean_jct_s"]
    assert f"under fairshare it would cut the mean completion time by {gain:.0%}" in keys["finding"]
    assert "today, under fairshare" in shunter(*words)[1]


@pytest.mark.slow
def test_a_headline_holds_for_every_seed_shown(example):
    together = whatif.compare(*example, ["backfill", "shunter"])
    alone = [compare(*example, ["backfill", "shunter"], seed=seed).finding for seed in range(3)]
    gains = [int(re.search(r"completion time by (\d+)%", each)[1]) for each in alone]
    losers = [re.search(r"(\w+) of 3 teams", each)[1] for each in alone]
    assert (
        f"by {' to '.join(f'{it}%' for it in dict.fromkeys((min(gains), max(gains))))} ("
        in together.finding
    )
    assert ("none of 3 teams" in together.finding) == (set(losers) == {"none"})


def test_an_assumption_that_was_not_put_to_the_test_says_so(blocked, tmp_path):
    comparison = whatif.compare(blocked, "gpu=1x2", ["fifo", "backfill"], site_policy="fifo")
    comparison.write_report(page := tmp_path / "page.html")
    row = re.search(r"(?s)Each node fails once a month</th>(.*?)</tr>", page.read_text())[1]
    assert "Not tested, as no node failed" in row and "Yes" not in row


def test_what_a_policy_sees_of_jobs_is_listed_and_tested(site, cluster, example):
    silent, counted = (
        compare(site, cluster, "shunter"),
        compare(*example, ["backfill", "shunter"], limit=40),
    )
    said = dict(zip(*silent.assumptions.values(), strict=True))
    assert [said[it][:6] for it in ("Progress", "Samples", "Preemption")] == ["No job"] * 3
    assert {"Every job shows its progress", "Every job can stop and resume"} < {
        *silent.sensitivity()["what_if"]
    }
    tests = counted.sensitivity()
    jcts_s = dict(zip(tests["what_if"], tests["challenger_mean_jct_s"], strict=True))
    assert (
        len(
            {
                jcts_s[it]
                for it in ("As assumed", "No job shows its progress", "No job can be sampled")
            }
        )
        == 3
    )


@pytest.mark.parametrize(
    "teams",
    ["teams: [{name: ann, limit: 1}]", "teams: [{name: solo, limit: 1}]\nusers: {ann: solo}"],
)
def test_a_teams_files_limit_on_a_user_applies_to_a_slurm_log(site, cluster, tmp_path, teams):
    (path := tmp_path / "teams.yaml").write_text(teams)
    jobs = compare(site, cluster, "slurm", teams=path, limit=40).jobs
    spans = sorted(
        (a, b)
        for user, a, b in zip(*map(jobs.get, ("user", "start_s", "end_s")), strict=True)
        if user == "ann"
    )
    assert all(first[1] <= second[0] for first, second in pairwise(spans))


def test_a_teams_file_that_is_only_supposed_does_not_fail_the_check(site, cluster, tmp_path):
    (path := tmp_path / "teams.yaml").write_text("teams: [{name: lab, limit: 2}]")
    found = compare(site, cluster, "slurm", teams=path)
    assert found.advice and found.check["agreement"][0] == "close"
    assert found.summary["mean_wait_s"][0] > 5 * found.check["recorded_mean_wait_s"][0]


def one_at_a_time(partition, node, tres, jobs, run_s, constraint=""):
    """Rows of jobs that all came at once."""
    for at in range(jobs):
        times_s = START_S, START_S + at * run_s, START_S + (at + 1) * run_s
        cells = f"{ord(node[0])}{at}", "ann", "lab", partition, *times_s, 120, "COMPLETED", node
        yield "|".join(map(str, (*cells, tres, tres, constraint)))


def slurm_site(folder, nodes, *rows):
    (folder / "site.yaml").write_text(f"nodes: [{nodes}]")
    (folder / "site.sacct").write_text("\n".join((f"{HEADER}|Constraints", *rows)))
    return folder / "site.sacct", folder / "site.yaml"


@pytest.mark.parametrize(
    ("nodes", "job", "offer", "says"),
    [
        ("{names: c1, devices: 0, cpus: 8}", ("c1", "cpu=8"), Offer("cpu", 8, 400), "1 node of 8"),
        (
            "{names: g2, kind: a100, devices: 1, features: [nvlink]}",
            ("g2", "gres/gpu=1"),
            Offer("a100", 1, 400),
            "have the features 'nvlink'",
        ),
    ],
)
def test_a_node_like_those_that_jobs_wait_for_adds_to_them(tmp_path, nodes, job, offer, says):
    nodes += ", {names: g1, kind: a100, devices: 1, cpus: 8}"
    rows = one_at_a_time("own", *job, 4, 3600, "nvlink")
    found = plan(*slurm_site(tmp_path, nodes, *rows), [offer])
    assert found.nodes == [1] and says in found.finding
    assert found.purchases["mean_wait_s"] == pytest.approx([5400, 1800], abs=30)


def test_more_of_a_kind_that_no_job_may_use_says_so(tmp_path):
    nodes = "{names: g1, kind: a100, devices: 1}, {names: v1, kind: v100, devices: 1}"
    site = slurm_site(tmp_path, nodes, *one_at_a_time("own", "g1", "gres/gpu=1", 4, 3600))
    assert plan(*site, [Offer("v100", 1, 400)]).finding.startswith("No job could use the v100")


def test_a_job_that_moves_to_a_slice_gets_only_that_share_of_its_speed(site, cluster):
    found = plan(site, cluster, [Offer("2g.20gb", 7, 400)], move="h100=2g.20gb")
    assert "0.29 times as fast as h100" in found.finding


def test_a_small_partition_that_replays_poorly_is_named_and_not_pooled(shunter, tmp_path):  # noqa: F811
    nodes = "{names: g1, kind: a100, devices: 1}, {names: v1, kind: v100, devices: 8}"
    busy, small = (
        one_at_a_time(name, node, "gres/gpu=1", jobs, 3600)
        for name, node, jobs in (("big", "g1", 20), ("lab", "v1", 3))
    )
    log, cluster = slurm_site(tmp_path, nodes, *busy, *small)
    said = shunter("compare", log, "--cluster", cluster, "--policy", "slurm")[1]
    assert "Trust nothing here about 'lab'" in said and "'lab' has fewer devices than 8" in said
    assert "No advice on pooling" in said and "Pooling the" not in said


def test_a_kind_that_speeds_leaves_out_counts_as_one_in_both_directions(site, cluster):
    some, both = ({"l40s": 3}, {"l40s": 3, "h100": 1})
    assert len({compare(site, cluster, "slurm", speeds=it).pooling for it in (some, both)}) == 1


def test_a_second_clusters_new_kind_that_no_job_could_use_is_named(shunter, site, cluster):  # noqa: F811
    clusters = "--cluster", cluster, "--cluster", "h100=2x4,l40s=2x4,b200=1x8"
    answer = json.loads(shunter("compare", site, *clusters, "--policy", "slurm", "--json")[1])
    assert any("--move all=b200" in each for each in answer["cautions"])


def test_without_a_check_or_a_match_nothing_is_advised(shunter, site, cluster, monkeypatch):  # noqa: F811
    words = "plan", site, "--cluster", "h100=9x4,l40s=2x4", "--buy", "h100=4@1", "--wait", "1h"
    answer = json.loads(shunter(*words, "--json")[1])
    assert not answer["advice"]
    assert answer["best"] is answer["meets_target"] is answer["exhaustive"] is None

    monkeypatch.setattr("shunter.policy.slurm.Slurm.plan", lambda *_: 1 / 0)
    found = compare(site, cluster)
    assert not found.advice and "the site's policy failed" in found.finding


def test_spare_devices_are_named_by_kind(tmp_path):
    nodes = "{names: g1, kind: a100, devices: 1}, {names: v1, kind: v100, devices: 4}"
    site = slurm_site(tmp_path, nodes, *one_at_a_time("own", "g1", "gres/gpu=1", 4, 3600))
    assert whatif.plan(*site, workers=1).finding.endswith("devices (60%): 3 v100.")


def test_settings_that_no_replay_follows_are_among_the_assumptions(site, tmp_path):
    (conf := tmp_path / "slurm.conf").write_text(
        "NodeName=h[1-2] Gres=gpu:h100:4\nNodeName=l[1-2] Gres=gpu:l40s:4\n"
        "PartitionName=h100 Nodes=h[1-2] QOS=short\n"
        "PartitionName=l40s Nodes=l[1-2] OverSubscribe=EXCLUSIVE\n"
    )
    said = str(compare(site, conf, "slurm", limit=10).assumptions)
    assert "OverSubscribe" in said and "caps of partitions" in said


def test_holds_that_a_log_counts_as_waiting_are_named_and_can_be_left_out(log):
    path = log(
        "id,submit,duration,gpus,wait", "held,0,100,1,5000", "a,900,100,1,2", "b,4950,10,1,2"
    )
    assert "--infer-holds" in compare(path, "gpu=1x2").finding
    mended = compare(path, "gpu=1x2", infer_holds=True)
    assert (mended.jobs["id"], mended.jobs["recorded_wait_s"]) == (["a", "b", "held"], [2, 2, 48])
