"""Making, listing and revoking tokens."""

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field

from shunter.api.access import Calling, name_of
from shunter.api.tokens import NewToken, Token, Tokens
from shunter.formats.config.users import uid_of
from shunter.formats.jobs.description import Name
from shunter.model.errors import quoted
from shunter.service.errors import Forbidden, NotFound, Unrunnable

_CENTURY_S = 100 * 366 * 86400


class TokenRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    user: Name | None = Field(None, description="A name or numeric id; by default the caller.")
    label: Name = ""
    lifetime_s: float | None = Field(None, gt=0, le=_CENTURY_S)


class TokenList(BaseModel):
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
