"""Sends requests to the service, and turns its failures into errors."""

import json
import os
import socket
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from select import POLLIN, poll
from urllib.parse import urlencode, urlsplit

from shunter.remote.errors import NoService, Refused, ServiceError, Unreachable
from shunter.remote.places import SOCKET_NAME, socket_address, states_to_try

_SCHEMES: dict[str, type[HTTPConnection]] = {"http": HTTPConnection, "https": HTTPSConnection}
_ADVICE = "Start one with `shunter serve`, or name yours in SHUNTER_STATE or SHUNTER_URL."


class _UnixConnection(HTTPConnection):
    """HTTP over the socket of the first of these state folders that has a service."""

    def __init__(self, states: list[Path], timeout_s: float) -> None:
        super().__init__("localhost", timeout=timeout_s)
        self._states = states

    def connect(self) -> None:
        for state in self._states:
            link = socket.socket(socket.AF_UNIX)
            try:
                with socket_address(state) as address:
                    link.connect(address)
            except PermissionError:
                link.close()
                raise ServiceError(
                    f"no permission to open {state / SOCKET_NAME}; "
                    "a service that does not run as root serves only its owner"
                ) from None
            except OSError:
                link.close()
                continue
            link.settimeout(self.timeout)
            # Ids mean nothing to another service, so a restart must not lead to the fallback.
            self.sock, self._states = link, [state]
            return
        has_run = any(os.path.isdir(state) for state in self._states)  # noqa: PTH112
        places = " or ".join(map(str, self._states))
        raise (Unreachable if has_run else NoService)(f"no service runs at {places}. {_ADVICE}")


class Transport:
    """One kept-alive connection to the service, over its socket or TCP."""

    def __init__(
        self, state: Path | None, url: str | None, token: str | None, timeout_s: float
    ) -> None:
        self._headers = {"Content-Type": "application/json"}
        self._prefix = ""
        self._connection: HTTPConnection
        self._place = url or (None if state else os.environ.get("SHUNTER_URL"))
        if not self._place:
            self._connection = _UnixConnection([state] if state else states_to_try(), timeout_s)
            return
        self._connection, self._prefix = _over_tcp(self._place, timeout_s)
        if token := (token or os.environ.get("SHUNTER_TOKEN", "")).strip():
            if not (token.isascii() and token.isprintable()):
                raise ServiceError("the token holds characters that no token has")
            self._headers["Authorization"] = f"Bearer {token}"

    def call(
        self, method: str, path: str, query: Mapping[str, object], body: object
    ) -> tuple[HTTPResponse, bytes]:
        given = {key: value for key, value in query.items() if value is not None}
        target = f"{self._prefix}{path}?{urlencode(given, doseq=True, errors='replace')}"
        try:
            self._drop_if_closed()
            sent = None if body is None else json.dumps(body).encode()
            self._connection.request(method, target, sent, self._headers)
            response = self._connection.getresponse()
            content = response.read()
        except (OSError, HTTPException) as error:
            self.close()
            place = f" at {self._place}" if self._place else ""
            cause = getattr(error, "strerror", None) or error
            raise Unreachable(f"no answer from the service{place}: {cause}") from None
        if response.status >= 300:
            raise _failure(response, content)
        return response, content

    def close(self) -> None:
        self._connection.close()

    def _drop_if_closed(self) -> None:
        """An idle connection is readable only once the service has closed it."""
        if self._connection.sock:
            watch = poll()
            watch.register(self._connection.sock, POLLIN)
            if watch.poll(0):
                self.close()


def _over_tcp(url: str, timeout_s: float) -> tuple[HTTPConnection, str]:
    try:
        parts = urlsplit(url)
        kind = _SCHEMES[parts.scheme]
        if parts.hostname:
            port = parts.port or kind.default_port
            return kind(parts.hostname, port, timeout=timeout_s), parts.path.rstrip("/")
    except (KeyError, ValueError, HTTPException):
        pass
    raise ServiceError(f"{url!r} is not a URL such as http://127.0.0.1:7420")


def _failure(response: HTTPResponse, content: bytes) -> ServiceError:
    try:
        answer = json.loads(content)
        if answer["error"] in ("stopping", "too_many"):
            return Unreachable(answer["message"])
        return Refused(response.status, answer["error"], answer["message"])
    except (ValueError, KeyError, TypeError):
        message = f"the server answered {response.status} {response.reason}"
        if response.status >= 500:  # From a proxy in front of a service that is away.
            return Unreachable(message)
        return Refused(response.status, "unknown", message)
