import pytest

from shunter.formats.jobs.description import JobDescription
from shunter.model.cluster import Slot
from shunter.model.commands import Start
from shunter.model.events import Outcome, RunProgressed
from shunter.model.job import Config
from shunter.model.references import Shape
from shunter.service.jobs.measurements import measured_references
from shunter.service.jobs.tasks import TaskRun

REPORTS = [RunProgressed(1, 0.5, 0.25, speed, 800.0) for speed in (90.0, 100.0, 5000.0)]


def measure(
    reports=(),
    *,
    run_batch=None,
    shared=False,
    outcome=Outcome.COMPLETED,
    ran_s=10,
    kind="t4",
    run_devices=None,
    **declared,
):
    declared = {"model": "net", "batch_size": 64, "steps": 100} | declared
    job = JobDescription(command=["train"], workdir="/", **declared)
    devices = run_devices or job.devices
    start = Start(1, "a", Config("gpu", (devices,)), (Slot(0, tuple(range(devices))),), run_batch)
    run = TaskRun(start, 0, ran_s=ran_s, outcome=outcome, partners=["b"] * shared)
    run.reports_alone += reports
    return measured_references(job, run, kind, "host")


@pytest.mark.parametrize(
    ("found", "shape", "speed", "how"),
    [
        (measure(REPORTS, outcome=Outcome.FAILED), Shape("t4", 64), 100, "reported"),
        (measure(REPORTS, batch_size=None), Shape("t4"), 25, "reported"),
        (measure(devices=2), Shape("t4", 32, 2), 640, "timed with its start-up"),
    ],
)
def test_a_speed_comes_from_reports_or_else_from_the_clock(found, shape, speed, how):
    (row,) = found.measurements
    assert (row[:3], row.origin) == (("net", shape, speed), f"shunter run: {how} on host")


def test_a_reported_noise_scale_is_kept():
    assert [row[:3] for row in measure(REPORTS).noise_scales] == [("net", 800, 64)]


@pytest.mark.parametrize(
    "case",
    [
        {"reports": REPORTS, "model": None},
        {"shared": True},
        {"reports": REPORTS, "kind": None},
        {"reports": REPORTS, "batch_size": None, "steps": None},
        {
            "max_devices": 2,
            "max_batch_size": 512,
            "max_batch_per_device": 64,
            "run_devices": 2,
            "run_batch": 512,
        },
        {"outcome": Outcome.FAILED},
        {"preemptible": True},
        {"ran_s": 0.1},
    ],
)
def test_a_speed_that_would_mislead_is_left_out(case):
    assert measure(**case).measurements == []
