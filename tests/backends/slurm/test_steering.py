import os

import pytest

from shunter.backends.slurm import descriptions
from shunter.backends.slurm.parking import PARKED_UNTIL
from shunter.formats.jobs.description import JobDescription
from shunter.service.access import Caller
from shunter.service.errors import Conflict, Unrunnable
from tests.backends.processes import eventually

ADMIN = Caller(os.geteuid(), "admin", is_admin=True)
MOVABLE = "shunter preemptible priority=-1 kinds=a100,v100 signal=USR1 grace=0.01s"
WRITES_TO_MOVE = 13


def view(service, job):
    found = [each for each in service.queue(ADMIN) if each.site_id == job["JobArrayID"]]
    return found[0] if found else None


def await_view(service, job, state):
    eventually(lambda: (found := view(service, job)) and found.state == state)
    return view(service, job)


def await_running(*jobs):
    eventually(lambda: all(job["State"] == "RUNNING" for job in jobs))


def await_reads(slurm):
    seen = len(slurm.calls)
    eventually(lambda: len(slurm.calls) > seen + 6)


def await_end(service):
    eventually(lambda: service.history(ADMIN))
    return service.history(ADMIN)[0]


def test_shadow_mode_reads_only_and_says_what_it_would_do(slurm, serve):
    running = slurm.submit("", "gpu:a100:4", parked=False, NumNodes="2")
    slurm.schedule()
    slurm.starts_jobs = False
    fits = slurm.submit("shunter", "gpu:2", parked=False, Reason="Priority")
    blocked = slurm.submit("", "gpu:a100:1", parked=False, Reason="Resources")
    limited = slurm.submit("", "gpu:1", parked=False, Reason="QOSMaxGRESPerUser")
    service = serve(steers=False)
    eventually(lambda: "would" in await_view(service, fits, "waiting").site_words)
    words = "Shunter would start it now on {} (v100)"
    assert view(service, fits).site_words in [
        f"Slurm says Priority; {words.format(node)}" for node in ("n3", "n4")
    ]
    assert view(service, blocked).site_words == "Slurm says Resources"
    assert view(service, blocked).reason
    assert "Slurm's limits" in view(service, limited).error
    assert len(view(service, running).devices) == 8
    with pytest.raises(Unrunnable, match="only advises"):
        service.submit(ADMIN, JobDescription(command=["true"], workdir="/"))
    assert slurm.writes == []


def test_jobs_that_did_not_opt_in_keep_their_devices_and_are_not_touched(slurm, serve):
    other = slurm.submit("shunters", "gpu:a100:4", parked=False, NumNodes="2")
    ours = slurm.submit("shunter", "gpu:a100:1")
    service = serve()
    await_view(service, ours, "waiting")
    with pytest.raises(Conflict, match="use `scancel 1`"):
        service.cancel(ADMIN, view(service, other).id)
    assert slurm.writes == []
    other["State"] = "COMPLETED"
    await_running(ours)
    assert ours["NodeList"] == ours["ReqNodes"]


@pytest.mark.parametrize("reason", ["JobHeldUser", "JobHeldAdmin"])
def test_a_hold_on_top_of_shunters_outlasts_free_devices(slurm, serve, reason):
    other = slurm.submit("", parked=False, NumNodes="4")
    ours, service = slurm.submit(), serve()
    await_view(service, ours, "waiting")
    slurm.hold(ours, reason)
    other["State"] = "COMPLETED"
    assert "held it in Slurm" in await_view(service, ours, "held").error
    await_reads(slurm)
    assert (ours["State"], ours["Reason"]) == ("PENDING", reason)


def test_a_released_job_that_does_not_start_is_taken_back_and_at_last_left(
    slurm, serve, monkeypatch
):
    monkeypatch.setattr(descriptions, "_FIRST_PAUSE_S", 0.001)
    slurm.starts_jobs = False
    job = slurm.submit("shunter kinds=v100", "gpu:a100:2")
    serve(start_timeout_s=0.001)
    eventually(lambda: "left (it did not start in 5 tries" in job["Comment"])
    eventually(lambda: job["EligibleTime"] == "0")
    assert (job["ReqNodes"], job["tres-per-node"]) == ("", "gres/gpu:a100:2")
    assert sum(f"StartTime={PARKED_UNTIL}" in call for call in slurm.writes) == 4


@pytest.mark.parametrize("field", ["ReqNodeList", "Gres"])
def test_an_update_that_does_not_show_is_never_released(slurm, serve, field):
    slurm.ignored = {field}
    job, service = slurm.submit("shunter kinds=v100", "gpu:a100:2"), serve()
    assert "does not show its placement" in await_view(service, job, "held").error
    assert not any("StartTime=now" in call for call in slurm.writes)


def test_a_partition_that_is_down_hands_nothing_over(slurm, serve):
    slurm.partition_state = "down"
    job, service = slurm.submit(), serve()
    assert await_view(service, job, "held").error == "its partition is not up"
    slurm.partition_state = "up"
    await_running(job)
    assert "placed" in job["Comment"]


def test_an_unknown_state_holds_its_devices_and_a_forgotten_job_has_not_finished(slurm, serve):
    job, service = slurm.submit(), serve()
    await_running(job)
    job["State"] = "FROM_THE_FUTURE"
    eventually(lambda: view(service, job).site_words == "Slurm says FROM_THE_FUTURE")
    assert view(service, job).state == "running"
    slurm.jobs = {}
    assert await_end(service).state == "failed"


def test_the_accounts_say_how_a_job_ended_while_the_service_was_away(slurm, serve):
    job = slurm.submit()
    serve()
    await_running(job)
    serve(None)
    slurm.jobs, slurm.accounts = {}, {"1": "FAILED|7:0"}
    assert await_end(serve()).exit_code == 7


@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_that_ran_between_two_reads_ends_as_it_did(slurm, serve, restarts):
    slurm.starts_jobs = False
    job, service = slurm.submit("", parked=False), serve(steers=False)
    await_view(service, job, "waiting")
    if restarts:
        serve(None)
    job.update(State="COMPLETED", NodeList="n3")
    ended = await_end(serve(steers=False) if restarts else service)
    assert (ended.state, ended.kind) == ("finished", "v100")


def test_a_job_that_slurm_will_not_requeue_is_not_preempted(slurm, serve):
    kept = slurm.submit(MOVABLE, NumNodes="2", Feature="a100", Requeue="0")
    service = serve()
    await_running(kept)
    await_view(service, slurm.submit("shunter", "gpu:a100:4"), "waiting")
    await_reads(slurm)
    assert len(slurm.writes) == 3


@pytest.mark.parametrize("heir", ["state", "new state"])
@pytest.mark.parametrize("writes", range(1, WRITES_TO_MOVE + 1))
def test_a_crash_after_any_command_of_a_move_loses_nothing(slurm, serve, writes, heir):
    """The job exits on its signal, which is the worst case."""
    other = slurm.submit("", "gpu:v100:4", parked=False, NumNodes="2")
    moved = slurm.submit(MOVABLE, "gpu:a100:4", NumNodes="2")
    serve()
    await_running(moved)
    slurm.writes_left = writes
    urgent = slurm.submit("shunter", "gpu:a100:4", NumNodes="2")
    eventually(lambda: slurm.writes_left == 0 or urgent["State"] == "RUNNING")
    other["State"] = "COMPLETED"
    eventually(lambda: slurm.writes_left == 0 or "n3" in moved["NodeList"])
    serve(heir)
    await_running(urgent, moved)
    assert (moved["tres-per-node"], moved["RestartCnt"]) == ("gres/gpu:v100:4", "1")
    assert any(call[0] == "scancel" for call in slurm.writes)


@pytest.mark.parametrize("writes", [1, 2])
def test_a_submitted_job_runs_once_whenever_the_service_dies(slurm, serve, tmp_path, writes):
    service = serve()
    slurm.writes_left = writes
    service.submit(ADMIN, JobDescription(command=["train"], workdir=str(tmp_path)))
    eventually(lambda: slurm.writes_left == 0)
    service = serve()
    await_running(slurm.jobs["1"])
    slurm.jobs["1"]["State"] = "COMPLETED"
    assert await_end(service).state == "finished"
    assert len(slurm.jobs) == 1


@pytest.mark.parametrize(("action", "state"), [("cancel", "cancelled"), ("hold", "held")])
def test_a_run_that_was_pending_at_a_restart_can_be_stopped(slurm, serve, tmp_path, action, state):
    service, slurm.starts_jobs = serve(), False
    job = service.submit(ADMIN, JobDescription(command=["x"], workdir=str(tmp_path), grace_s=0)).id
    eventually(lambda: slurm.jobs and slurm.jobs["1"]["EligibleTime"] == "0")
    service, slurm.starts_jobs = serve(), True
    await_running(slurm.jobs["1"])
    getattr(service, action)(ADMIN, job, **({"discard_work": True} if action == "hold" else {}))
    eventually(lambda: service.status(ADMIN, job)[0].state == state)
    assert slurm.jobs["1"]["State"] != "RUNNING"


@pytest.mark.slow
def test_jobs_that_arrive_in_slurm_amid_submissions_get_ids_of_their_own(slurm, serve):
    service, held = serve(), JobDescription(command=["true"], workdir="/", hold=True)
    for count in range(600):
        if count % 20 == 0:
            slurm.submit()
        service.submit(ADMIN, held)
    eventually(lambda: len({job.id for job in service.queue(ADMIN)}) == 630)
