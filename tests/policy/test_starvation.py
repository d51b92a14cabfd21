import pytest

from benchmarks.contests import ARENAS, HOUR_S, gangs_among_small_jobs, worst_gang
from shunter.model.cluster import Cluster, Node
from shunter.model.events import Outcome
from shunter.model.reasons import NoFreeDevices
from shunter.sim.scenario import Estimates
from tests.builders import job, replay, row, starts
from tests.policy.floor import Floor

DAY_S = 24 * HOUR_S


@pytest.mark.parametrize(("name", "owners"), [("no preemption", 1), *((n, 6) for n in ARENAS)])
@pytest.mark.slow
def test_a_gang_of_a_whole_kind_runs_while_small_jobs_still_arrive(name, owners):
    arena = ARENAS[name]
    rows = gangs_among_small_jobs(arena, owners, 3, days=12)[:-2]
    wait_s, _ = worst_gang(arena.replay(rows, "shunter"))
    assert wait_s < 9 * DAY_S


def test_a_heavy_users_job_goes_first_once_it_is_overdue():
    rows = [row("past", 0, 20 * DAY_S, user="heavy")]
    rows.append(row("late", 20 * DAY_S, 60, user="heavy", time_limit_s=60))
    rows += [row(n, 20 * DAY_S + 600 * n - 1, 600, user="light") for n in range(1000)]
    waited_s = starts(replay(rows, "gpu=1x1", "shunter"))["late"] - 20 * DAY_S
    assert 5 * DAY_S <= waited_s <= 5 * DAY_S + HOUR_S


def test_a_job_that_starts_overdue_is_not_preempted_again_at_once():
    rows = [row("gang", 10, 3 * DAY_S, 2, preemptible=True)]
    rows += [row(n, 3000 * n, 5000, preemptible=True) for n in range(300)]
    result = replay(rows, "gpu=1x2", "shunter", estimates=Estimates.ORACLE)
    run = next(each for each in result.runs if each.job_id == "gang")
    assert run.start_s == pytest.approx(8 * DAY_S, rel=0.01)
    assert run.end_s - run.start_s == pytest.approx(run.start_s / 20, rel=0.01)


def test_an_urgent_job_that_lacks_only_cpus_takes_the_reservation_from_a_gang():
    cluster = Cluster((Node("n", ("gpu",) * 4, 8000),))
    rows = [row("busy", 0, HOUR_S, cpu_milli=4000), row("gang", 1, 10 * DAY_S, 4)]
    rows.append(row("urgent", 2, 60, cpu_milli=8000, priority=1))
    rows.append(row("small", 3, 5 * HOUR_S, cpu_milli=1000))
    began = starts(replay(rows, cluster, "shunter", estimates=Estimates.ORACLE))
    assert began["urgent"] == HOUR_S


SERVER = row("server", 0, 30 * DAY_S, user="service")
GANG = row("gang", HOUR_S, 2 * HOUR_S, 4, user="bob")


@pytest.mark.parametrize("limit_s", [None, 4 * HOUR_S, 5 * DAY_S])
@pytest.mark.parametrize("submit_s", [8 * DAY_S, 20 * DAY_S])
def test_no_gpu_idles_for_a_gang_that_waits_on_an_endless_job(submit_s, limit_s):
    rows = [SERVER, GANG, row("small", submit_s, HOUR_S, user="ann", time_limit_s=limit_s)]
    assert starts(replay(rows, "h100=1x4", "shunter"))["small"] == submit_s


def test_nor_while_the_endless_job_is_still_young():
    small = [row("a", 2 * HOUR_S, HOUR_S, user="ann"), row("b", 5 * HOUR_S, HOUR_S, user="cy")]
    began = starts(replay([SERVER, GANG, *small], "h100=1x4", "shunter"))
    assert began == {"server": 0, "gang": 30 * DAY_S, "a": 2 * HOUR_S, "b": 5 * HOUR_S}


def test_a_flood_of_overdue_jobs_does_not_take_over():
    rows = [row("past", 0, 20 * DAY_S, user="heavy")]
    rows += [row(n, 1, 600, user="heavy") for n in range(100)]
    rows.append(row("light", 20 * DAY_S + 60, 60, user="light"))
    assert starts(replay(rows, "gpu=1x1", "shunter"))["light"] <= 20 * DAY_S + 1200


def test_an_owner_of_many_large_gangs_cannot_live_on_drains():
    rows = [row(f"gang{n}", 0, HOUR_S, 4, user="big") for n in range(40)]
    rows += [row(n, 0, HOUR_S, user="small") for n in range(160)]
    began = starts(replay(rows, "gpu=1x4", "shunter"))
    assert sum(began[str(n)] < 40 * HOUR_S for n in range(160)) >= 72


@pytest.mark.slow
def test_a_gang_larger_than_its_owners_share_is_not_stopped_over_and_over():
    arena = ARENAS["two kinds"]
    runs = arena.replay(gangs_among_small_jobs(arena, 6, 0, days=10), "shunter").runs
    assert sum(run.job_id.startswith("gang") for run in runs) < 60


@pytest.mark.parametrize("limit_s", [7 * DAY_S, 30 * DAY_S])
def test_a_generous_time_limit_does_not_keep_a_job_off_those_gpus(limit_s):
    rows = [SERVER, GANG, row("small", 2 * DAY_S, HOUR_S, user="ann", time_limit_s=limit_s)]
    assert starts(replay(rows, "h100=1x4", "shunter"))["small"] == 2 * DAY_S


@pytest.mark.parametrize(
    ("cluster", "kind", "submit_s"),
    [("a=1x4,b=1x4", "b", DAY_S), ("a=1x4,b=1x4", "b", 6 * DAY_S), ("a=2x4", "a", 6 * DAY_S)],
)
def test_a_gang_that_waits_on_an_endless_job_leaves_another_its_reservation(
    cluster, kind, submit_s
):
    on_a = [SERVER, GANG._replace(devices=8 if kind == "a" else 4)]
    rows = [each._replace(kinds=("a",)) for each in on_a]
    stream = range(int(submit_s - DAY_S / 2), int(submit_s + 3 * DAY_S), 1000)
    rows += [row(at_s, at_s, 6500 if kind == "a" else 3700, kinds=(kind,)) for at_s in stream]
    rows.append(row("other", submit_s + 1, 2 * HOUR_S, 4, user="cy", kinds=(kind,)))
    rows.sort(key=lambda each: each.submit_s)
    assert starts(replay(rows, cluster, "shunter"))["other"] < submit_s + 2 * DAY_S


def test_many_overdue_gangs_on_one_kind_leave_another_kind_its_reservation():
    on_a = [SERVER, *(GANG._replace(id=f"gang {n}", user=f"user {n}") for n in range(4))]
    rows = [each._replace(kinds=("a",)) for each in on_a]
    rows += [row(at_s, at_s, 3700, kinds=("b",)) for at_s in range(500_000, 800_000, 1000)]
    rows.append(row("other", 540_001, 2 * HOUR_S, 4, user="cy", kinds=("b",)))
    rows.sort(key=lambda each: each.submit_s)
    assert starts(replay(rows, "a=1x4,b=1x4", "shunter"))["other"] < 540_000 + 2 * DAY_S


@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.COMPLETED])
def test_a_script_that_has_only_crashed_is_taken_to_use_its_whole_limit(outcome):
    site, script = Floor("gpu=1x4", "shunter"), {"user": "ann", "name": "t", "time_limit_s": DAY_S}
    site.submit(0, job("first", **script))
    site.end(5, "first", outcome)
    site.submit(100, job("in the way", 3, time_limit_s=20 * HOUR_S))
    site.submit(101, job("gang", 4, user="bob", time_limit_s=HOUR_S))
    site.submit(102, job("second", **script))
    assert ("second" in site.running) == (outcome is Outcome.COMPLETED)


def one_gpu_held_for_a_gang():
    site = Floor("gpu=1x4", "shunter")
    site.submit(0, job("in the way", 3, time_limit_s=2 * HOUR_S))
    site.submit(1, job("gang", 4, user="bob", time_limit_s=HOUR_S))
    return site


@pytest.mark.parametrize(
    "fields",
    [{"time_limit_s": 600}, {"time_limit_s": 2 * DAY_S, "preemptible": True}],
    ids=["short", "resumes"],
)
def test_a_job_backfills_from_behind_its_users_many_long_ones(fields):
    site = one_gpu_held_for_a_gang()
    site.submit(2, *(job(f"long {n}", user="ann", time_limit_s=DAY_S + n) for n in range(40)))
    assert {site.reason(f"long {n}").job_id for n in range(40)} == {"gang"}
    site.submit(3, job("last", user="ann", **fields))
    assert set(site.running) == {"in the way", "last"}


def test_no_gpu_idles_for_a_gang_that_an_overdue_job_would_pass_in_the_end():
    def limited(name, submit_s, run_s, gpus, user):
        return row(name, submit_s, run_s, gpus, user=user, time_limit_s=run_s)

    rows = [limited("in the way", 0, 10 * DAY_S, 3, "cy"), limited("brief", 0, HOUR_S, 1, "cy")]
    rows += [limited("long", 60, 12 * DAY_S, 1, "ann"), limited("gang", 120, HOUR_S, 4, "bob")]
    began = starts(replay(rows, "gpu=1x4", "shunter", estimates=Estimates.ORACLE))
    assert (began["long"], began["gang"]) == (HOUR_S, HOUR_S + 12 * DAY_S)


def test_a_job_that_was_kept_off_idle_gpus_lacks_room_once_another_has_taken_them():
    site = one_gpu_held_for_a_gang()
    kept = job("kept", user="ann", time_limit_s=DAY_S)
    site.submit(2, kept, job("resumes", user="di", preemptible=True, time_limit_s=2 * DAY_S))
    assert "resumes" in site.running
    assert isinstance(site.reason("kept"), NoFreeDevices)
