"""The routes about nodes and usage, and those for monitoring."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, ConfigDict

from shunter.api import answers
from shunter.api.access import Calling
from shunter.api.metrics import exposition
from shunter.formats.jobs.description import Name
from shunter.model.teams import Teams
from shunter.service.answers import Health, NodeView
from shunter.service.service import Service


class Drain(BaseModel):
    model_config = ConfigDict(extra="forbid")

    note: Name = ""


def cluster_routes(service: Service, teams: Teams) -> APIRouter:
    routes = APIRouter(tags=["cluster"])

    @routes.get("/v1/nodes")
    def nodes(caller: Calling) -> answers.Nodes:
        return answers.Nodes(service.nodes())

    @routes.post("/v1/nodes/{node}/drain")
    def drain(caller: Calling, node: str, why: Drain | None = None) -> NodeView:
        return service.drain(caller, node, why.note if why else "")

    @routes.post("/v1/nodes/{node}/undrain")
    def undrain(caller: Calling, node: str) -> NodeView:
        return service.undrain(caller, node)

    @routes.get("/v1/usage")
    def usage(caller: Calling) -> answers.Usage:
        return answers.Usage(service.usage())

    @routes.get("/metrics", response_class=Response)
    def metrics() -> Response:
        return Response(exposition(service.metrics(), teams), media_type=CONTENT_TYPE_LATEST)

    @routes.get("/healthz")
    async def alive() -> Response:
        """503 once the scheduler has stopped."""
        return answers.answer({"alive": service.is_alive}, 200 if service.is_alive else 503)

    @routes.get("/readyz", response_model=Health)
    def ready() -> Response:
        """503 while new work is refused."""
        health = service.health()
        return answers.answer(health, 200 if health.ready else 503)

    return routes
