"""Changing a job that has not ended."""

import pytest

from shunter.model import reasons
from shunter.model.events import Outcome
from shunter.service.errors import Conflict, Forbidden, Unrunnable
from shunter.service.jobs.site_limits import SiteLimits
from tests.service.scripted import ME

USER = ME._replace(is_admin=False)


def update(lab, job, caller=USER, **changes):
    lab.service.update(caller, job, changes)
    lab.settle()


@pytest.mark.parametrize("policy", ["shunter", "fifo", "backfill"])
def test_an_updated_job_keeps_its_turn_its_key_and_its_change_over_a_restart(lab, policy):
    first, job = lab.start("gpu=1x2", policy).submit(devices=2), lab.submit(key="k", devices=2)
    lab.submit(devices=2)
    update(lab, job, name="renamed", retries=2)
    lab.end(first)
    assert lab.running == [job]
    lab.start("gpu=1x2", policy)
    assert (lab.job(job).name, lab.submit(key="k", devices=2)) == ("renamed", job)


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"devices": 9, "name": "x"}, Unrunnable, "needs 9 gpu"),
        ({"kinds": {"tpu": {}}}, Unrunnable, "needs tpu"),
        ({"priority": 1}, Forbidden, "only an admin"),
        ({"team": "others"}, Forbidden, "only an admin"),
        ({"throttle": 2}, Unrunnable, "needs an array"),
        ({"time_limit_s": 7201}, Unrunnable, "longest time limit here is 2h"),
        ({"time_limit_s": None}, Unrunnable, "longest time limit here is 2h"),
        ({"notify": ["json://127.0.0.1"]}, Unrunnable, "not among the destinations"),
        ({"dependencies": [{"condition": "afterok", "job": "3"}]}, Unrunnable, "before it"),
        ({"dependencies": [{"condition": "afterok", "job": "2"}]}, Unrunnable, "before it"),
        ({"kinds": {"gpu": {"command": ["id"]}}}, Unrunnable, "only the devices"),
    ],
)
def test_an_impossible_update_changes_nothing(lab, changes, error, cause):
    lab.start(setup={"limits": SiteLimits(max_time=7200)})
    _, job, _ = (lab.submit(USER) for _ in range(3))
    before = lab.job(job)
    with pytest.raises(error, match=cause):
        update(lab, job, **changes)
    assert lab.job(job) == before


def test_a_running_job_changes_only_its_time_limit_and_not_to_one_that_has_passed(lab):
    job = lab.start("gpu=1x2").submit(time_limit_s=60)
    with pytest.raises(Conflict, match="is running"):
        update(lab, job, devices=2)
    with pytest.raises(Conflict, match="has run for"):
        update(lab, job, time_limit_s=1e-9)
    update(lab, job, time_limit_s=90)
    assert lab.backend.launched[-1][1].job.time_limit_s == 90


@pytest.mark.parametrize("policy", ["shunter", "backfill"])
def test_the_policy_plans_with_a_running_jobs_new_limit(lab, policy):
    running = lab.start("gpu=1x2", policy).submit(time_limit_s=60)
    lab.submit(devices=2, time_limit_s=60)
    filler = lab.submit(time_limit_s=3000)
    assert isinstance(lab.job(filler).reason, reasons.BehindReservation | reasons.Behind)
    update(lab, running, time_limit_s=30 * 86400)
    assert lab.running == [running, filler]


def test_what_an_admin_has_granted_does_not_bar_the_owners_update(lab):
    _, job = lab.start(setup={"limits": SiteLimits(max_time=60)}).submit(), lab.submit(USER)
    update(lab, job, ME, priority=5, time_limit_s=600)
    update(lab, job, retries=1)
    assert (lab.job(job).priority, lab.job(job).time_limit_s) == (5, 600)


def test_dependencies_can_be_dropped_and_added(lab):
    held = lab.start("gpu=1x1").submit(hold=True)
    job = lab.submit(after=f"afterok:{held}")
    update(lab, job, dependencies=[])
    later = lab.submit()
    update(lab, later, dependencies=[{"condition": "afterok", "job": held}])
    lab.end(job)
    assert (lab.running, lab.job(later).reason) == ([], reasons.AwaitsJob(held, "afterok"))
    with pytest.raises(Unrunnable, match="can never be met"):
        update(lab, later, dependencies=[{"condition": "afternotok", "job": job}])


def test_an_arrays_running_task_goes_on_as_it_was_and_takes_the_change_when_it_runs_again(lab):
    cluster = "a=1x1,b=1x2"
    job = lab.start(cluster).submit(array=[0, 1], kinds={"a": {}}, preemptible=True)
    update(lab, job, kinds={"b": {}})
    kinds = {task: start.config.kind for task, start in lab.backend.running.items()}
    assert kinds == {"1_0": "a", "1_1": "b"}
    lab.start(cluster)
    assert lab.job("1_0").state == "running"
    lab.end("1_0", Outcome.LOST)
    assert lab.backend.running["1_0"].config.kind == "b"


def test_only_an_admin_gives_more_time_to_a_job_that_went_ahead_of_anothers(lab):
    other = USER._replace(uid=USER.uid + 1, name="other")
    first = lab.start("gpu=1x2", "backfill").submit(USER, time_limit_s=300)
    wide = lab.submit(other, devices=2, time_limit_s=300)
    filler = lab.submit(USER, time_limit_s=60)
    with pytest.raises(Conflict, match=f"went ahead of job {wide}"):
        update(lab, filler, time_limit_s=9000)
    update(lab, first, time_limit_s=9000)
    update(lab, filler, ME, time_limit_s=9000)
    assert [lab.job(each).time_limit_s for each in (first, filler)] == [9000, 9000]


def test_a_job_that_is_made_endless_loses_the_default_limit(lab):
    job = lab.start(setup={"limits": SiteLimits(default_time=60, max_time=900)}).submit(hold=True)
    update(lab, job, endless=True)
    assert lab.job(job).time_limit_s == 900
