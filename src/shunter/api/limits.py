"""How much a request may send, and for how long."""

import asyncio
import re
from collections import defaultdict
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_HEAD_BYTES = 16 * 2**10
MAX_BODY_BYTES = 2 * 2**20
MAX_ARRIVAL_S = 10.0
MAX_WAIT_S = 60.0

_LISTS = re.compile(r"/v1/(jobs|history)(\.\w+)?|/metrics|/dashboard/.*")
_LISTS_AT_ONCE = 4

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
    """Middleware that lets a user ask for a few lists at once, as each holds up the scheduler."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._turns = defaultdict[int | None, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_LISTS_AT_ONCE)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "GET" or not _LISTS.fullmatch(scope["path"]):
            return await self._app(scope, receive, send)
        caller = scope["state"].get("caller")
        async with self._turns[caller and caller.uid]:
            return await self._app(scope, receive, send)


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
