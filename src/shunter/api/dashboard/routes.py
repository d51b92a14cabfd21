"""The empty page, which anyone may load, and its views, which need a token or a pass.

No cookie is set: a browser would also send it to other ports of this host, and for other sites.
"""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from shunter.api.access import DASHBOARD_PATH, Calling, secret_of
from shunter.api.dashboard import views
from shunter.api.dashboard.rendering import ASSETS, guarded, render
from shunter.api.tokens import Tokens
from shunter.formats.jobs.description import JobId, Name
from shunter.model.teams import Teams
from shunter.service.access import Caller
from shunter.service.answers import JobPhase
from shunter.service.errors import Forbidden
from shunter.service.service import Service

Page = Annotated[int, Query(ge=1, le=10**9)]

_FILES = {
    "/": ("index.html", "text/html"),
    "/dashboard.js": ("dashboard.js", "text/javascript"),
    "/dashboard.css": ("dashboard.css", "text/css"),
    "/dashboard.svg": ("dashboard.svg", "image/svg+xml"),
}


def dashboard_routes(service: Service, tree: Teams, tokens: Tokens) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    async def asset(request: Request) -> Response:
        name, media_type = _FILES[request.scope["path"]]
        return guarded(ASSETS[name], media_type)

    for path in _FILES:
        routes.add_api_route(path, asset, methods=["GET", "HEAD"])

    def show(view: str, caller: Caller, facts: views.Facts, **query: object) -> Response:
        return render(
            view,
            **facts,
            query=query,
            caller=caller,
            now_s=time.time(),
            problem=service.health().problem,
            has_fabric=bool(service.cluster.fabric),
        )

    @routes.post(f"{DASHBOARD_PATH}/pass")
    async def sign_in(request: Request) -> Response:
        if not (made := tokens.pass_for(secret_of(request.scope))):
            raise Forbidden("signing in takes a token")
        return guarded(made, "text/plain")

    @routes.get(f"{DASHBOARD_PATH}/queue")
    def queue(
        caller: Calling, state: JobPhase | None = None, find: Name = "", page: Page = 1
    ) -> Response:
        facts = views.queue(service, caller, state, find, page)
        return show("queue", caller, facts, state=state, find=find)

    @routes.get(f"{DASHBOARD_PATH}/history")
    def history(caller: Calling, find: Name = "", page: Page = 1) -> Response:
        return show("history", caller, views.history(service, caller, find, page), find=find)

    @routes.get(f"{DASHBOARD_PATH}/job")
    def job(caller: Calling, id: JobId, page: Page = 1) -> Response:
        return show("job", caller, views.job(service, caller, id, page), id=id)

    @routes.get(f"{DASHBOARD_PATH}/nodes")
    def nodes(caller: Calling, find: Name = "", page: Page = 1) -> Response:
        return show("nodes", caller, views.nodes(service, find, page), find=find)

    @routes.get(f"{DASHBOARD_PATH}/teams")
    def teams(caller: Calling, page: Page = 1) -> Response:
        return show("teams", caller, views.teams(service, tree, page))

    @routes.get(f"{DASHBOARD_PATH}/links")
    def links(caller: Calling, page: Page = 1) -> Response:
        return show("links", caller, views.links(service, page))

    return routes
