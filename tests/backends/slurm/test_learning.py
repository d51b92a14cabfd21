"""Shadow mode learns how long jobs take from each one that ends, while it runs."""

import time

import pytest

from tests.backends.processes import eventually
from tests.backends.slurm.test_steering import ADMIN, await_reads, await_view


@pytest.mark.parametrize("state", ["COMPLETED", "FAILED"])
def test_each_job_that_ends_teaches_its_duration_to_the_same_engine(slurm, serve, state):
    slurm.starts_jobs = False
    watched, quick = (slurm.submit("", "gpu:1", parked=False, Name=name) for name in "ab")
    service, start_s = serve(steers=False), int(time.time()) - 5000
    scheduler = service._scheduler
    engine, history = scheduler.engine, scheduler.estimator.history

    def ended(duration_s):
        times = {"StartTime": str(start_s), "EndTime": str(start_s + duration_s)}
        return {"State": state, "NodeList": "n1", **times}

    def await_lessons(*durations_s):
        eventually(lambda: len(service.history(ADMIN)) == len(durations_s))
        await_reads(slurm)
        assert list(history._groups[None].recent_s) == pytest.approx(durations_s)
        assert scheduler.engine is engine
        assert scheduler.estimator.history is history

    await_view(service, watched, "waiting")
    watched.update(State="RUNNING", NodeList="n1", StartTime=str(start_s))
    await_view(service, watched, "running")
    watched.update(ended(4000))
    await_lessons(4000)

    # It starts and ends between two reads.
    await_view(service, quick, "waiting")
    quick.update(ended(700))
    await_lessons(4000, 700)

    # It is submitted and ends between two reads.
    slurm.submit("", "gpu:1", parked=False, Name="c", **ended(400))
    await_lessons(4000, 700, 400)


def test_a_job_that_ended_while_the_service_was_away_teaches_too(slurm, serve):
    job, start_s = slurm.submit("", "gpu:1", parked=False), int(time.time()) - 5000
    slurm.schedule()
    job["StartTime"] = str(start_s)
    await_view(serve(steers=False), job, "running")
    serve(None)
    job.update(State="COMPLETED", EndTime=str(start_s + 4000))
    history = serve(steers=False)._scheduler.estimator.history
    assert list(history._groups[None].recent_s) == [4000]
