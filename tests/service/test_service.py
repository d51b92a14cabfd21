import gc
import os

import pytest
from pydantic import ValidationError

from shunter.backends.base import DeviceUse
from shunter.formats.clusters.reader import read_cluster
from shunter.formats.jobs.description import JobDescription
from shunter.formats.traces.reader import read_trace
from shunter.model import reasons
from shunter.model.events import Outcome, RunProgressed
from shunter.model.teams import Team, Teams
from shunter.report.reasons import describe
from shunter.service.access import Caller
from shunter.service.errors import Conflict, Forbidden, NotFound, Unrunnable
from shunter.service.jobs.tasks import Submission, Task
from shunter.state.entries import JobState, Run
from tests.builders import replay
from tests.service.scripted import ME

ANN, BOB = Caller(61001, "ann"), Caller(61002, "bob")
FAILED, STOPPED = Outcome.FAILED, Outcome.STOPPED


@pytest.fixture
def as_root(monkeypatch, lab):
    """For the ownership rules alone: nothing is launched for real."""
    lab.start("gpu=1x1", teams=Teams((Team("red"), Team("blue")), {"ann": "red"}))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    return lab


def test_a_job_waits_with_a_reason_runs_and_leaves_its_exit_code(lab):
    lab.start()
    first, second = lab.submit(env={"A": "1"}), lab.submit()
    assert lab.backend.launched[0][1].job.env == {"A": "1"}
    assert lab.job(second).reason == reasons.NoFreeDevices("gpu", 1, 0)
    ended = lab.service.wait(first)
    assert not ended.done()
    lab.end(first, FAILED, code=7, error="exit 7")
    ended.result(5)
    assert (lab.job(first).state, lab.job(first).exit_code) == ("failed", 7)
    assert lab.running == [second]
    assert [view.id for view in lab.service.history(ME)] == [first]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"devices": 3}, "needs 3 gpu; here: 2"),
        ({"kinds": {"h100": {}}}, "needs h100; here: 2 gpu"),
        ({"devices": 2, "team": "red"}, "red is limited to 1"),
        ({"after": "afterok:9"}, "no such job"),
    ],
)
def test_what_can_never_run_is_refused_at_once(lab, fields, cause):
    lab.start("gpu=1x2", teams=Teams((Team("red", limit={"gpu": 1}),)))
    with pytest.raises(Unrunnable, match=cause):
        lab.submit(**fields)
    assert lab.service.queue(ME) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"command": ["a\0"]},
        {"command": ["\udcff"]},
        {"workdir": "here"},
        {"env": {"A=B": ""}},
        {"env": {str(n): "x" * 100_000 for n in range(6)}},
        {"array": [1, 1]},
        {"throttle": 2},
        {"time_limit_s": float("nan")},
        {"signal": "STOP"},
        {"devices": 2, "max_devices": 1},
        {"devices": 2, "pack": True},
    ],
)
def test_a_malformed_submission_is_invalid(fields):
    with pytest.raises(ValidationError):
        JobDescription(**{"command": ["true"], "workdir": "/"} | fields)


def test_each_kind_has_its_own_command_and_variables(lab):
    lab.start("a100=1x1,t4=1x2")
    kinds = {
        "a100": {"env": {"ON": "a"}},
        "T4": {"devices": 2, "command": ["slow"], "env": {"ON": "t"}},
    }
    lab.submit(kinds={"a100": {}})
    lab.submit(kinds=kinds)
    start, launch = lab.backend.launched[-1]
    assert (start.config.devices, launch.job.command, launch.job.extra_env) == (
        2,
        ["slow"],
        {"ON": "t"},
    )


def test_an_array_keeps_to_its_throttle_through_holds_and_a_restart(lab):
    lab.start("gpu=1x8")
    lab.submit(array=[0, 1, 2, 3, 4], throttle=2, output="/out/%A-%a.%%")
    assert lab.running == ["1_0", "1_1"]
    assert str(lab.backend.launched[1][1].log) == "/out/1-1.%"
    assert lab.job("1_4").reason == reasons.Throttled(2)
    lab.service.hold(ME, "1_2")
    lab.start("gpu=1x8").end("1_0")
    assert lab.running == ["1_1", "1_3"]
    lab.service.cancel(ME, "1")
    states = [view.state for view in lab.service.status(ME, "1")]
    assert states == ["finished", "stopping", "cancelled", "stopping", "cancelled"]
    lab.end("1_1", STOPPED, code=143)
    lab.end("1_3", STOPPED, code=0)
    assert [view.exit_code for view in lab.service.status(ME, "1")] == [0, 143, 1, 1, 1]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("outcome", "runs"), [(Outcome.COMPLETED, "afterok"), (FAILED, "afternotok")]
)
def test_dependencies_follow_how_a_whole_array_ended(lab, outcome, runs, restart):
    lab.start("gpu=1x8").submit(array=[0, 1])
    jobs = {how: lab.submit(after=f"{how}:1") for how in ("afterok", "afternotok", "afterany")}
    lab.end("1_0", outcome)
    if restart:
        lab.start("gpu=1x8")
    assert lab.job(jobs["afterany"]).reason == reasons.AwaitsJob("1", "afterany")
    lab.end("1_1")
    assert lab.running == [jobs.pop(runs), jobs.pop("afterany")]
    ((how, doomed),) = jobs.items()
    assert lab.job(doomed).state == "cancelled"
    assert lab.job(doomed).error.startswith(f"{how}:1 can never be met")
    assert lab.job(lab.submit(after=f"{how}:1")).state == "cancelled"


def test_a_failure_ends_the_whole_chain_behind_it(lab):
    last = lab.start().submit()
    for _ in range(5):
        last = lab.submit(after=f"afterok:{last}")
    lab.end("1", FAILED)
    assert (lab.job(last).exit_code, lab.service.queue(ME)) == (1, [])


def test_retries_are_counted_and_a_time_out_gets_none(lab):
    job = lab.start().submit(retries=1, time_limit_s=60)
    lab.end(job, FAILED, code=2, ran_s=50)
    assert lab.backend.launched[-1][1].used_s == 0
    lab.end(job, FAILED, code=3)
    assert (lab.job(job).exit_code, lab.job(job).retries_used) == (3, 1)
    slow = lab.submit(retries=5, time_limit_s=60)
    lab.end(slow, FAILED, code=143, timed_out=True)
    assert lab.job(slow).state == "failed"


def test_a_held_job_keeps_its_device_until_it_has_left_and_never_runs_beside_itself(lab):
    job = lab.start("gpu=1x2").submit()
    lab.service.hold(ME, job, discard_work=True)
    assert lab.backend.stopped == {job}
    wide = lab.submit(devices=2)
    assert lab.job(wide).reason == reasons.WaitingForExit(job)
    lab.service.cancel(ME, wide)
    lab.service.release(ME, job)
    assert len(lab.backend.launched) == 1
    lab.end(job, STOPPED)
    assert (lab.running, lab.job(job).runs) == ([job], 2)


def test_a_preempted_job_resumes_with_what_is_left_of_its_limit_after_a_restart(lab):
    low = lab.start(min_run=0).submit(preemptible=True, time_limit_s=100)
    urgent = lab.submit(priority=1)
    lab.start(min_run=0)
    assert (lab.job(low).state, lab.running) == ("stopping", [low])
    lab.end(low, STOPPED, code=0, ran_s=40)
    assert (lab.job(low).state, lab.job(low).preemptions, lab.running) == ("waiting", 1, [urgent])
    lab.start().end(urgent)
    start, launch = lab.backend.launched[-1]
    assert (start.run_id, launch.used_s, launch.restarts) == (3, 40, 1)


def test_a_job_that_completed_before_its_stop_arrived_does_not_run_again(lab):
    low = lab.start(min_run=0).submit(preemptible=True)
    urgent = lab.submit(priority=1)
    lab.end(low)
    lab.end(urgent)
    assert (lab.job(low).state, lab.running) == ("finished", [])


def test_an_elastic_job_shrinks_for_an_urgent_one(lab):
    lab.start("gpu=1x4", min_run=0)
    wide = lab.submit(devices=1, max_devices=4, preemptible=True, batch_size=256, steps=10**6)
    assert len(lab.job(wide).devices) == 4
    urgent = lab.submit(priority=1)
    lab.end(wide, STOPPED)
    assert (len(lab.job(wide).devices), lab.running) == (3, [wide, urgent])


def test_a_doomed_job_backs_off_with_its_error_and_blocks_nobody(lab):
    doomed, other = lab.start().submit(), lab.submit()
    lab.end(doomed, Outcome.NOT_STARTED, code=None, ran_s=0, error="no such image")
    view = lab.job(doomed)
    assert (lab.running, view.runs, view.start_s) == ([other], 0, None)
    assert describe(view.reason, 0).startswith("no such image; next try")


def test_only_a_job_that_can_resume_is_started_again_when_its_run_is_lost(lab):
    plain, saving = lab.start("gpu=1x2").submit(), lab.submit(preemptible=True)
    lab.stop()
    lab.end(plain, Outcome.LOST, code=None)
    lab.end(saving, Outcome.LOST, code=None)
    assert (lab.start("gpu=1x2").job(plain).state, lab.running) == ("failed", [saving])


def test_a_drained_node_finishes_its_jobs_and_stays_drained(lab):
    first = lab.start("gpu=1x2").submit()
    node = lab.service.nodes()[0].name
    assert lab.service.drain(ME, node, "new fan").state == "draining"
    second = lab.start("gpu=1x2").submit()
    assert lab.job(second).reason == reasons.NoEligibleNode(f"{node} is drained")
    lab.end(first)
    assert [(view.state, view.note) for view in lab.service.nodes()] == [("drained", "new fan")]
    lab.service.undrain(ME, node)
    assert lab.running == [second]
    with pytest.raises(NotFound):
        lab.service.drain(ME, "nowhere")


def test_a_device_that_an_outsider_uses_is_left_alone(lab):
    lab.backend.uses = [DeviceUse(0, 0, 900, (4242,), 0.0)]
    first, _ = lab.start("gpu=1x2").submit(), lab.submit()
    assert lab.running == [first]
    devices = lab.service.nodes()[0].devices
    assert [(each.held_outside, each.jobs) for each in devices] == [(True, []), (False, [first])]


def test_users_see_each_others_jobs_but_cannot_touch_or_read_them(as_root):
    service, job = as_root.service, as_root.submit(ANN, command=["train", "--secret"])
    for call in (service.cancel, service.hold, service.release, service.read_log):
        with pytest.raises(Forbidden):
            call(BOB, job)
    (seen,) = service.status(BOB, job)
    assert (seen.team, seen.command, seen.workdir) == ("red", None, None)
    assert service.read_log(ANN, job).data == service.read_log(ME, job).data == b"output of 1"
    service.hold(ME, job, discard_work=True)
    service.hold(ANN, job)
    with pytest.raises(Forbidden, match="an admin has held"):
        service.release(ANN, job)
    with pytest.raises(Forbidden):
        service.drain(ANN, service.nodes()[0].name)


@pytest.mark.parametrize("fields", [{"priority": 1}, {"team": "blue"}])
def test_priority_and_other_teams_are_for_admins(as_root, fields):
    with pytest.raises(Forbidden, match="only an admin"):
        as_root.submit(ANN, **fields)
    assert as_root.submit(ME, **fields) == "1"


def test_a_key_is_its_users_own_and_outlives_the_service(as_root, monkeypatch):
    first = as_root.submit(ANN, key="k")
    assert as_root.submit(BOB, key="k") != first
    with pytest.raises(Conflict):
        as_root.submit(ANN, key="k", name="another")
    monkeypatch.undo()
    assert as_root.start().submit(ANN, key="k", env={"SHLVL": "2"}) == first


def test_what_a_job_reports_reaches_the_references(lab):
    kept = []
    lab.start(setup={"hardware_names": {"gpu": "a100"}, "remember": kept.append})
    job = lab.submit(model="own-net", batch_size=32, steps=100)
    lab.backend.tell(RunProgressed(1, 0.5, 0.1, samples_per_s=320.0))
    lab.end(job)
    lab.stop()
    ((row,),) = (each.measurements for each in kept)
    assert (row[0], row.shape.kind, row[2]) == ("own-net", "a100", 320.0)


def test_the_history_replays(lab, tmp_path):
    lab.start("gpu=1x2", "fifo")
    for job, ran_s in [(lab.submit(devices=2), 100.0), (lab.submit(), 50.0)]:
        lab.end(job, ran_s=ran_s)
    lab.service.cancel(ME, lab.submit(hold=True))
    (path := tmp_path / "history.csv").write_text(lab.service.trace())
    result = replay(read_trace(path).rows, read_cluster("gpu=1x2"), "fifo")
    assert [each.end_s - result.jobs[0].start_s for each in result.jobs] == pytest.approx(
        [100, 150]
    )


def test_forecasts_reach_jobs_that_the_engine_has_not_been_given(lab):
    lab.start().submit(array=[0, 1], throttle=1, time_limit_s=600)
    last, held = lab.submit(after="afterok:1", time_limit_s=60), lab.submit(hold=True)
    found = lab.service.forecasts([last, held], wait_s=60)
    assert found[last].start.bound_s - lab.job(last).submit_s == pytest.approx(1200, abs=60)
    assert found[held].withheld == "held"
    assert lab.service.dry_run(ME, JobDescription(command=["true"], workdir="/")).forecast.start


def test_nothing_of_an_ended_job_stays_in_memory(lab):
    def kept():
        gc.collect()
        return sum(type(each) in (Task, Submission, JobState, Run) for each in gc.get_objects())

    lab.start("gpu=1x2")
    before = kept()
    for _ in range(10):
        array = lab.submit(array=[0, 1, 2], retries=1, preemptible=True)
        lab.service.cancel(ME, lab.submit(after=f"afterok:{array}"))
        while lab.running:
            lab.end(lab.running[0], FAILED)
    assert kept() - before <= 4


@pytest.mark.parametrize("fields", [{"grace_s": 3601}, {"time_limit_s": 367 * 86400}])
def test_very_long_times_are_for_admins(lab, fields):
    with pytest.raises(Forbidden, match="more than"):
        lab.start().submit(ME._replace(is_admin=False), **fields)
    assert lab.submit(**fields)
