"""The routes about jobs. A long wait holds no thread."""

import asyncio
import json
import time
from typing import TYPE_CHECKING, Annotated

from anyio import CapacityLimiter, move_on_after
from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import AfterValidator, BaseModel, create_model

from shunter.api import answers
from shunter.api.access import Calling
from shunter.api.answers import answer
from shunter.api.limits import MAX_WAIT_S, out_of_turn
from shunter.formats.jobs.changes import UPDATABLE
from shunter.formats.jobs.description import Command, JobDescription, JobId, Name
from shunter.service.answers import JobPhase, Original, Receipt
from shunter.service.forecast.figures import Withheld
from shunter.service.service import Service

Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_S, description="How long to wait for news.")]
Limit = Annotated[int | None, Query(ge=1, le=10**9)]
Offset = Annotated[int, Query(ge=0, le=2**60)]
Since = Annotated[float | None, Query(ge=0, le=1e11, description="Seconds since the epoch.")]

_LONGEST_PAUSE_S = 0.5
_FORECAST_THREADS = 8
_SHORT_QUEUE = 200
"""A longer queue shows the forecasts that are ready, and waits for none."""
_FORECAST_WAIT_S = 2.0
_TIP_WAIT_S = 0.5
_MOST_GUEST_BYTES = 32_000

if TYPE_CHECKING:
    JobChanges = BaseModel
else:
    _fields = JobDescription.model_fields.items()
    JobChanges = create_model(
        "JobChanges",
        __config__=JobDescription.model_config,
        **{name: (each.annotation, each) for name, each in _fields if name in UPDATABLE},
    )


def _short(words: list[str]) -> list[str]:
    """It must fit into a supervisor's socket at once."""
    if len(json.dumps(words)) > _MOST_GUEST_BYTES:
        raise ValueError(f"is over {_MOST_GUEST_BYTES:,} bytes; put it in a script")
    return words


class Guest(BaseModel, extra="forbid"):
    """A command to run inside a job, and where its terminal waits."""

    command: Annotated[Command, AfterValidator(_short)]
    terminal: Name


def job_routes(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["jobs"])
    # Calls that wait for a forecast have threads of their own, and so hold up no others.
    slow = CapacityLimiter(_FORECAST_THREADS)

    @routes.post("/jobs", status_code=201, response_model=Receipt)
    async def submit(caller: Calling, description: JobDescription) -> Response:
        receipt = await asyncio.wrap_future(service.submit_soon(caller, description))
        return answer(receipt, 200 if receipt.repeated else 201)

    @routes.post("/dry-run", response_model=answers.Outlook)
    async def dry_run(caller: Calling, description: JobDescription) -> Response:
        advice = await run_sync(service.dry_run, caller, description, limiter=slow)
        return answer(answers.outlook_of(advice))

    async def look(
        caller: Calling, user: Name | None = None, limit: Limit = None, forecast: bool = True
    ) -> answers.Queue:
        views = await run_sync(service.queue, caller, user, limit and limit + 1)
        jobs = await run_sync(answers.jobs_of, views[:limit], caller)
        tips = []
        if forecast and jobs:
            is_short, ids = len(views) <= _SHORT_QUEUE, [job.id for job in jobs]
            forecasts = await run_sync(service.forecasts, ids, 0.0)
            if is_short and any(each.withheld is Withheld.PENDING for each in forecasts.values()):
                forecasts = await run_sync(service.forecasts, ids, _FORECAST_WAIT_S, limiter=slow)
            for job in jobs:
                job.forecast = forecasts[job.id]
            own = (job for job in jobs if job.user == caller.name and job.state is JobPhase.WAITING)
            if is_short and (first := next(own, None)):
                with move_on_after(_TIP_WAIT_S):
                    why = await run_sync(
                        service.why, caller, first.id, limiter=slow, abandon_on_cancel=True
                    )
                    tips = answers.tips_of(*why)
        return answers.Queue(time.time(), jobs, len(views) > len(jobs), tips)

    @routes.get("/jobs", response_model=answers.Queue)
    async def queue(found: Annotated[answers.Queue, Depends(look)]) -> Response:
        """Running jobs, then the rest in submit order, with suggestions for the caller's next."""
        return answer(found)

    @routes.get("/jobs.txt", response_class=PlainTextResponse)
    def table(found: Annotated[answers.Queue, Depends(look)]) -> str:
        """The same, for people to read. Its layout may change."""
        return answers.table_of(found)

    @routes.get("/jobs/{job}/why", response_model=answers.Why)
    async def why(caller: Calling, job: JobId) -> Response:
        view, advice = await run_sync(service.why, caller, job, limiter=slow)
        return answer(answers.why_of(view, advice, caller))

    @routes.get("/history", response_model=answers.History)
    def history(
        caller: Calling, user: Name | None = None, since_s: Since = None, limit: Limit = None
    ) -> Response:
        views = service.history(caller, user, since_s, limit)
        return answer(answers.History(answers.jobs_of(views, caller)))

    @routes.get("/history.csv", response_class=Response)
    def trace(
        caller: Calling, user: Name | None = None, since_s: Since = None, limit: Limit = None
    ) -> Response:
        text = answers.safe_trace(service.trace(user, since_s, limit))
        return Response(text, media_type="text/csv")

    @routes.get("/jobs/{job}", response_model=answers.Status)
    async def status(caller: Calling, request: Request, job: JobId, wait_s: Wait = 0) -> Response:
        """With `wait_s`, the answer comes when the job ends, or after that long."""
        end_s = time.monotonic() + wait_s
        if wait_s:
            ended = asyncio.wrap_future(await run_sync(service.wait, job))
            try:
                async with out_of_turn(request):
                    while not ended.done() and (left_s := _left_s(request, end_s)):
                        await asyncio.wait([ended], timeout=min(left_s, _LONGEST_PAUSE_S))
            finally:
                ended.cancel()
        return answer(answers.status_of(job, await run_sync(service.status, caller, job), caller))

    @routes.get("/jobs/{job}/log", response_class=Response)
    async def log(
        caller: Calling, request: Request, job: JobId, offset: Offset = 0, wait_s: Wait = 0
    ) -> Response:
        """Bytes from `offset` on. Ask again from `Shunter-Offset` until `Shunter-Ended` is true."""
        end_s, pause_s = time.monotonic() + wait_s, 0.02
        while True:
            chunk = await run_sync(service.read_log, caller, job, offset)
            if chunk.data or chunk.has_ended or not (left_s := _left_s(request, end_s)):
                break
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S, left_s)
            async with out_of_turn(request):
                await asyncio.sleep(pause_s)
        headers = {
            "Shunter-Offset": str(chunk.offset),
            "Shunter-Ended": str(chunk.has_ended).lower(),
            "X-Content-Type-Options": "nosniff",
        }
        return Response(chunk.data, headers=headers, media_type="application/octet-stream")

    @routes.post("/jobs/{job}/cancel")
    def cancel(caller: Calling, job: JobId) -> answers.Changed:
        """`changed` lists the jobs under this id that had not ended."""
        return answers.Changed(service.cancel(caller, job).changed)

    @routes.post("/jobs/{job}/hold")
    def hold(caller: Calling, job: JobId, discard_work: bool = False) -> answers.Held:
        """A running job that cannot resume is `spared`, unless its work may be discarded."""
        changes = service.hold(caller, job, discard_work=discard_work)
        return answers.Held(changes.changed, changes.spared)

    @routes.post("/jobs/{job}/release")
    def release(caller: Calling, job: JobId) -> answers.Changed:
        return answers.Changed(service.release(caller, job).changed)

    @routes.post("/jobs/{job}/update", response_model=answers.Status)
    def update(caller: Calling, job: JobId, changes: JobChanges) -> Response:
        """Only the fields that are given change. A running job takes few of them."""
        service.update(caller, job, changes.model_dump(exclude_unset=True))
        return answer(answers.status_of(job, service.status(caller, job), caller))

    @routes.get("/jobs/{job}/original")
    def original(caller: Calling, job: JobId) -> Original:
        return service.original(caller, job)

    @routes.post("/jobs/{job}/join")
    def join(caller: Calling, job: JobId, guest: Guest) -> answers.Joined:
        """For `shunter shell --join`."""
        return answers.Joined(*service.join(caller, job, guest.command, guest.terminal) or ())

    return routes


def _left_s(request: Request, end_s: float) -> float:
    return 0.0 if request.app.state.closing else max(end_s - time.monotonic(), 0.0)
