"""The routes about nodes, usage and tokens, and those for monitoring."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field

from shunter.api import answers
from shunter.api.access import Calling
from shunter.api.job_routes import Since
from shunter.api.metrics import exposition
from shunter.api.tokens import NewToken, Token, Tokens
from shunter.formats.config.service_options import ServiceConfig
from shunter.formats.config.users import name_of, uid_of
from shunter.formats.jobs.description import Name
from shunter.model.errors import quoted
from shunter.model.teams import Teams
from shunter.service.answers import Health, NodeView
from shunter.service.errors import Forbidden, NotFound, Unrunnable
from shunter.service.service import Service

_CENTURY_S = 100 * 366 * 86400


class Drain(BaseModel, extra="forbid"):
    """Why a node is being drained."""

    note: Name = ""


def cluster_routes(service: Service, config: ServiceConfig, teams: Teams) -> APIRouter:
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
    def usage(
        caller: Calling, user: Name | None = None, since_s: Since = None, until_s: Since = None
    ) -> answers.Usage:
        """Over whole hours; by default, those of 30 days."""
        rows = service.usage(since_s, until_s)
        return answers.Usage([row for row in rows if user in (None, row.user)])

    @routes.get("/v1/usage.csv", response_class=Response)
    def usage_csv(found: Annotated[answers.Usage, Depends(usage)]) -> Response:
        return Response(answers.usage_csv(found), media_type="text/csv")

    @routes.get("/v1/site")
    def site(caller: Calling) -> answers.Site:
        return answers.Site(config.backend, list(config.notify))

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


class TokenRequest(BaseModel, extra="forbid"):
    """The token that a caller wants."""

    user: Name | None = Field(None, description="A name or numeric id; by default the caller.")
    label: Name = ""
    lifetime_s: float | None = Field(None, gt=0, le=_CENTURY_S)


class TokenList(BaseModel):
    """The tokens that a caller may see."""

    tokens: list[Token]


async def _only_over_the_socket(request: Request) -> None:
    if "peer_uid" not in request.scope["state"]:
        raise Forbidden("a token cannot make tokens; ask on the service's machine, over its socket")


def token_routes(tokens: Tokens) -> APIRouter:
    routes = APIRouter(prefix="/v1/tokens", tags=["tokens"])

    @routes.post("", status_code=201, dependencies=[Depends(_only_over_the_socket)])
    def create_token(caller: Calling, wanted: TokenRequest) -> NewToken:
        try:
            uid = caller.uid if wanted.user is None else uid_of(wanted.user)
        except ValueError as error:
            raise Unrunnable(str(error)) from None
        # A token runs commands as its user, which is more than an admin of the queue may do.
        if caller.uid not in (0, uid):
            raise Forbidden("only root may make a token for another user")
        return tokens.create(uid, name_of(uid), wanted.label, wanted.lifetime_s)

    @routes.get("")
    def list_tokens(caller: Calling) -> TokenList:
        return TokenList(tokens=[token for token in tokens.valid() if caller.owns(token.uid)])

    @routes.delete("/{token_id}")
    def revoke_token(caller: Calling, token_id: str) -> Token:
        for token in tokens.valid():
            if token.id == token_id and caller.owns(token.uid):
                tokens.revoke(token)
                return token
        raise NotFound(f"you have no token with the id {quoted(token_id)}")

    return routes
