"""The rules that a round obeys, and its bounds. `similarity` holds rounds for every job."""

import pytest

from shunter.model.job import Config, Job
from shunter.model.reasons import BehindReservation
from shunter.policy.rounds import rounds
from shunter.sim.scenario import Estimates
from tests.builders import ends, job, replay, row, runs, simulation, starts
from tests.policy.floor import Floor

ORACLE = {"estimates": Estimates.ORACLE}


def resumable(id, submit, duration, devices=1):
    return row(id, submit, duration, devices, preemptible=True)


def test_a_run_keeps_its_devices_for_the_minimum_run_time_and_not_a_moment_longer():
    rows = [resumable("long", 0, 5000), resumable("longest", 0, 1e6), resumable("short", 10, 50)]
    result = replay(rows, "a=1x2", "similarity", settings={"min_run": 700}, **ORACLE)
    assert starts(result)["short"] == 700


def test_a_protected_run_still_moves_for_its_own_good():
    rows = [row("holder", 0, {"a": 100}), row("mover", 1, {"a": 3000, "b": 9000}, preemptible=True)]
    result = replay(rows, "a=1x1,b=1x1", "similarity", settings={"min_run": 5000}, **ORACLE)
    assert runs(result, "mover")[0] == (1, 100, "b")


def test_a_round_does_not_give_away_devices_that_wait_for_the_reserved_job():
    rows = [
        row("fixed", 0, 1000),
        resumable("brief", 0, 100),
        row("gang", 1, 100, 2),
        resumable("filler", 2, 15_000),
        resumable("elsewhere", 0, {"b": 1e5}),
    ]
    rows = [each._replace(kinds=each.kinds or ("a",)) for each in rows]
    rows.sort(key=lambda each: each.submit_s)
    assert starts(replay(rows, "a=1x2,b=1x1", "similarity", **ORACLE))["gang"] == 1000


def test_a_job_that_a_reservation_keeps_out_of_a_round_is_told_so():
    site, either = Floor("b=1x1,a=1x2", "shunter"), (Config("a"), Config("b"))
    site.submit(0, job("fixed", kind="a", time_limit_s=1000))
    site.submit(0, Job("mover", 0, either[::-1], preemptible=True, priority=1))
    site.submit(1, job("gang", 2, kind="a", priority=1, may_preempt=False))
    site.submit(2, Job("filler", 2, either, preemptible=True, time_limit_s=50_000))
    for now_s in range(2, 1000, 20):
        site.wait(now_s)
        assert isinstance(site.reason("filler"), BehindReservation)


@pytest.mark.parametrize("policy", ["similarity", "shunter"])
def test_a_few_bid_at_a_time_on_a_large_cluster_and_every_run_gets_its_turn(policy, monkeypatch):
    sizes, serve = [], rounds._serve

    def counted(draft, rules, bidders, *rest):
        sizes.append(len(bidders))
        return serve(draft, rules, bidders, *rest)

    monkeypatch.setattr(rounds, "_serve", counted)
    rows = [row(f"holder {n}", 0, {"a": 100}) for n in range(320)]
    rows += [resumable(n, 1, {"a": 1e6, "b": 1e7}) for n in range(320)]
    result = simulation(rows, "a=40x8,b=40x8", policy, **ORACLE).run()
    assert max(sizes) < 250
    assert max(ends(result).values()) < 1.1e6


def test_a_job_with_a_choice_of_kinds_does_not_stop_others_from_preempting():
    site = Floor("a=1x1,b=1x1", "shunter")
    site.submit(0, job("long", kind="a", preemptible=True, time_limit_s=1e6))
    site.submit(1, Job("free", 1, (Config("a"), Config("b")), preemptible=True))
    site.submit(1000, job("small", kind="a", submit_s=1000, time_limit_s=60))
    assert (site.stopped, set(site.running)) == (["long"], {"free", "small"})


def test_a_round_does_not_give_back_what_the_last_one_took_for_fairness():
    def days(name, submit, devices, user, **times):
        times_s = {kind: time * 86400 for kind, time in times.items()}
        return row(name, submit * 86400, times_s, devices, user=user, preemptible=True)

    rows = [days("wide", 0, 2, "bob", a100=7, t4=28), days("small", 0, 1, "bob", a100=14, t4=21)]
    rows.append(days("other", 1, 1, "ann", a100=30))
    assert replay(rows, "a100=1x2,t4=1x2", "shunter", restart=30).preemptions < 10
