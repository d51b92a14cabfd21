"""A change in a live run, as one line."""

from shunter.model.commands import SetPhase, Start, Stop
from shunter.model.events import Outcome, RunEnded, RunProgressed, TrafficObserved
from shunter.model.records import JobRefused, PlanRejected
from shunter.report.live_network import cadence_words, routes_at_start, traffic_words
from shunter.report.live_scene import Scene, estimate_words
from shunter.report.reasons import duration
from shunter.report.text import as_text
from shunter.service.board import Change


def news_line(scene: Scene, change: Change) -> str:
    status, cause, run = change
    where = scene.devices(run) if run else ""
    estimate = status.estimates.get(run.config.kind) if status and run else None
    outlook = (
        f"; estimate on {run.config.kind}: {estimate_words(estimate)}" if run and estimate else ""
    )
    match cause:
        case PlanRejected():
            news = f"the policy's plan was rejected, and FIFO took this pass: {cause.cause}"
        case JobRefused() if status:
            news = f"unrunnable: {scene.error(status)}"
        case Start(sample=None) if status:
            has_run = any(stay.outcome is not Outcome.NOT_STARTED for stay in status.stays[:-1])
            verb = "resumed" if has_run else "started"
            news = f"{verb} on {scene.setting(cause, status.stays[-1].partners)}{outlook}"
            news += routes_at_start(scene.switches, cause)
        case TrafficObserved():
            news = traffic_words(cause.traffic)
        case SetPhase():
            news = cadence_words(cause.cadence)
        case RunProgressed():
            news = f"{cause.done:.0%} done{outlook}"
        case Start(sample=float(fraction)):
            news = f"sampling {fraction * 100:g}% on {where}"
        case Stop():
            news = "stopping"
        case RunEnded(measured_s=float(took_s)):
            news = f"sample took {duration(took_s)}{outlook}"
        case RunEnded(outcome=Outcome.COMPLETED) if status:
            news = f"finished in {duration(status.ran_s)}"
        case RunEnded():
            news = cause.outcome.value + (f": {cause.error}" if cause.error else "")
            if run and run.sample is not None:
                news = f"sample {news}; see {scene.logs.of_run(run)}"
    return as_text(f"{status.job.id}: {news}" if status else news)
