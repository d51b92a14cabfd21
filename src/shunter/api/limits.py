"""How much a request may send, and for how long."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_HEAD_BYTES = 16 * 2**10
MAX_BODY_BYTES = 2 * 2**20
MAX_ARRIVAL_S = 10.0
MAX_WAIT_S = 60.0

_REQUESTS_AT_ONCE = 4
_FORECASTS = ("/why", "/dry-run")
"""These wait for another process, and so take turns apart."""

_TOO_LARGE = (413, "too_large", f"the body is above the limit of {MAX_BODY_BYTES // 2**20} MiB")
_TOO_SLOW = (408, "too_slow", f"the body took more than {MAX_ARRIVAL_S:g} s to arrive")


@dataclass
class Refusal:
    """The body of every error: a code for programs, and a message for people."""

    error: str
    message: str


def refusal(status: int, code: str, message: str) -> JSONResponse:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse(vars(Refusal(code, message)), status, headers)


class TakeTurns:
    """Middleware that serves a few of a user's requests at once, as each may hold up the rest."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._turns = defaultdict[tuple[int, bool], asyncio.Semaphore](
            lambda: asyncio.Semaphore(_REQUESTS_AT_ONCE)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller, path = scope["state"].get("caller"), scope["path"]
        # Submissions that arrive together share one commit.
        if not caller or (scope["method"], path) == ("POST", "/v1/jobs"):
            return await self._app(scope, receive, send)
        turn = scope["state"]["turn"] = self._turns[caller.uid, path.endswith(_FORECASTS)]
        async with turn:
            return await self._app(scope, receive, send)


@asynccontextmanager
async def out_of_turn(request: Request) -> AsyncIterator[None]:
    """For a request that only waits."""
    request.state.turn.release()
    try:
        yield
    finally:
        await request.state.turn.acquire()


class BoundedBody:
    """Middleware that counts a body as it arrives, because a chunked one declares no length."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if int(Headers(scope=scope).get("content-length", 0)) > MAX_BODY_BYTES:
            return await refusal(*_TOO_LARGE)(scope, receive, send)
        body = bytearray()
        message: Message = {"more_body": True}
        try:
            async with asyncio.timeout(MAX_ARRIVAL_S):
                while message.get("more_body") and len(body) <= MAX_BODY_BYTES:
                    message = await receive()
                    body += message.get("body", b"")
        except TimeoutError:
            return await refusal(*_TOO_SLOW)(scope, receive, send)
        if len(body) > MAX_BODY_BYTES:
            return await refusal(*_TOO_LARGE)(scope, receive, send)
        if message["type"] == "http.disconnect":
            return None
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send)
