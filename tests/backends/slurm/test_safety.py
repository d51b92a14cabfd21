"""What owners and admins do meanwhile loses no job, and leaves none held."""

import os

import pytest

from shunter.backends.slurm import descriptions, steering_lock
from shunter.backends.slurm.hand_back import hand_back
from shunter.backends.slurm.programs import Programs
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


@pytest.mark.parametrize("heir", ["service", "hand-back"])
def test_a_request_that_cannot_be_restored_does_not_keep_a_job_held(slurm, serve, heir):
    job = slurm.submit("shunter; placed ReqNodeList=gone", ReqNodes="n1")
    slurm.starts_jobs = False
    if heir == "service":
        serve()
    else:
        assert "Invalid node" in hand_back(None, dry_run=False).failed["1"]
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
def cluster_name(monkeypatch, tmp_path):
    names = [tmp_path]
    monkeypatch.setattr(Programs, "_run", lambda *_: f"ClusterName = {os.getpid()}{names[-1]}\n")
    return names


def test_one_service_steers_a_cluster_at_a_time(cluster_name):
    with steering_lock.take_steering_lock():
        with pytest.raises(InputError, match=f"process {os.getpid()} already steers"):
            steering_lock.take_steering_lock()
        cluster_name.append(f"{cluster_name[0]}-other")
        steering_lock.take_steering_lock().close()
        cluster_name.pop()
    steering_lock.take_steering_lock().close()


def test_another_user_cannot_keep_the_service_from_starting(cluster_name, monkeypatch):
    """The kernel goes on naming the real user as the holder of the first lock."""
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    with steering_lock.take_steering_lock() as first, steering_lock.take_steering_lock() as second:
        assert first.getsockname()
        assert not second.getsockname()
