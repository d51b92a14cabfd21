"""Requests to the API server, in plain JSON and within a rate limit. Any thread may call.

They go through `http.client`: a typed client spends more on a binding than the server does.
"""

import random
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from threading import Lock
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from shunter.formats.kubernetes import Json

if TYPE_CHECKING:
    from shunter.backends.kubernetes.client.credentials import Credentials

NO_ANSWER = 0
TIMEOUT_S = 15.0
_LONGEST_MESSAGE = 500
_LONGEST_BACK_OFF_S = 5.0
_BROKEN = (OSError, HTTPException, msgspec.DecodeError)


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message[:_LONGEST_MESSAGE])
        self.status = status

    @property
    def is_transient(self) -> bool:
        """The request may or may not have taken effect, and another try may work."""
        return self.status in (NO_ANSWER, HTTPStatus.TOO_MANY_REQUESTS) or self.status >= 500


def back_off_s(failures: int) -> float:
    return min(0.1 * 2.0 ** min(failures, 10), _LONGEST_BACK_OFF_S) * random.uniform(0.5, 1)


class RateLimit:
    """A token bucket that holds one second's worth."""

    def __init__(self, per_s: float) -> None:
        self._gap_s, self._next_s, self._lock = 1 / per_s, 0.0, Lock()

    def delay_s(self, now_s: float) -> float:
        """Takes a turn, and says how long it is until then."""
        with self._lock:
            self._next_s = max(self._next_s, now_s - 1) + self._gap_s
            return max(self._next_s - now_s, 0.0)


class Api:
    def __init__(self, credentials: "Credentials", per_s: float) -> None:
        self.credentials = credentials
        self._address = urlsplit(credentials.server)
        self._limit = RateLimit(per_s)
        self._idle: list[HTTPConnection] = []
        self._streams: set[socket.socket] = set()

    def await_turn(self) -> None:
        """Before each call, apart from the Lease's, which must not queue behind bindings."""
        if delay_s := self._limit.delay_s(time.monotonic()):
            time.sleep(delay_s)

    def get(self, path: str) -> Json:
        self.await_turn()
        return self.json("GET", path)

    def json(self, method: str, path: str, body: Json | None = None) -> Json:
        try:
            return msgspec.json.decode(self.call(method, path, body), type=dict)
        except msgspec.DecodeError:
            raise ApiError(NO_ANSWER, "its answer is not a JSON object") from None

    def call(self, method: str, path: str, body: Json | None = None) -> bytes:
        """Raises ApiError."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect(TIMEOUT_S)
        try:
            reply = self._ask(connection, method, path, body)
            data = reply.read()
        except _BROKEN as error:
            connection.close()
            # The others are as old, and would each fail in turn.
            self._drop_idle()
            raise ApiError(NO_ANSWER, f"no answer from the API server: {error}") from None
        self._idle.append(connection)
        if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise _refusal(reply.status, data)
        return data

    def stream(self, path: str, silence_s: float) -> Iterator[Json]:
        """A watch's events, after an empty one that says it is open."""
        connection, link = self._connect(silence_s), None
        try:
            reply = self._ask(connection, "GET", path, None)
            if reply.status != HTTPStatus.OK:
                raise _refusal(reply.status, reply.read())
            if link := connection.sock:
                self._streams.add(link)
            yield {}
            rest = b""
            while chunk := reply.read1(1 << 16):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from map(msgspec.json.decode, filter(None, lines))
        except _BROKEN as error:
            raise ApiError(NO_ANSWER, f"the watch broke: {error}") from None
        finally:
            self._streams.discard(link)
            connection.close()

    def close(self) -> None:
        self._drop_idle()
        for link in list(self._streams):
            with suppress(OSError):
                # TLS's own shutdown would take the connection from under its reader.
                socket.socket.shutdown(link, socket.SHUT_RDWR)

    def _drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _connect(self, timeout_s: float) -> HTTPConnection:
        host, port = self._address.hostname or "", self._address.port
        if self._address.scheme == "http":
            return HTTPConnection(host, port, timeout=timeout_s)
        return HTTPSConnection(host, port, timeout=timeout_s, context=self.credentials.tls)

    def _ask(self, link: HTTPConnection, method: str, path: str, body: Json | None) -> HTTPResponse:
        form = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"User-Agent": "shunter", "Content-Type": f"application/{form}"}
        data = None if body is None else msgspec.json.encode(body)
        for may_refresh in (True, False):
            if token := self.credentials.authorization:
                headers["Authorization"] = token
            link.request(method, self._address.path.rstrip("/") + path, data, headers)
            reply = link.getresponse()
            if reply.status == HTTPStatus.UNAUTHORIZED and may_refresh:
                reply.read()
                self.credentials.refresh(token)
            else:
                break
        return reply


def _refusal(status: int, data: bytes) -> ApiError:
    try:
        return ApiError(status, str(msgspec.json.decode(data)["message"]))
    except (msgspec.DecodeError, LookupError, TypeError):
        return ApiError(status, f"{status} {data.decode(errors='replace').strip()}")
