"""The empty page, which anyone may load, and its views, which need a token or a pass.

Each view asks the service as the caller, just as the API does.
No cookie is set: a browser would also send it to other ports of this host, and for other sites.
"""

import re
import time
from collections import Counter, defaultdict
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from shunter.api import answers
from shunter.api.access import DASHBOARD_PATH, Calling, secret_of
from shunter.api.dashboard.figures import leaves_of, shares_of
from shunter.api.dashboard.rendering import (
    ASSETS,
    ROWS,
    TAIL_BYTES,
    Paging,
    guarded,
    log_text,
    render,
)
from shunter.api.metrics import device_state
from shunter.api.tokens import Tokens
from shunter.formats.jobs.description import JOB_ID, JobId, Name
from shunter.model.teams import Teams
from shunter.service.access import Caller
from shunter.service.answers import JobPhase
from shunter.service.errors import Forbidden
from shunter.service.jobs.tasks import Task
from shunter.service.queries.views import USAGE_DAYS
from shunter.service.service import Service

Page = Annotated[int, Query(ge=1, le=10**9)]

_FILES = {
    "/": ("index.html", "text/html"),
    "/dashboard.js": ("dashboard.js", "text/javascript"),
    "/dashboard.css": ("dashboard.css", "text/css"),
    "/dashboard.svg": ("dashboard.svg", "image/svg+xml"),
}
_HISTORY_JOBS = 1000
_LEAVES_A_PAGE = 32
_ADVICE_WAIT_S = 0.1
"""The page asks again soon, so it need not wait for a forecast."""


def dashboard_routes(service: Service, tree: Teams, tokens: Tokens) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    async def asset(request: Request) -> Response:
        name, media_type = _FILES[request.scope["path"]]
        return guarded(ASSETS[name], media_type)

    for path in _FILES:
        routes.add_api_route(path, asset, methods=["GET", "HEAD"])

    def show(view: str, caller: Caller, query: dict[str, object], **facts: object) -> Response:
        frame = {"problem": service.health().problem, "has_fabric": bool(service.cluster.fabric)}
        return render(view, query=query, caller=caller, now_s=time.time(), **frame, **facts)

    def is_wanted(find: str, task: Task) -> bool:
        """A job's id is matched whole, or 4 would find 40 too."""
        if not find:
            return True
        whole = task.submission
        if re.fullmatch(JOB_ID, find.strip()):
            return find.strip() in (task.id, whole.id, whole.name, whole.user)
        return _matches(find, whole.name, whole.user, *(it.name for it in tree.path(whole.team)))

    @routes.post(f"{DASHBOARD_PATH}/pass")
    async def sign_in(request: Request) -> Response:
        if not (made := tokens.pass_for(secret_of(request.scope))):
            raise Forbidden("signing in takes a token")
        return guarded(made, "text/plain")

    @routes.get(f"{DASHBOARD_PATH}/queue")
    def queue(
        caller: Calling, state: JobPhase | None = None, find: Name = "", page: Page = 1
    ) -> Response:
        found = service.overview.queue(
            caller,
            state,
            partial(is_wanted, find),
            lambda matches: Paging(page, matches).window,
        )
        if jobs := answers.jobs_of(found.jobs, caller):
            forecasts = service.forecasts([job.id for job in jobs], 0.0)
            for job in jobs:
                job.forecast = forecasts[job.id]
        facts = {"jobs": jobs, "states": found.states, "paging": Paging(page, found.matches)}
        return show("queue", caller, {"state": state, "find": find}, **facts)

    @routes.get(f"{DASHBOARD_PATH}/history")
    def history(caller: Calling, find: Name = "", page: Page = 1) -> Response:
        jobs = service.overview.history(caller, partial(is_wanted, find), _HISTORY_JOBS)
        paging = Paging(page, len(jobs))
        facts = {"jobs": jobs[paging.window], "paging": paging, "most": _HISTORY_JOBS}
        return show("history", caller, {"find": find}, **facts)

    @routes.get(f"{DASHBOARD_PATH}/job")
    def job(caller: Calling, id: JobId, page: Page = 1) -> Response:
        why = answers.why_of(*service.why(caller, id, _ADVICE_WAIT_S), caller)
        status = answers.status_of(id, service.status(caller, id), caller)
        facts = {"job": status, "why": why, "paging": Paging(page, len(status.tasks))}
        if status.tasks:
            facts["states"] = Counter(task.state for task in status.tasks)
        else:
            facts["steps"] = service.overview.steps(caller, id)[-ROWS:]
            try:
                chunk = service.read_log(caller, id, -TAIL_BYTES)
                facts |= {"log": log_text(chunk), "log_is_cut": chunk.offset > TAIL_BYTES}
            except Forbidden as error:
                facts["log_refusal"] = str(error)
        return show("job", caller, {"id": id}, **facts)

    @routes.get(f"{DASHBOARD_PATH}/nodes")
    def nodes(caller: Calling, find: Name = "", page: Page = 1) -> Response:
        found, kinds = [], defaultdict[str, Counter[str]](Counter)
        for node in service.nodes():
            for device in node.devices:
                kinds[device.kind][device_state(node, device)] += 1
            states = {device_state(node, device) for device in node.devices}
            holders = {name for device in node.devices for name in (device.kind, *device.users)}
            if _matches(find, node.name, node.state, *states, *holders):
                found.append(node)
        paging = Paging(page, len(found))
        facts = {"nodes": found[paging.window], "paging": paging, "kinds": kinds}
        return show("nodes", caller, {"find": find}, **facts)

    @routes.get(f"{DASHBOARD_PATH}/teams")
    def teams(caller: Calling, page: Page = 1) -> Response:
        usage, devices = service.usage(), sum(service.cluster.devices.values())
        paging = Paging(page, len(usage))
        facts = {
            "shares": shares_of(tree, usage, service.overview.jobs_by_team(), devices),
            "devices": devices,
            "device_s": sum(use.device_s for use in usage),
            "usage": sorted(usage, key=lambda use: -use.device_s)[paging.window],
        }
        return show("teams", caller, {}, paging=paging, days=USAGE_DAYS, **facts)

    @routes.get(f"{DASHBOARD_PATH}/links")
    def links(caller: Calling, page: Page = 1) -> Response:
        fabric, crossings = service.overview.network()
        leaves = leaves_of(fabric, crossings) if fabric else []
        paging = Paging(page, len(leaves), _LEAVES_A_PAGE)
        facts = {
            "leaves": leaves[paging.window],
            "crossings": len(crossings),
            "unrouted": sum(not crossing.route for crossing in crossings),
            "states": Counter(link.state for leaf in leaves for link in leaf.links.values()),
        }
        return show("links", caller, {}, paging=paging, fabric=fabric, **facts)

    return routes


def _matches(find: str, *words: str) -> bool:
    return not find or find.strip().casefold() in "\n".join(words).casefold()
