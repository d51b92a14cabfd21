"""What a run that has ended can add to the references."""

from statistics import median

from shunter.backends.launch import Batch, batch_of
from shunter.formats.jobs.description import JobDescription
from shunter.model.events import Outcome
from shunter.model.references import Measurement, NoiseScale, References, Shape
from shunter.service.jobs.tasks import TaskRun

_SHORTEST_TIMED_S = 1.0


def measured_references(
    job: JobDescription, run: TaskRun, kind: str | None, host: str, by: str = "shunter run"
) -> References:
    """`kind` is None for a pretended device, whose speed would mislead."""
    found, devices, batch = References(), run.start.config.devices, batch_of(job, run.start)
    if not job.model:
        return found
    speed = _reported_speed(job, run, batch) or _timed_speed(job, run)
    # A row has no place for passes, and they thin out what a gang spends in step.
    if speed and kind and not (batch and batch.passes > 1 and devices > 1):
        shape = Shape(kind, batch.on_device if batch else None, devices)
        origin = f"{by}: {speed[1]} on {host}"
        found.measurements.append(Measurement(job.model, shape, speed[0], origin=origin))
    scales = [each.noise_scale for each in run.reports_alone if each.noise_scale]
    if scales and job.batch_size:
        origin = f"{by}: reported on {host}"
        found.noise_scales.append(NoiseScale(job.model, median(scales), job.batch_size, origin))
    return found


def _reported_speed(
    job: JobDescription, run: TaskRun, batch: Batch | None
) -> tuple[float, str] | None:
    speeds = [
        report.samples_per_s if batch else report.done_per_s * (job.steps or 0)
        for report in run.reports_alone
    ]
    known = [speed for speed in speeds if speed]
    return (median(known), "reported") if known else None


def _timed_speed(job: JobDescription, run: TaskRun) -> tuple[float, str] | None:
    """A preemptible job may have resumed from a checkpoint, and so done only part of its steps."""
    whole = run.outcome is Outcome.COMPLETED and not job.preemptible and not run.partners
    if whole and job.samples and run.ran_s >= _SHORTEST_TIMED_S:
        return job.samples / run.ran_s, "timed with its start-up"
    return None
