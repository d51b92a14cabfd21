"""The tests' own client of the API server. It shares nothing with Shunter's."""

import json
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from tests.backends.processes import PATIENCE_S

UNREACHABLE = (OSError, HTTPException)
_LONGEST_IDLE_S = 30
"""The server hangs up on an idle connection after 90 s. A closed one opens again when used."""


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


def pod_path(pod: dict) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def has_ended(pod: dict) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


class Api:
    """Any thread may call it."""

    def __init__(self, port: int, certificate: Path, token: str) -> None:
        self._port = port
        self._tls = ssl.create_default_context(cafile=certificate)
        self.headers = {"Authorization": f"Bearer {token}"}
        self._idle: list[tuple[HTTPSConnection, float]] = []

    def connect(self, timeout_s: float | None = PATIENCE_S) -> HTTPSConnection:
        return HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=timeout_s)

    def disconnect(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def call(self, method: str, path: str, body=None, content_type="application/json"):
        try:
            connection, used_s = self._idle.pop()
        except IndexError:
            connection, used_s = self.connect(), time.monotonic()
        if time.monotonic() > used_s + _LONGEST_IDLE_S:
            connection.close()
        text = None if body is None else json.dumps(body).encode()
        try:
            connection.request(method, path, text, {**self.headers, "Content-Type": content_type})
            reply = connection.getresponse()
            data = reply.read()
        except BaseException:
            connection.close()
            raise
        self._idle.append((connection, time.monotonic()))
        if reply.status >= 400:
            raise RefusedError(reply.status, data.decode())
        return json.loads(data) if data.startswith(b"{") else data.decode()

    def get(self, path: str):
        return self.call("GET", path)

    def find(self, path: str) -> dict | None:
        try:
            return self.get(path)
        except RefusedError as refusal:
            if refusal.status != 404:
                raise
            return None

    def items(self, path: str) -> list[dict]:
        return self.get(path)["items"]

    def create(self, path: str, body: dict) -> dict:
        return self.call("POST", path, body)

    def patch(self, path: str, changes: dict, kind: str = "merge") -> dict:
        return self.call("PATCH", path, changes, f"application/{kind}-patch+json")

    def delete(self, path: str, **options) -> None:
        self.call("DELETE", path, options)


class Watch:
    """Calls `heard(type, object)` from a thread of its own, for what exists and each change.

    A broken watch resumes where it was. If it cannot, `gaps` counts that, and a new list is told
    as changes.
    """

    def __init__(self, api: Api, path: str, heard: Callable[[str, dict], None]) -> None:
        self._api, self._path, self._heard = api, path, heard
        self._known: dict[str, dict] = {}
        self._closed = threading.Event()
        self._socket: socket.socket | None = None
        self.gaps = 0
        self.error: Exception | None = None
        self._list()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        while self._thread.is_alive():
            if self._socket:
                with suppress(OSError):
                    socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
            self._thread.join(0.05)
        if self.error:
            raise self.error

    def _tell(self, change: str, thing: dict) -> None:
        if change == "DELETED":
            self._known.pop(thing["metadata"]["uid"], None)
        else:
            self._known[thing["metadata"]["uid"]] = thing
        self._heard(change, thing)

    def _list(self) -> None:
        listed = self._api.get(self._path)
        present = {thing["metadata"]["uid"] for thing in listed["items"]}
        for uid in self._known.keys() - present:
            self._tell("DELETED", self._known[uid])
        # What gave up room comes first, so that no listener sees it held twice.
        for thing in sorted(listed["items"], key=has_ended, reverse=True):
            self._tell("ADDED", thing)
        self._version = listed["metadata"]["resourceVersion"]

    def _follow(self) -> None:
        try:
            while not self._closed.is_set():
                with suppress(*UNREACHABLE, RefusedError, json.JSONDecodeError):
                    self._stream()
                self._closed.wait(0.1)
        except Exception as error:
            self.error = error

    def _stream(self) -> None:
        connection = self._api.connect(None)
        try:
            path = f"{self._path}?watch=1&resourceVersion={self._version}"
            connection.request("GET", path, headers=self._api.headers)
            self._socket = connection.sock
            reply = connection.getresponse()
            for line in reply if reply.status == 200 else ():
                event = json.loads(line)
                if event["type"] == "ERROR":
                    if event["object"]["code"] == 410:
                        self._list()
                        self.gaps += 1
                    return
                self._tell(event["type"], event["object"])
                self._version = event["object"]["metadata"]["resourceVersion"]
        finally:
            connection.close()
