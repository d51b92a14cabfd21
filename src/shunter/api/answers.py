"""The bodies of the API's answers: the service's views, with their wording."""

import csv
import io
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


@dataclass
class Status(JobView):
    """An array has the state of a task that has not ended, else of the first that went wrong."""

    tasks: list[JobView] = field(default_factory=list)


@dataclass
class Tip:
    job: str
    words: str
    suggestion: Suggestion


@dataclass
class Queue:
    now_s: float
    jobs: list[JobView]
    more: bool
    suggestions: list[Tip]


@dataclass
class Outlook:
    now_s: float
    forecast: Forecast | None
    suggestions: tuple[Suggestion, ...]
    advice: list[str]


@dataclass
class Why(Outlook):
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
    changed: list[str]


@dataclass
class History:
    jobs: list[JobView]


@dataclass
class Nodes:
    nodes: list[NodeView]


@dataclass
class Usage:
    usage: list[UsageView]


def answer(body: object, status: int = 200) -> Response:
    """Skips FastAPI's check of the body, which takes longer than making a long queue."""
    kind: Any = type(body)
    return Response(_writer(kind).dump_json(body), status, media_type="application/json")


@cache
def _writer(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def jobs_of(views: list[JobView], caller: Caller, now_s: float) -> list[JobView]:
    """Words their reasons, in place."""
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


def status_of(job_id: str, jobs: list[JobView]) -> Status:
    def rank(job: JobView) -> int:
        if job.state.has_ended:
            return len(_TELLING_FIRST) + (job.state is JobPhase.FINISHED)
        return _TELLING_FIRST.index(job.state)

    telling = min(jobs, key=rank)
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


def outlook_of(advice: Advice | None, now_s: float) -> Outlook:
    if not advice:
        return Outlook(now_s, None, (), [])
    return Outlook(now_s, advice.forecast, advice.suggestions, [*_advice_lines(advice, now_s)])


def why_of(job: JobView, advice: Advice | None, now_s: float) -> Why:
    return Why(
        **vars(outlook_of(advice, now_s)),
        id=job.id,
        state=job.state,
        reason=job.reason,
        reason_type=job.reason_type,
        reason_words=job.reason_words,
        remedy=wording.remedy(job.reason, in_slurm=bool(job.site_id)) if job.reason else "",
        error=job.error,
        site_id=job.site_id,
        site_words=job.site_words,
    )


def tips_of(job_id: str, advice: Advice | None) -> list[Tip]:
    suggestions = advice.suggestions if advice else ()
    return [Tip(job_id, wording.describe_suggestion(each), each) for each in suggestions]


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


def _advice_lines(advice: Advice, now_s: float) -> Iterator[str]:
    forecast = advice.forecast
    for verb, span in (("start", forecast.start), ("finish", forecast.finish)):
        if span:
            yield f"It should {verb} {wording.describe_span(span, now_s)}"
    if forecast.withheld:
        what = "forecast of its end" if forecast.start else "forecast"
        yield f"No {what}: {wording.WITHHELD[forecast.withheld]}"
    for suggestion in advice.suggestions:
        yield f"Sooner: {wording.describe_suggestion(suggestion)}"
