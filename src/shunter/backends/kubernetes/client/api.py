"""Requests to the API server, in plain JSON and within a rate limit.

lightkube's client cannot make them. Its deletions take no precondition, its watches have no
timeout, and its models drop the fields of newer releases, which may be constraints.
"""

import random
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from threading import Lock
from urllib.parse import quote

import httpx2
import msgspec

from shunter.backends.kubernetes.client.credentials import Credentials
from shunter.formats.kubernetes import Json

NO_ANSWER = 0
MERGE, STRATEGIC = "merge-patch+json", "strategic-merge-patch+json"
PROTOBUF = "vnd.kubernetes.protobuf"
_TIMEOUT_S = 15.0
_PAGE = 500
_HEADERS = {"User-Agent": "shunter", "Accept-Encoding": "identity"}
_LONGEST_MESSAGE = 500
_LONGEST_BACK_OFF_S = 5.0
_LONGEST_PAUSE_S = 60
_BROKEN = (OSError, HTTPException, httpx2.HTTPError, httpx2.InvalidURL, msgspec.DecodeError)


class ApiError(Exception):
    """A request that the API server refused, or did not answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message[:_LONGEST_MESSAGE])
        self.status = status

    @property
    def is_transient(self) -> bool:
        """The request may or may not have taken effect, and another try may work."""
        return self.status == NO_ANSWER or self.is_throttling or self.status >= 500

    @property
    def is_throttling(self) -> bool:
        """A disruption budget's refusal has the same status."""
        return self.status == HTTPStatus.TOO_MANY_REQUESTS and "disruption budget" not in str(self)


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
    """A client of one API server. Any thread may call, and a failure raises ApiError."""

    _throttled_until_s = 0.0

    def __init__(self, credentials: Credentials, per_s: float) -> None:
        self._credentials, self._limit = credentials, RateLimit(per_s)
        self._pool = httpx2.HTTPTransport(verify=credentials.tls)
        self._client = self._connect(_TIMEOUT_S, self._pool)
        self._idle: list[HTTPConnection] = []
        self._streams: set[socket.socket] = set()

    @property
    def is_throttled(self) -> bool:
        """Whether the server has asked that no write be made for now."""
        return time.monotonic() < self._throttled_until_s

    def await_turn(self) -> None:
        """Before each call, apart from the Lease's, which must not queue behind bindings."""
        if delay_s := self._limit.delay_s(time.monotonic()):
            time.sleep(delay_s)

    def get(self, path: str) -> Json:
        try:
            return msgspec.json.decode(self.call("GET", path), type=dict)
        except msgspec.DecodeError:
            raise ApiError(NO_ANSWER, "its answer is not a JSON object") from None

    def find(self, path: str) -> Json | None:
        """None for an object that does not exist."""
        try:
            return self.get(path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    def find_any(self, paths: Iterable[str]) -> tuple[str, Json | None]:
        """The first that exists, with its path."""
        for path in paths:
            self.await_turn()
            if found := self.find(path):
                return path, found
        return "", None

    def pages(self, path: str) -> Iterator[Json]:
        token = ""
        while True:
            self.await_turn()
            yield (page := self.get(f"{path}?limit={_PAGE}&continue={quote(token)}"))
            if not (token := page["metadata"].get("continue")):
                return

    def call(
        self, method: str, path: str, body: Json | bytes | None = None, form: str = "json"
    ) -> bytes:
        headers = {"Content-Type": f"application/{form}"}
        headers |= {"Accept": headers["Content-Type"]} if method == "GET" else {}
        data = msgspec.json.encode(body) if isinstance(body, dict) else body
        try:
            answer = None if method == "GET" else self._write(method, path, data, headers)
            if not answer:
                reply = self._client.request(method, path, content=data, headers=headers)
                answer = reply.status_code, reply.content, reply.headers.get("Retry-After", "")
        except _BROKEN as error:
            raise ApiError(NO_ANSWER, f"no answer from the API server: {error}") from None
        status, content, retry_after = answer
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return content
        if (refusal := _refusal(status, content)).is_throttling:
            pause_s = min(int(retry_after[:9]) if retry_after.isdecimal() else 1, _LONGEST_PAUSE_S)
            self._throttled_until_s = max(self._throttled_until_s, time.monotonic() + pause_s)
        raise refusal

    def stream(self, path: str, silence_s: float) -> Iterator[Json]:
        """A watch's events, after an empty one that says it is open."""
        connection = None
        try:
            with self._connect(silence_s) as client, client.stream("GET", path) as reply:
                if reply.status_code != HTTPStatus.OK:
                    raise _refusal(reply.status_code, reply.read())
                connection = reply.extensions["network_stream"].get_extra_info("socket")
                self._streams.add(connection)
                yield {}
                rest = b""
                # `iter_lines` also splits at U+0085, which the server's JSON does not escape.
                for chunk in reply.iter_bytes():
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield from map(msgspec.json.decode, filter(None, lines))
        except _BROKEN as error:
            raise ApiError(NO_ANSWER, f"the watch broke: {error}") from None
        finally:
            self._streams.discard(connection)

    def close(self) -> None:
        self._pool.close()
        self._drop_idle()
        for connection in list(self._streams):
            with suppress(OSError):
                # TLS's own shutdown would take the connection from under its reader.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def _write(
        self, method: str, path: str, data: bytes | None, headers: dict[str, str]
    ) -> tuple[int, bytes, str] | None:
        """The status, the body and `Retry-After`, or None if httpx2 must first renew the token."""
        # A binding takes 0.31 ms of CPU here, 0.78 in httpx2 and 0.95 in lightkube. Through
        # httpx2, the service needed a third more CPU time to bind 2,000 pods.
        server = self._client.base_url
        try:
            connection = self._idle.pop()
        except IndexError:
            secure = partial(HTTPSConnection, context=self._credentials.tls)
            connect = HTTPConnection if server.scheme == "http" else secure
            connection = connect(server.netloc.decode(), timeout=_TIMEOUT_S)
        try:
            headers = _HEADERS | headers | self._credentials.authorization
            connection.request(method, server.raw_path.decode().rstrip("/") + path, data, headers)
            reply = connection.getresponse()
            answer = reply.status, reply.read(), reply.getheader("Retry-After", "")
        except _BROKEN:
            connection.close()
            # The others are as old, and would each fail in turn.
            self._drop_idle()
            raise
        self._idle.append(connection)
        return None if reply.status == HTTPStatus.UNAUTHORIZED else answer

    def _drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _connect(self, timeout_s: float, pool: httpx2.HTTPTransport | None = None) -> httpx2.Client:
        return httpx2.Client(
            base_url=self._credentials.server,
            verify=self._credentials.tls,
            auth=self._credentials,
            headers=_HEADERS,
            timeout=timeout_s,
            transport=pool,
            trust_env=False,
        )


def _refusal(status: int, data: bytes) -> ApiError:
    try:
        return ApiError(status, str(msgspec.json.decode(data)["message"]))
    except (msgspec.DecodeError, LookupError, TypeError):
        return ApiError(status, f"{status} {data.decode(errors='replace').strip()}")
