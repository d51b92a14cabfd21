"""Who is calling: the kernel says over the Unix socket, and a token over TCP."""

import os
from collections.abc import Iterable
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from shunter.api.limits import refusal
from shunter.api.tokens import Tokens
from shunter.formats.config.users import name_of
from shunter.service.access import Caller

STATIC_PATH = "/static"
DASHBOARD_PATH = "/dashboard"
_EMPTY_DASHBOARD = ("/", "/dashboard.js", "/dashboard.css", "/dashboard.svg")
_OPEN_PATHS = ("/healthz", "/readyz", "/docs", "/openapi.json", *_EMPTY_DASHBOARD)
"""They say nothing of jobs or users, and probes and browsers bring no token."""


def secret_of(scope: Scope) -> str:
    scheme, _, secret = Headers(scope=scope).get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


class Authenticate:
    """Middleware that finds the caller before a body is read, on every route that is not open."""

    def __init__(
        self, app: ASGIApp, tokens: Tokens, admins: Iterable[int], open_metrics: bool
    ) -> None:
        self._open_paths = (*_OPEN_PATHS, "/metrics") if open_metrics else _OPEN_PATHS
        self._app = app
        self._tokens = tokens
        self._admins = {os.geteuid(), *admins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        path, uid = scope["path"], self._uid(scope)
        if uid is not None and os.geteuid() in (0, uid):
            scope["state"]["caller"] = Caller(uid, name_of(uid), uid in self._admins)
            if connection := scope["state"].get("connection"):
                answer = connection.count_against(uid) or answer
        elif scope["method"] in ("GET", "HEAD") and (
            path in self._open_paths or path.startswith(f"{STATIC_PATH}/")
        ):
            pass
        elif uid is None:
            advice = "put one from `shunter token create` in SHUNTER_TOKEN"
            answer = refusal(401, "unauthenticated", f"a valid token is needed over TCP; {advice}")
        else:
            cause = f"this service does not run as root, and serves only {name_of(os.geteuid())}"
            answer = refusal(403, "forbidden", cause)
        await answer(scope, receive, send)

    def _uid(self, scope: Scope) -> int | None:
        if (peer_uid := scope["state"].get("peer_uid")) is not None:
            return int(peer_uid)
        token = self._tokens.find(secret := secret_of(scope))
        if (
            not token
            and scope["method"] == "GET"
            and scope["path"].startswith(f"{DASHBOARD_PATH}/")
        ):
            token = self._tokens.find_by_pass(secret)
        # Its account may have been removed, and the id given to somebody else.
        return token.uid if token and name_of(token.uid) == token.user else None


class _Bearer(HTTPBearer):
    """A dependency that gives the caller, and shows on the OpenAPI page how a token is sent."""

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        caller: Caller = request.state.caller
        return caller


Calling = Annotated[Caller, Depends(_Bearer(scheme_name="token"))]
