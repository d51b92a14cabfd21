"""What one user, or the clock, does must not reach the others."""

import time
from types import SimpleNamespace

import pytest

from shunter.backends.base import DeviceUse, Exit
from shunter.formats.references.built_in import built_in_references
from shunter.model.events import Outcome, RunEnded, RunProgressed
from shunter.model.job import RunOption
from shunter.service.access import Caller
from shunter.service.errors import Unavailable
from tests.backends.processes import eventually
from tests.service.scripted import ME

ANN, BOB = Caller(ME.uid + 1001, "ann"), Caller(ME.uid + 1002, "bob")
DAY_S = 86400


@pytest.fixture(autouse=True)
def as_root(monkeypatch):
    monkeypatch.setattr("shunter.service.jobs.intake.os", SimpleNamespace(geteuid=lambda: 0))


@pytest.fixture
def clock(monkeypatch):
    clock, real = SimpleNamespace(ahead_s=0), time.time
    monkeypatch.setattr(time, "time", lambda: real() + clock.ahead_s)
    return clock


@pytest.mark.parametrize("when", ["serving", "away", "across a reboot"])
@pytest.mark.parametrize("days", [10, 1, -10])
def test_a_corrected_clock_changes_no_duration(lab, clock, monkeypatch, when, days):
    clock.ahead_s = days * DAY_S
    lab.end(ended := lab.start().submit(ANN), ran_s=0.001)
    running, waiting = lab.submit(ANN), [lab.submit(ANN), lab.submit(BOB)]
    if when != "serving":
        lab.stop()
    if when == "across a reboot":
        monkeypatch.setattr("shunter.service.clock._boot", lambda: "another")
    clock.ahead_s = 0
    for step in (lab.settle if when == "serving" else lab.start, lab.start):
        step()
        # After a reboot, a clock that was behind cannot be told from a long absence.
        most_s = 11 * DAY_S if days < 0 and "reboot" in when else 60
        assert 0 <= lab.job(running).ran_s < most_s
        assert all(0 <= use.device_s < most_s for use in lab.service.usage())
        assert all(0 <= time.time() - lab.job(job).submit_s < most_s for job in waiting)
    lab.end(running, ran_s=0.001)
    assert len(lab.running) == 1
    for job in map(lab.job, (ended, running)):
        assert job.submit_s <= job.start_s <= job.end_s <= time.time()


def test_timers_go_on_after_the_clock_is_set_back(lab, clock):
    clock.ahead_s = 10 * DAY_S
    job = lab.start().submit()
    lab.end(job, Outcome.NOT_STARTED)
    clock.ahead_s = 0
    eventually(lambda: lab.running == [job])


def estimates(lab, job):
    def read():
        scheduler = lab.service._scheduler
        found = scheduler.register.tasks[job].job()
        options = (RunOption(config, found.batch_size) for config in found.configs)
        return [scheduler.estimator.total(found, option).value for option in options]

    return pytest.approx(lab.service._writer.read(read), rel=1e-9)


def report(lab, job, done_per_s):
    lab.backend.tell(
        RunProgressed(lab.backend.running[job].run_id, 0.5, done_per_s, done_per_s * 64e5)
    )
    lab.settle()


@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.COMPLETED])
def test_one_users_reports_leave_anothers_estimates_alone_and_a_restart_changes_none(lab, outcome):
    kept = []
    setup = {"references": built_in_references, "remember": kept.append}
    setup["hardware_names"] = {"a100": "a100", "v100": "v100"}
    resnet = {"model": "resnet50", "batch_size": 64, "steps": 100_000}
    lab.start("a100=1x1,v100=1x1", setup=setup)
    lab.end(lab.submit(BOB, name="plain"), ran_s=900.0)
    jobs = [
        lab.submit(user, hold=True, **job)
        for user in (BOB, ANN)
        for job in (resnet, {"name": "plain"})
    ]
    before = [estimates(lab, job).expected for job in jobs]
    shared = lab.service._scheduler.estimator.kinds.speed("v100")
    for job in (resnet, {}):
        wild = lab.submit(ANN, preemptible=True, **job)
        report(lab, wild, 1 / 8)
        # On the other kind, its second report compares the two.
        lab.service.drain(ME, lab.job(wild).devices[0].partition(":")[0])
        lab.end(wild, Outcome.LOST)
        for done_per_s in (1e-6, 1.04e-6):
            report(lab, wild, done_per_s)
        lab.end(wild, outcome, ran_s=5.0)
        for node in lab.service.nodes():
            lab.service.undrain(ME, node.name)
    live = lab.submit(BOB, name="reports")
    report(lab, live, 1 / 777)
    after = [estimates(lab, job) for job in [*jobs, live]]
    assert [old == new for old, new in zip(before, after, strict=False)] == [
        True,
        True,
        False,
        False,
    ]
    # Fair shares price a kind by this.
    assert lab.service._scheduler.estimator.kinds.speed("v100") == shared
    lab.start("a100=1x1,v100=1x1", setup=setup)
    assert [estimates(lab, job).expected for job in [*jobs, live]] == after
    assert (lab.job(live).done, kept) == (0.5, [])


def test_one_user_cannot_fill_the_queue(lab, monkeypatch):
    monkeypatch.setattr("shunter.service.jobs.intake.MAX_LIVE_JOBS", 1000)
    lab.start(setup={"jobs_per_user": 600})
    array = lab.submit(ANN, hold=True, array=list(range(600)))
    with pytest.raises(Unavailable, match="a user may have at most 600"):
        lab.start(setup={"jobs_per_user": 600}).submit(ANN)
    lab.submit(BOB, hold=True, array=list(range(400)))
    with pytest.raises(Unavailable, match="the queue is full"):
        lab.submit(BOB)
    lab.submit(ME)
    lab.service.cancel(ANN, array)
    lab.submit(ANN)


def test_nor_fill_the_disk_with_environments(lab, monkeypatch):
    monkeypatch.setattr("shunter.service.jobs.intake._MOST_BYTES_A_USER", 150_000)
    bulk = {"env": {"BULK": "x" * 100_000}}
    first = lab.start(setup={"jobs_per_user": 600}).submit(ANN, **bulk)
    with pytest.raises(Unavailable, match="environments come to"):
        lab.submit(ANN, **bulk)
    lab.submit(BOB, **bulk), lab.end(first), lab.submit(ANN, **bulk)


@pytest.mark.parametrize(
    ("done", "code", "state"), [(1.0, 0, "finished"), (1.0, 143, "held"), (0.99, 0, "held")]
)
def test_a_job_that_finishes_as_it_is_stopped_has_finished(lab, done, code, state):
    job = lab.start().submit(preemptible=True)
    lab.service.hold(ME, job)
    lab.end(job, Outcome.STOPPED, code=code, done=done)
    assert lab.job(job).state == state


def test_a_job_that_finishes_as_it_is_preempted_does_not_run_again(lab):
    low = lab.start(min_run=0).submit(preemptible=True)
    urgent = lab.submit(priority=1)
    lab.end(low, Outcome.STOPPED, done=1.0)
    lab.end(urgent)
    assert (lab.job(low).state, lab.job(low).preemptions, lab.running) == ("finished", 0, [])


def test_a_stop_does_not_wait_for_the_store_and_is_not_undone_by_a_crash(lab):
    job = lab.start().submit()
    connection = lab.service._database.connection
    lab.service._writer.read(lambda: connection.execute("PRAGMA query_only = ON"))
    assert lab.service.cancel(ME, job).changed == [job]
    assert lab.backend.stopped == {job}
    lab.stop()
    lab.end(job, Outcome.STOPPED, code=143)
    assert (lab.start().job(job).state, lab.running) == ("held", [])


def test_the_time_of_leftover_processes_is_charged(lab):
    job = lab.start().submit()
    event = RunEnded(lab.backend.running.pop(job).run_id, Outcome.COMPLETED)
    lab.backend.exits[event.run_id] = event, Exit(0, 1.0, time.time(), held_s=9.0)
    lab.backend.tell(event), lab.settle()
    assert (lab.job(job).ran_s, sum(use.device_s for use in lab.service.usage())) == (1.0, 9.0)


def test_a_jobs_steps_outlive_the_service_and_their_causes_stay_its_owners(lab):
    job = lab.start().submit(ANN, array=[0, 1])
    lab.end(f"{job}_0", Outcome.FAILED, code=1, error="secret.py is missing")
    lab.service.cancel(ANN, job)
    own, others = (lab.start().service.overview.steps(user, f"{job}_0") for user in (ANN, BOB))
    assert [step.event for step in own] == ["submitted", "start", "exit", "failed", "cancel"]
    assert ("secret" in str(own), "secret" in str(others)) == (True, False)


def test_jobs_that_a_smaller_cluster_held_are_released_when_it_is_restored(lab):
    lab.end(lab.start("gpu=1x4").submit())
    lab.service.drain(ME, node := lab.service.nodes()[0].name)
    wide, by_owner = lab.submit(devices=4), lab.submit(devices=4, hold=True)
    lab.start("gpu=1x2").service.undrain(ME, node)
    assert lab.job(wide).state == "held"
    assert (lab.start("gpu=1x4").running, lab.job(by_owner).state) == ([wide], "held")


def test_a_faulty_device_is_out_of_use_and_says_why(lab):
    lab.backend.uses = [DeviceUse(0, 0, None, (), 0.0, "it has fallen off the bus")]
    first, second = lab.start("gpu=1x2").submit(), lab.submit()
    assert (lab.running, lab.job(second).state) == ([first], "waiting")
    faulty, _ = lab.service.nodes()[0].devices
    assert (faulty.fault, faulty.jobs) == ("it has fallen off the bus", [])


def test_a_running_job_is_adopted_when_its_kind_is_split_by_size(lab):
    job = lab.start("a100=1x2").submit(kinds={"a100": {}})
    (cluster := lab.state.with_name("cluster.yaml")).write_text(
        f"nodes: [{{names: {lab.service.nodes()[0].name}, kind: a100-80gb, devices: 2}}]"
    )
    lab.backend.running.clear()
    assert lab.start(str(cluster)).job(job).state == "running"
