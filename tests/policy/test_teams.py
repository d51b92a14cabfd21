"""Limits, guarantees, borrowing and reclaim, which hold under every policy."""

from random import Random

import pytest

from shunter.model.commands import Stop
from shunter.model.job import Elastic
from shunter.model.reasons import GuaranteedToOthers, OverLimit, WaitingForMinRun
from shunter.model.records import JobRefused
from shunter.model.teams import Team, Teams
from shunter.policy.base import Policy
from shunter.policy.registry import POLICIES
from shunter.state.draft import InvalidPlan
from tests.builders import job, replay, row, starts
from tests.policy.floor import Floor
from tests.sim.invariants import checked_replay
from tests.sim.test_properties import EVERY_FAULT, random_world
from tests.sim.worlds import World, random_teams

LIVE = [name for name, policy in POLICIES.items() if not policy.needs_oracle and name != "es"]


def team(name, guarantee=None, limit=None, *teams):
    amounts = [{} if count is None else {"gpu": count} for count in (guarantee, limit)]
    return Team(name, 1.0, *amounts, teams)


def floor(cluster, policy, *top, **settings):
    return Floor(cluster, policy, teams=Teams(top), **settings)


def singles(name, count, **fields):
    return [job(f"{name}{n}", team=name, **{"preemptible": True} | fields) for n in range(count)]


@pytest.mark.parametrize("policy", LIVE)
def test_a_team_borrows_up_to_its_parents_limit_and_then_blocks_nobody(policy):
    site = floor("gpu=1x8", policy, team("lab", 2, 3, team("a", 1)))
    site.submit(0, *singles("a", 5), job("other", 5))
    assert site.held() == {"a": 3, "": 5}
    assert site.reasons() == [OverLimit("lab", "gpu", 1, 3, 3)] * 2


@pytest.mark.parametrize("policy", LIVE)
def test_a_guaranteed_job_goes_before_a_borrower_of_higher_priority(policy):
    site = floor("gpu=1x2", policy, team("a", 2))
    site.submit(0, *singles("b", 2, priority=9), job("owed", 2, team="a", preemptible=True))
    site.wait(10_000)
    assert (site.held(), site.stopped) == ({"a": 2}, [])


@pytest.mark.parametrize("policy", LIVE)
def test_reclaim_spares_a_team_that_is_within_its_guarantee(policy):
    site = floor("gpu=1x6", policy, team("a", 2), team("b", 3), team("c", 1))
    site.submit(0, *singles("c", 3))
    site.submit(1, *singles("b", 3))
    site.submit(1000, *singles("a", 3))
    assert site.held() == {"a": 2, "b": 3, "c": 1}
    assert len(site.stopped) == 2


@pytest.mark.parametrize(("lab", "victim"), [(1, "b0"), (2, "far2")])
def test_a_sibling_gives_way_only_if_the_parents_guarantee_is_used_up(lab, victim):
    site = floor("gpu=1x4", "backfill", team("lab", lab, None, team("a", 1), team("b")))
    site.submit(0, *singles("b", 1), *singles("far", 3))
    site.submit(1000, *singles("a", 1))
    assert site.stopped == [victim]


@pytest.mark.parametrize("policy", ["backfill", "tiresias", "shunter"])
def test_an_urgent_job_reclaims_before_it_preempts_its_own_team(policy):
    site = floor("gpu=1x2", policy, team("a", 2))
    site.submit(0, *singles("a", 1), *singles("b", 1, priority=1))
    site.submit(1000, job("urgent", team="a", priority=1))
    assert site.stopped == ["b0"]


def test_a_guarantee_is_reclaimed_from_a_sibling_that_fills_the_parents_limit():
    site = floor("gpu=1x8", "fifo", team("lab", 4, 4, team("a", 2), team("b", 2)))
    site.submit(0, *singles("b", 4))
    site.submit(1000, job("owed", 2, team="a"))
    assert site.held() == {"a": 2, "b": 2}


def test_a_gang_that_straddles_its_guarantee_yields_to_a_guarantee_but_not_to_a_priority():
    site = floor("gpu=1x8", "backfill", team("a", 4), team("b", 4))
    site.submit(0, job("wide", 8, team="b", preemptible=True))
    site.submit(1000, job("urgent", team="c", priority=9, preemptible=True))
    assert site.stopped == []
    site.submit(1001, job("owed", 4, team="a"))
    assert site.stopped == ["wide"]


def test_an_elastic_borrower_gives_back_only_what_is_claimed():
    site = floor("gpu=1x8", "backfill", team("a", 4))
    site.submit(0, job("wide", 8, team="b", preemptible=True, elastic=Elastic(2, 8)))
    site.submit(1000, job("owed", 3, team="a"))
    assert site.held() == {"a": 3, "b": 5}


def test_reclaim_clears_one_node_when_the_newest_borrowers_are_scattered():
    site = floor("gpu=2x2", "fifo", team("a", 2), team("b", 2))
    site.submit(0, *singles("b", 4))
    site.end(1, "b0")
    site.submit(2, job("late", team="b", preemptible=True))
    site.submit(1000, job("owed", 2, team="a"))
    assert (site.held(), len(site.stopped)) == ({"a": 2, "b": 2}, 2)


def test_reclaim_wakes_when_the_minimum_run_time_is_over():
    site = floor("gpu=1x1", "fifo", team("a", 1), min_run=300)
    site.submit(0, *singles("b", 1))
    site.submit(10, *singles("a", 1))
    assert (site.reason("a0"), site.wake_s) == (WaitingForMinRun(300), 300)
    assert site.engine.step(300, []).commands == [Stop(1)]


@pytest.mark.parametrize("policy", LIVE)
def test_a_job_that_cannot_be_preempted_borrows_only_what_is_nobodys(policy):
    site = floor("gpu=1x8", policy, team("a", 4), team("b", 2))
    site.submit(0, *singles("b", 6, preemptible=False))
    assert site.held() == {"b": 4}
    assert site.reasons() == [GuaranteedToOthers("gpu", 1, 0)] * 2


def test_a_job_that_quotas_never_admit_is_refused_with_the_cause():
    site = floor("gpu=1x8", "shunter", team("a", 4, 5))
    site.submit(0, job("over", 6, team="a"), job("firm", 5), job("soft", 5, preemptible=True))
    assert site.records == [
        JobRefused("over", OverLimit("a", "gpu", 6, 0, 5)),
        JobRefused("firm", GuaranteedToOthers("gpu", 5, 4)),
    ]


@pytest.mark.parametrize("policy", ["backfill", "tiresias", "shunter"])
def test_at_its_limit_a_teams_urgent_job_replaces_just_one_of_its_own(policy):
    site = floor("gpu=1x8", policy, team("a", None, 2))
    site.submit(0, *singles("a", 2), *singles("b", 2))
    site.submit(1000, job("urgent", team="a", priority=1))
    assert "urgent" in site.running
    assert [name[0] for name in site.stopped] == ["a"]


@pytest.mark.parametrize("guarantee", [None, 2])
def test_a_teams_small_jobs_do_not_keep_its_gang_from_the_quota_for_ever(guarantee):
    rows = [row("first", 0, 150, team="a"), row("gang", 1, 100, 2, team="a")]
    rows += [row(n, 2 + 100 * n, 150, team="a") for n in range(20)]
    teams = Teams((team("a", guarantee, 2),))
    assert starts(replay(rows, "gpu=1x8", "backfill", settings={"teams": teams}))["gang"] == 150


def test_a_user_is_mapped_to_a_team_only_where_the_job_names_none():
    site = Floor("gpu=1x2", "fifo", teams=Teams((team("a"),), {"ada": "a"}))
    site.submit(0, job("plain", user="ada"), job("named", user="ada", team="b"))
    assert site.held() == {"a": 1, "b": 1}


def test_the_checker_rejects_a_policy_that_ignores_limits():
    class Heedless(Policy):
        def plan(self, draft):
            for state in list(self.ledger.waiting.values()):
                draft.start(state, state.configs[0], draft.capacity.find(state.configs[0]))

    with pytest.raises(InvalidPlan, match="team lab past its limit of 1 gpu"):
        floor("gpu=1x2", Heedless, team("lab", None, 1, team("a"))).submit(0, *singles("a", 2))


def test_a_policy_that_keeps_evicting_a_guaranteed_job_changes_nothing():
    class Stubborn(Policy):
        def plan(self, draft):
            for state in list(self.ledger.waiting.values()):
                for run in list(draft.runs):
                    draft.stop(run)
                draft.start(state, state.configs[0], draft.find(state, state.configs[0]))

    site = floor("gpu=1x1", Stubborn, team("a", 1))
    site.submit(0, *singles("a", 1))
    site.submit(1000, *singles("b", 1))
    assert (site.held(), site.stopped) == ({"a": 1}, [])


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", [0, 1, 4, 5, 7, 23])
def test_limits_are_never_passed_and_every_admitted_job_finishes(policy, seed):
    chance, (rows, cluster) = Random(seed), random_world(seed)
    teams = random_teams(chance, cluster)
    rows = [each._replace(team=chance.choice(["a", "b", "c", "lab", ""])) for each in rows]
    scenario = {"restart": 7} | (EVERY_FAULT if seed % 2 else {})
    assert checked_replay(World(rows, cluster, {"teams": teams}, scenario), policy).runs
