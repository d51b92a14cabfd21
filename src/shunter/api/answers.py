"""The bodies of the API's answers: the service's views, with their wording."""

import csv
import io
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from starlette.responses import Response

from shunter.formats.traces.results import inert
from shunter.model.reasons import BackingOff, Reason, WaitingForExit
from shunter.report import advice as wording
from shunter.report.queue_tables import queue_table
from shunter.report.reasons import describe
from shunter.report.text import as_text
from shunter.service.access import Caller
from shunter.service.answers import JobPhase, JobView, NodeView, UsageView
from shunter.service.forecast.figures import Advice, Forecast, Suggestion

_TELLING_FIRST = [JobPhase(name) for name in ("running", "stopping", "waiting", "held")]
_TEXT_COLUMNS = {"user", "team", "name", "model"}
_writer = cache(TypeAdapter)


@dataclass
class Status(JobView):
    """A job, or an array in the state of a task that has not ended, else the first to go wrong."""

    tasks: list[JobView] = field(default_factory=list)


@dataclass
class Tip:
    """A change to a job that should let it finish sooner."""

    job: str
    words: str
    suggestion: Suggestion


@dataclass
class Queue:
    """The jobs that have not ended. `more` is whether the limit left some out."""

    now_s: float
    jobs: list[JobView]
    more: bool
    suggestions: list[Tip]


@dataclass
class Outlook:
    """When a job should start and end, and what would make that sooner."""

    now_s: float
    forecast: Forecast | None
    suggestions: tuple[Suggestion, ...]
    advice: list[str]


@dataclass
class Why(Outlook):
    """Why a job is in its state, and what would change that."""

    id: str
    state: JobPhase
    reason: Reason | None
    reason_type: str | None
    reason_words: str
    remedy: str
    error: str
    site_id: str | None
    site_words: str


@dataclass
class Changed:
    """The ids of the jobs that a request changed."""

    changed: list[str]


@dataclass
class Held(Changed):
    """Also the ids of those that a hold has left running."""

    spared: list[str]


@dataclass
class History:
    """Jobs that have ended."""

    jobs: list[JobView]


@dataclass
class Nodes:
    """The cluster's nodes."""

    nodes: list[NodeView]


@dataclass
class Usage:
    """Device time, by user, team and kind."""

    usage: list[UsageView]


@dataclass
class Joined:
    """Under Slurm, the id under which srun can join the job, and the job's folder and variables."""

    site_id: str | None = None
    workdir: str = ""
    env: dict[str, str] | None = None


@dataclass
class Site:
    """What runs the jobs, and where they may have notifications sent."""

    backend: str
    destinations: list[str]


def answer(body: object, status: int = 200) -> Response:
    """Skips FastAPI's check of the body, which takes longer than making a long queue."""
    kind: Any = type(body)
    return Response(_writer(kind).dump_json(body), status, media_type="application/json")


def jobs_of(views: list[JobView], caller: Caller) -> list[JobView]:
    """Words their reasons, in place."""
    now_s = time.time()
    worded: dict[Reason, tuple[str, str]] = {}
    for view in views:
        if not (reason := view.reason):
            continue
        if isinstance(reason, BackingOff) and not (caller.is_admin or caller.name == view.user):
            # It may quote the command.
            reason = view.reason = replace(reason, error="")
        if (words := worded.get(reason)) is None:
            words = worded[reason] = (type(reason).__name__, describe(reason, now_s))
        view.reason_type, view.reason_words = words
        if reason == WaitingForExit(view.id):
            view.reason_words = "has been told to stop, and will then wait again"
    return views


def table_of(queue: Queue) -> str:
    """Uses up the queue. Sent as JSON, a long one would take longer to parse than to print."""
    jobs = [*map(vars, queue.jobs)]
    shared = {id(job["forecast"]): job["forecast"] for job in jobs}
    plain = {key: forecast and asdict(forecast) for key, forecast in shared.items()}
    for job in jobs:
        job["forecast"] = plain[id(job["forecast"])]
    tips = [*map(vars, queue.suggestions)]
    return queue_table(vars(queue) | {"jobs": jobs, "suggestions": tips})


def status_of(job_id: str, jobs: list[JobView], caller: Caller) -> Status:
    def rank(job: JobView) -> int:
        if job.state.has_ended:
            return len(_TELLING_FIRST) + (job.state is JobPhase.FINISHED)
        return _TELLING_FIRST.index(job.state)

    telling = min(jobs_of(jobs, caller), key=rank)
    status = Status(**vars(telling))
    if not telling.state.has_ended:
        status.exit_code = None
    if len(jobs) > 1 or telling.id.count("_") > job_id.count("_"):
        status.id, status.tasks = job_id, jobs
        status.ran_s = sum(job.ran_s for job in jobs)
        status.start_s = min(filter(None, (job.start_s for job in jobs)), default=None)
        status.end_s = telling.end_s and max(job.end_s or 0 for job in jobs)
        for task in jobs:
            task.command = task.workdir = None
    return status


def outlook_of(advice: Advice | None, job: JobView | None = None) -> Outlook:
    now_s = time.time()
    if not advice:
        return Outlook(now_s, None, (), [])
    return Outlook(now_s, advice.forecast, advice.suggestions, [*_advice_lines(advice, now_s, job)])


def why_of(job: JobView, advice: Advice | None, caller: Caller) -> Why:
    jobs_of([job], caller)
    return Why(
        **vars(outlook_of(advice, job)),
        id=job.id,
        state=job.state,
        reason=job.reason,
        reason_type=job.reason_type,
        reason_words=job.reason_words,
        remedy=wording.remedy(job),
        error=job.error,
        site_id=job.site_id,
        site_words=job.site_words,
    )


def tips_of(job: JobView, advice: Advice | None) -> list[Tip]:
    suggestions = advice.suggestions if advice else ()
    return [Tip(job.id, wording.describe_suggestion(each, job), each) for each in suggestions]


def safe_trace(trace: str) -> str:
    """Its text stays text in a spreadsheet, and in a terminal."""
    header, *rows = csv.reader(io.StringIO(trace, newline=""))
    safe = io.StringIO()
    writer = csv.writer(safe, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        cells = zip(header, row, strict=True)
        writer.writerow(inert(as_text(c)) if name in _TEXT_COLUMNS else c for name, c in cells)
    return safe.getvalue()


def usage_csv(found: Usage) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["user", "team", "kind", "hours_held", "hours_measured", "hours_used"])
    for row in found.usage:
        names = (inert(as_text(name)) for name in (row.user, row.team, row.kind))
        hours = (f"{it / 3600:.4f}" for it in (row.device_s, row.measured_s, row.used_s))
        writer.writerow([*names, *hours])
    return text.getvalue()


def _advice_lines(advice: Advice, now_s: float, job: JobView | None) -> Iterator[str]:
    forecast = advice.forecast
    for verb, span in (("start", forecast.start), ("finish", forecast.finish)):
        if span:
            yield f"It should {verb} {wording.describe_span(span, now_s)}"
    if forecast.withheld:
        what = "forecast of its end" if forecast.start else "forecast"
        yield f"No {what}: {wording.WITHHELD[forecast.withheld]}"
    for suggestion in advice.suggestions:
        yield f"Sooner: {wording.describe_suggestion(suggestion, job)}"
