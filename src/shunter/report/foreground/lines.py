"""What has happened to a job, as one line."""

from shunter.model.commands import SetPhase, Start
from shunter.model.events import Outcome, RunEnded, RunProgressed, TrafficObserved
from shunter.model.records import PlanRejected
from shunter.model.traffic import Cadence
from shunter.report.foreground.scene import RunView, estimate_words
from shunter.report.reasons import duration
from shunter.report.text import as_text
from shunter.service.jobs.register import Notice


def notice_line(scene: RunView, notice: Notice) -> str:
    task, cause, run = notice
    if isinstance(cause, PlanRejected):
        return as_text(f"the policy's plan was rejected, and FIFO took this pass: {cause.cause}")
    assert task and run
    status, start = scene.jobs[task.id], run.start
    estimate = status.estimates.get(start.config.kind)
    outlook = f"; estimate on {start.config.kind}: {estimate_words(estimate)}" if estimate else ""
    match cause:
        case Start(sample=float(fraction)):
            news = f"sampling {fraction * 100:g}% on {scene.devices(start)}"
        case Start():
            has_run = any(each.outcome is not Outcome.NOT_STARTED for each in status.runs[:-1])
            news = f"{'resumed' if has_run else 'started'} on {scene.setting(start, run.partners)}"
            news += outlook + _routes(scene, start)
        case TrafficObserved(traffic=traffic):
            up_ms = sum(phase.length_ms for phase in traffic.phases)
            news = f"communicates for {up_ms:.0f} ms of every {traffic.iteration_ms:.0f}"
        case SetPhase(cadence=Cadence(period_ms, shift_ms)):
            news = f"is given a turn every {period_ms:.0f} ms, shifted by {shift_ms:.0f}"
        case SetPhase():
            news = "runs freely again"
        case RunProgressed():
            news = f"{cause.done:.0%} done{outlook}"
        case RunEnded(measured_s=float(took_s)):
            news = f"sample took {duration(took_s)}{outlook}"
        case RunEnded(outcome=Outcome.COMPLETED):
            news = f"finished in {duration(status.ran_s)}"
        case RunEnded():
            news = cause.outcome.value + (f": {cause.error}" if cause.error else "")
            if start.sample is not None:
                news = f"sample {news}; see {scene.logs.of_run(start)}"
        case _:
            news = "stopping"
    return as_text(f"{task.id}: {news}")


def _routes(scene: RunView, start: Start) -> str:
    """Isolation is not claimed here, as applying the routes may yet fail."""
    if not start.route:
        return ""
    applies = scene.switches.access.route_command
    return "; applying its routes" if applies else f"; {scene.isolation(start)}"
