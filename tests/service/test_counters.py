"""The figures for /metrics that follow from how runs end."""

import pytest

from shunter.model.events import Outcome, RunCheckpointed


def lost(lab):
    return lab.service.metrics().counters.lost_device_s.get("gpu", 0)


@pytest.mark.parametrize(
    ("fields", "outcome", "code", "lost_s"),
    [
        ({}, Outcome.COMPLETED, 0, 0),
        ({}, Outcome.FAILED, 1, 0),
        ({"retries": 1}, Outcome.FAILED, 1, 100),
        ({}, Outcome.STOPPED, 143, 100),
        ({"preemptible": True}, Outcome.STOPPED, 143, 0),
        ({"preemptible": True}, Outcome.STOPPED, 137, 100),
        ({"preemptible": True}, Outcome.LOST, None, 100),
    ],
)
def test_only_work_that_is_done_again_is_lost(lab, fields, outcome, code, lost_s):
    job = lab.start("gpu=1x2").submit(devices=2, **fields)
    lab.end(job, outcome, code, ran_s=50)
    assert lost(lab) == lost_s


def test_a_checkpoint_keeps_the_work_before_it(lab):
    job = lab.start().submit(preemptible=True)
    lab.backend.tell(RunCheckpointed(lab.backend.running[job].run_id))
    lab.settle()
    lab.end(job, Outcome.LOST, None, ran_s=1000)
    assert 0 < lost(lab) < 1000


def test_an_estimates_error_is_taken_over_the_longer_time(lab):
    job = lab.start().submit(time_limit_s=100)
    lab.end(job, ran_s=10_000)
    lab.end(lab.submit(), Outcome.FAILED, 1)
    counters = lab.service.metrics().counters
    assert counters.estimates == 1
    assert 0.99 <= counters.estimate_error < 1
