"""What owners and admins do meanwhile loses no job, and leaves none held."""

import os
import time

import pytest

from shunter.backends.slurm import descriptions, steering_lock
from shunter.model.errors import InputError
from tests.backends.processes import eventually
from tests.backends.slurm.pretend import FAR
from tests.backends.slurm.test_steering import MOVABLE, await_reads, await_running, await_view

RACK = {"gpus": "gpu:a100:4", "NumNodes": "2", "Feature": "a100"}


def contest(slurm, service):
    """Gives a job that needs all a100s, after more rounds than a preemption takes."""
    urgent = slurm.submit("shunter", "gpu:a100:4", NumNodes="2")
    for _ in range(8):
        await_reads(slurm)
    assert service.is_alive
    return urgent


@pytest.mark.parametrize(
    "change", [{"Requeue": "0"}, {"Comment": "shunter"}, {"Comment": ""}, {"State": "SUSPENDED"}]
)
def test_a_job_that_became_unfit_for_preemption_while_it_ran_is_not_touched(slurm, serve, change):
    kept, service = slurm.submit(MOVABLE, **RACK), serve()
    await_running(kept)
    await_view(service, kept, "running")
    await_reads(slurm)
    kept.update(change)
    assert contest(slurm, service)["State"] == "PENDING"
    assert len(slurm.writes) == 3


@pytest.mark.parametrize(
    ("comment", "follower", "is_preempted"),
    [
        (MOVABLE, {"Dependency": "afterany:9(unfulfilled),afterok:1(unfulfilled)"}, False),
        (MOVABLE, {"Dependency": "singleton(unfulfilled)"}, False),
        (MOVABLE, {"Dependency": "singleton(unfulfilled)", "Name": "other"}, True),
        (MOVABLE, {"Dependency": "afterok:1(unfulfilled)", "UserID": "4321"}, True),
        ("shunter preemptible priority=-1", {"Dependency": "afterok:1(unfulfilled)"}, True),
    ],
)
def test_no_signal_makes_a_job_seem_ended_to_its_dependants(
    slurm, serve, comment, follower, is_preempted
):
    first, service = slurm.submit(comment, **RACK), serve()
    await_running(first)
    slurm.submit("", **follower)
    urgent = contest(slurm, service)
    await_running(urgent if is_preempted else first)
    assert first["RestartCnt"] == str(int(is_preempted))


def test_no_job_is_signalled_where_slurm_would_forget_it_before_the_watchdog_ran(slurm, serve):
    slurm.settings["MinJobAge"] = "60 sec"
    kept, service = slurm.submit(MOVABLE, **RACK), serve()
    await_running(kept)
    assert contest(slurm, service)["State"] == "PENDING"


@pytest.mark.parametrize(
    ("signal", "steps", "scope"),
    [
        ("USR1", ["1.batch", "1.0"], []),
        ("B:USR1", ["1.0"], ["--batch"]),
        ("USR1", ["1.batch"], ["--full"]),
    ],
)
def test_a_signal_goes_where_sbatch_would_send_it(slurm, serve, signal, steps, scope):
    slurm.steps, low = (
        steps,
        slurm.submit(f"shunter preemptible priority=-1 signal={signal}", **RACK),
    )
    serve()
    await_running(low)
    await_running(slurm.submit("shunter", **RACK))
    assert [it for it in slurm.writes if it[0] == "scancel"] == [
        ["scancel", *scope, "--signal=10", "1"]
    ]


def test_a_note_of_a_signal_belongs_to_one_attempt(slurm, serve):
    ended = {"State": "COMPLETED", "NodeList": "n1", "RestartCnt": "1"}
    finished, cut_short = (slurm.submit(f"{MOVABLE}; signalled {at}", **ended) for at in (0, 1))
    serve()
    await_running(cut_short)
    assert (finished["State"], finished["RestartCnt"]) == ("COMPLETED", "1")


def test_a_watchdog_that_somebody_cancels_is_replaced(slurm, serve):
    serve(hand_back_s=4)
    slurm.watchdogs.clear()
    eventually(lambda: slurm.watchdogs)


def test_a_service_ends_once_an_earlier_one_turns_out_to_steer(slurm, serve):
    service = serve()
    slurm.submit(f"shunter-watchdog other/1 token {int(time.time()) + 100}")
    eventually(lambda: not service.is_alive)


def test_another_users_lease_deposes_nobody(slurm, serve):
    slurm.submit(f"shunter-watchdog other/1 token {int(time.time()) + 100}", UserID="4321")
    serve()
    await_running(slurm.submit())


def test_a_service_that_is_stopped_leaves_no_signalled_job_behind(slurm, serve):
    slurm.exits_on_signal = False
    low = slurm.submit("shunter preemptible priority=-1 signal=USR1 grace=1h", **RACK)
    serve()
    await_running(low)
    slurm.submit("shunter", **RACK)
    eventually(lambda: any(call[0] == "scancel" for call in slurm.writes))
    assert low["State"] == "RUNNING"
    serve(None)
    assert (low["State"], low["RestartCnt"]) == ("PENDING", "1")


def test_a_request_that_cannot_be_restored_does_not_keep_a_job_held(slurm, serve):
    job = slurm.submit("shunter; placed ReqNodeList=gone", ReqNodes="n1")
    slurm.starts_jobs = False
    serve()
    eventually(lambda: job["EligibleTime"] != FAR)


def test_a_job_that_one_of_slurms_limits_bars_keeps_no_gpus_idle(slurm, serve, monkeypatch):
    monkeypatch.setattr(descriptions, "_FIRST_PAUSE_S", 3600)
    slurm.starts_jobs = False
    job, service = slurm.submit(Reason="QOSMaxGRESPerUser"), serve(start_timeout_s=3600)
    assert "QOSMaxGRESPerUser" in await_view(service, job, "held").error


def test_a_released_job_is_taken_back_for_a_drain_but_not_for_a_controllers_restart(slurm, serve):
    slurm.starts_jobs = False
    job = slurm.submit()
    serve()
    eventually(lambda: job["EligibleTime"] != FAR)
    slurm.node_state = "unknown"
    for _ in range(3):
        await_reads(slurm)
    assert job["EligibleTime"] != FAR
    slurm.node_state = "idle+drain"
    eventually(lambda: job["EligibleTime"] == FAR)


@pytest.fixture
def cluster_name(tmp_path):
    return f"{os.getpid()}{tmp_path}"


def test_one_service_steers_a_cluster_at_a_time(cluster_name):
    with steering_lock.take_steering_lock(cluster_name):
        with pytest.raises(InputError, match=f"process {os.getpid()} already steers"):
            steering_lock.take_steering_lock(cluster_name)
        steering_lock.take_steering_lock(f"{cluster_name}-other").close()
    steering_lock.take_steering_lock(cluster_name).close()


def test_another_user_cannot_keep_the_service_from_starting(cluster_name, monkeypatch):
    """The kernel goes on naming the real user as the holder of the first lock."""
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    with (
        steering_lock.take_steering_lock(cluster_name) as first,
        steering_lock.take_steering_lock(cluster_name) as second,
    ):
        assert first.getsockname()
        assert not second.getsockname()
