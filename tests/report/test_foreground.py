"""What `shunter run` makes of a service whose back end is scripted."""

import time

import pytest

from shunter.formats.jobs.description import JobDescription
from shunter.model.events import Outcome, RunProgressed
from shunter.policy.base import Policy
from shunter.policy.registry import POLICIES
from shunter.report.foreground.view import JobStatus, RunView, State
from tests.backends.processes import eventually
from tests.service.scripted import ME, Lab


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.stop()


def watch(lab, policy="fifo", **jobs):
    described = [
        JobDescription(name=name, command=["x"], workdir="/", **jobs[name]) for name in jobs
    ]
    scene = RunView(
        {each.name: JobStatus(each) for each in described}, None, None, None, time.time()
    )
    setup = {"names_are_ids": True, "watcher": lambda own, seen: scene.note(seen, own.estimator)}
    lab.start(policy=policy, setup=setup, restart_cost=0)
    lab.service.submit_together([(ME, each) for each in described])
    return scene.jobs


def test_a_refused_start_is_retried_when_the_engine_asks_to_wake(lab):
    status = watch(lab, a={})["a"]
    lab.end("a", Outcome.NOT_STARTED, ran_s=0)
    assert status.state is State.WAITING
    eventually(lambda: lab.running)
    lab.end("a", ran_s=5)
    assert (status.state, status.ran_s, lab.service.has_work()) == (State.FINISHED, 5, False)


def test_samples_give_an_estimate_and_are_not_counted_as_the_run(lab):
    status = watch(lab, "allox", a={"sample": ["x"]})["a"]
    for took_s in (3.0, 4.0):
        assert status.state is State.SAMPLING
        lab.end("a", ran_s=took_s, measured_s=took_s)
    lab.end("a", ran_s=100)
    assert status.estimates["gpu"].value == pytest.approx(102)
    assert (len(status.runs), status.ran_s) == (1, 100)


def test_a_job_that_shares_its_device_shows_the_pace_that_it_has(lab):
    status = watch(lab, "similarity", **{name: {"pack": True, "model": "m"} for name in "ab"})["a"]
    lab.backend.tell(RunProgressed(lab.backend.running["a"].run_id, 0.5, 0.1))
    lab.settle()
    assert (status.estimates["gpu"].value, status.runs[0].reports_alone) == (10, [])


def test_a_stopped_job_runs_again_and_is_told_what_it_has_had(lab):
    status = watch(lab, long={"preemptible": True})["long"]
    lab.end("long", Outcome.STOPPED, ran_s=20)
    _, launch = lab.backend.launched[-1]
    assert (launch.restarts, launch.used_s, len(status.runs)) == (1, 20, 2)


@pytest.mark.parametrize(
    ("last", "state"), [(Outcome.STOPPED, State.INTERRUPTED), (Outcome.COMPLETED, State.FINISHED)]
)
def test_an_interrupt_stops_what_runs_and_starts_nothing(lab, last, state):
    jobs = watch(lab, a={}, b={})
    lab.service.cancel_all(ME)
    assert (lab.backend.stopped, jobs["a"].state) == ({"a"}, State.STOPPING)
    lab.end("a", last)
    assert (jobs["a"].state, jobs["b"].state) == (state, State.INTERRUPTED)
    assert (len(lab.backend.launched), lab.service.has_work()) == (1, False)


def test_a_policy_that_never_starts_anything_is_noticed(lab, monkeypatch):
    monkeypatch.setitem(POLICIES, "idle", type("Idle", (Policy,), {"plan": lambda *_: None}))
    watch(lab, "idle", a={})
    with pytest.raises(RuntimeError, match="for good"):
        lab.service.has_work()


def test_a_crash_still_closes_the_back_end(lab, monkeypatch):
    watch(lab, a={})
    closed = []
    monkeypatch.setattr(lab.backend, "close", lambda: closed.append(True))
    lab.backend.tell("no event")
    eventually(lambda: closed)
    assert lab.service.has_crashed
    lab.service.close()
    lab.service = None


def test_an_exit_that_comes_with_the_interrupt_is_kept(lab):
    jobs = watch(lab, a={}, b={})
    run_id = lab.backend.running["a"].run_id
    lab.service._writer.change(
        lambda: lab.backend.end("a") or lab.service._controls.cancel(ME, "a")
    )
    lab.service.cancel_all(ME)
    eventually(lambda: jobs["a"].state is State.FINISHED)
    assert [run.start.run_id for run in jobs["a"].runs] == [run_id]
