"""Submissions that come close together share a pass of the scheduler."""

from shunter.formats.jobs.description import JobDescription
from tests.backends.processes import eventually
from tests.service.scripted import ME

JOB = JobDescription(command=["true"], workdir="/")


def test_the_last_of_a_burst_starts_without_another_call(lab, monkeypatch):
    monkeypatch.setattr("shunter.service.jobs.idle._LOOK_EVERY_S", 3600)
    service = lab.start("gpu=1x8").service
    jobs = [service.submit(ME, JOB).id for _ in range(8)]
    eventually(lambda: lab.running == jobs)


def test_a_read_sees_what_became_of_every_submission(lab, monkeypatch):
    monkeypatch.setattr("shunter.service.loop.writer._BURST_S", 3600)
    service = lab.start("gpu=1x3").service
    for _ in range(3):
        assert lab.job(service.submit(ME, JOB).id).state == "running"
