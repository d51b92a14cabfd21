"""Who gets the devices under the default policy, when several owners want them all."""

from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.contests import ARENAS, TRICKS, contest
from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.formats.clusters.reader import read_cluster
from shunter.formats.references.built_in import built_in_references
from shunter.model.job import Config
from shunter.model.settings import Settings
from shunter.model.teams import Team, Teams
from shunter.policy.default import Shunter
from shunter.policy.order.fairness import Accounts
from shunter.policy.rounds.rounds import waiting_bidders
from shunter.report.tables import row_account
from shunter.sim.scenario import Estimates
from tests.builders import job, replay, row, starts
from tests.policy.floor import Floor

DAY_S = 86400.0


def singles(user, count, **fields):
    return [job(f"{user} {n}", user=user, **fields) for n in range(count)]


def by_user(site):
    return Counter(job_id.split()[0] for job_id in site.running)


def next_on_the_spare_device(heavy_kind, light_kind, prices):
    """Both teams hold four devices. The heavier one's job is the older, so it would win a tie."""
    spec = "t4=1x4,h100=1x4,v100=1x1"
    site, cluster = Floor(spec, "shunter"), replace(read_cluster(spec), prices=prices)
    settings = Settings(teams=Teams((Team("heavy"), Team("light"))))
    site.engine = Engine(cluster, Shunter, Estimator(cluster, settings, built_in_references))
    site.submit(0, job("blocker", kind="v100"))
    for team, kind in (("heavy", heavy_kind), ("light", light_kind)):
        site.submit(0, *singles(team, 4, team=team, kind=kind), job(team, team=team, kind="v100"))
    site.end(3600, "blocker")
    return site.running.keys() & {"heavy", "light"}


def test_type_blind_fairness():
    assert next_on_the_spare_device("h100", "t4", prices={}) == {"light"}


def test_prices_overrule_speeds_as_the_worth_of_a_kind():
    assert next_on_the_spare_device("t4", "h100", {"t4": 9, "h100": 1, "v100": 1}) == {"light"}


def test_a_kinds_worth_follows_what_is_learned_of_its_speed():
    cluster = read_cluster("a=1x1,b=1x1")
    estimator = Estimator(cluster, Settings())
    value = Accounts(cluster, estimator, 1.0).value
    assert value(Config("b")) == pytest.approx(value(Config("a")), rel=0.02)
    estimator.kinds.compare("a", "b", time_ratio=4)
    assert value(Config("b")) > 2 * value(Config("a"))


def test_teams_share_by_weight():
    site = Floor("gpu=2x8", "shunter", teams=Teams((Team("a", 3.0), Team("b", 1.0))))
    site.submit(0, *singles("y", 16, team="b"), *singles("x", 16, team="a"))
    assert site.held() == {"a": 12, "b": 4}


def test_a_share_is_divided_down_the_tree_however_many_teams_and_users_are_below():
    lab = Team("lab", teams=(Team("vision"), Team("speech")))
    site = Floor("gpu=2x8", "shunter", teams=Teams((lab, Team("product"))))
    teams = {"v1": "vision", "v2": "vision", "s": "speech", "p": "product"}
    site.submit(0, *(each for user in teams for each in singles(user, 16, team=teams[user])))
    assert by_user(site) == {"v1": 2, "v2": 2, "s": 4, "p": 8}


@pytest.mark.parametrize(("idle_days", "first"), [(0, "recent"), (70, "former")])
def test_past_use_counts_and_fades(idle_days, first):
    """One user had twice as much as the other has just had, some time before."""
    site, now_s = Floor("gpu=1x8", "shunter"), 2 * DAY_S
    site.submit(0, job("much", 8, user="former"))
    site.end(now_s, "much")
    now_s += idle_days * DAY_S
    site.submit(now_s, job("less", 8, user="recent", submit_s=now_s))
    site.end(now_s := now_s + DAY_S, "less")
    loser = "former" if first == "recent" else "recent"
    site.submit(now_s, *(job(user, 8, user=user, submit_s=now_s) for user in (loser, first)))
    assert list(site.running) == [first]


@pytest.mark.parametrize(("fairness", "held"), [(0, {"x": 8}), (1, {"x": 4, "y": 4})])
def test_the_knob_goes_from_ignoring_owners_to_equal_shares(fairness, held):
    site = Floor("gpu=1x8", "shunter", fairness=fairness)
    site.submit(0, *singles("x", 8), *singles("y", 8))
    assert by_user(site) == held


def test_between_its_ends_the_knob_trades_short_jobs_against_shares():
    rows = [row(f"short {n}", 0, 100, user="x") for n in range(8)]
    rows += [row(f"long {n}", 0, 100_000, user="y") for n in range(8)]

    def long_jobs_at_once(fairness):
        options = {"settings": {"fairness": fairness}, "estimates": Estimates.ORACLE}
        began = starts(replay(rows, "gpu=1x8", "shunter", **options))
        return sum(began[f"long {n}"] == 0 for n in range(8))

    assert long_jobs_at_once(0) < long_jobs_at_once(0.5) < long_jobs_at_once(1) == 4


@pytest.mark.parametrize("arena", ARENAS)
@pytest.mark.parametrize("trick", [trick for trick in TRICKS if trick != "none"])
def test_no_trick_takes_another_users_half(arena, trick):
    assert contest(ARENAS[arena], trick, "shunter", seed=0, tasks=20)["honest"].share > 0.44


def test_many_new_jobs_do_not_outbid_measured_ones():
    fates = contest(ARENAS["two kinds"], "splits in time", "shunter", seed=0, tasks=30)
    assert fates["honest"].share > 0.48


def test_two_users_of_a_team_that_is_over_its_share_still_split_what_it_gets():
    site = Floor("gpu=1x8", "shunter", teams=Teams((Team("a"), Team("b"))))
    flood = singles("flood", 20, team="a", time_limit_s=60)
    site.submit(0, *flood, *singles("modest", 8, team="a"), *singles("other", 4, team="b"))
    assert by_user(site) == {"flood": 2, "modest": 2, "other": 4}


def test_users_whose_jobs_each_fill_the_machine_take_turns_by_what_they_have_had():
    rows = [row(f"short {n}", 0, 600, 4, user="short") for n in range(60)]
    rows += [row(f"long {n}", 0, 3600, 4, user="long") for n in range(10)]
    began = starts(replay(rows, "gpu=1x4", "shunter", estimates=Estimates.ORACLE))
    assert sum(began[f"long {n}"] < 10 * 3600 for n in range(10)) == 5


def test_a_flood_does_take_it_with_fairness_off():
    fates = contest(ARENAS["no preemption"], "floods", "shunter", seed=0, tasks=20, fairness=0)
    assert fates["honest"].share < 0.4


def test_a_flood_does_not_keep_others_from_bidding_in_a_round():
    site = Floor("gpu=1x1", "shunter")
    site.submit(0, job("holder"))
    for user, count in (("flood", 200), ("modest", 3), ("flood-2", 200)):
        site.submit(1, *singles(user, count, preemptible=True, time_limit_s=len(user)))
    bidders = waiting_bidders(site.engine._policy.cache.queue, devices=1)
    assert {f"modest {n}" for n in range(3)} <= {state.job.id for state in bidders}
    assert len(bidders) <= 48


def test_the_account_of_rows_tells_a_quota_from_a_cluster_that_is_too_small():
    rows = [row("capped", devices=4, team="a"), row("huge", devices=16), row("fine", team="a")]
    teams = Teams((Team("a", limit={"gpu": 2}),))
    lines = row_account(replay(rows, "gpu=1x8", "shunter", teams=lambda cluster: teams))
    assert "  1 unrunnable, as no kind here can run them: 'huge'" in lines
    quota = "  1 unrunnable, as they ask for more than their quotas or caps ever allow: 'capped'"
    assert quota in lines


def test_idle_devices_of_a_kind_that_nobody_can_use_do_not_switch_shares_off():
    rows = [row(n, 0, 1800, user="flood", kinds=("a",)) for n in range(800)]
    rows += [row(f"modest{n}", 5 * 3600, DAY_S, user="modest", kinds=("a",)) for n in range(2)]
    assert starts(replay(rows, "a=1x4,b=1x8", "shunter"))["modest1"] <= 5.5 * 3600


def test_with_fairness_off_teams_count_for_nothing():
    site = Floor("gpu=1x1", "shunter", fairness=0)
    site.submit(0, *(job(user, user=user, team=team) for user, team in ("xa", "ya", "zb")))
    assert list(site.running) == ["x"]


@pytest.mark.parametrize(
    "jobs",
    [
        [("bob", 0, 3), ("cy", 0, 2), ("cy", 3600, 2)],
        [("ann", 0, 3), ("cy", 0, 2), ("cy", 0, 1), ("ann", 7200, 3)],
    ],
)
def test_users_who_are_level_do_not_preempt_each_other_in_turn(jobs):
    rows = [
        row(n, submit_s, days * DAY_S, 4, user=user, preemptible=True)
        for n, (user, submit_s, days) in enumerate(jobs)
    ]
    assert replay(rows, "a100=1x4,v100=1x4", "shunter", restart=30).preemptions < 30


def test_a_round_does_not_swap_a_users_own_jobs_for_the_sake_of_shares():
    rows = [
        row("rival", 0, 7 * DAY_S, 4, user="bob", kinds=("v100",), preemptible=True),
        row("short", 3600, DAY_S, 4, user="cy", preemptible=True),
        row("long", 7200, 7 * DAY_S, 4, user="cy", kinds=("a100",), preemptible=True),
    ]
    done = replay(rows, "a100=1x4,v100=1x4", "shunter", restart=30)
    assert done.preemptions < 30
    assert done.jobs[1].end_s < 3 * DAY_S


def test_a_pass_does_not_undo_what_a_round_did_for_a_share():
    jobs = [("ann", 3 * DAY_S, 1), ("bob", 2 * DAY_S, 4), ("ann", 10 * DAY_S, 4)]
    rows = [
        row(n, 3600 * n, {"a100": run_s, "v100": 1.5 * run_s}, gpus, user=user, preemptible=True)
        for n, (user, run_s, gpus) in enumerate(jobs)
    ]
    done = replay(rows, "a100=1x4,v100=1x4", "shunter", restart=30, measurement_error=0.05)
    assert done.preemptions < 30
