"""Stands between Shunter and the real API server, to record its requests and interrupt them."""

import re
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from threading import Event, Lock

from tests.engines.kubernetes.control_plane import ControlPlane
from tests.engines.kubernetes.https import Handler, Server


class Relay:
    def __init__(self, plane: ControlPlane) -> None:
        self._api = plane.api
        self.answered: list[tuple[str, str, int]] = []
        """Method, path and status. Only a dry run's path keeps its query."""
        self.expiries = 0
        """How many watches the API server has ended as too old."""
        self.loses_request: Callable[[str], bool] = lambda path: False
        self.loses_answer: Callable[[str], bool] = lambda path: False
        self.throttles: Callable[[str], int] = lambda path: 0
        """For how many seconds a write is asked to wait, as a busy API server would ask."""
        self._watches: set[socket.socket] = set()
        self._watching = Event()
        self._watching.set()
        self._listed: set[str] = set()
        self._lock = Lock()
        relay = self

        class Forward(Handler):
            def forward(self) -> None:
                relay._forward(self)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

        self._server = Server(plane.folder, Forward)
        self.port = self._server.server_port

    def close(self) -> None:
        self._server.close()
        self.cut_watches()
        self._watching.set()

    def statuses(self, ending: str) -> list[int]:
        return [code for _, path, code in list(self.answered) if path.endswith(ending)]

    def cut_watches(self) -> None:
        """New ones hang until `expire_watches`."""
        with self._lock:
            self._watching.clear()
            for watch in self._watches:
                with suppress(OSError):
                    socket.socket.shutdown(watch, socket.SHUT_RDWR)

    def expire_watches(self) -> None:
        """Until a resource is listed again, its watches ask for a version long forgotten."""
        self._listed.clear()
        self._watching.set()

    def _forward(self, client: Handler) -> None:
        body = client.rfile.read(int(client.headers.get("Content-Length", 0)))
        address, path = client.path, re.sub(r"\?(?!dryRun).*", "", client.path)
        is_watch = bool(re.search(r"[?&]watch=", address))
        if is_watch:
            self._watching.wait()
            if path not in self._listed:
                address = re.sub(r"resourceVersion=\d+", "resourceVersion=1", address)
        else:
            self._listed.add(path)
        headers = {k: v for k, v in client.headers.items() if k.lower() != "accept-encoding"}
        with self._lock:
            client.close_connection = self.loses_request(path)
        if client.close_connection:
            return
        if client.command != "GET" and (seconds := self.throttles(path)):
            self.answered.append((client.command, path, 429))
            said = b"Too many requests, please try again later."
            client.reply(429, said, "text/plain", **{"Retry-After": str(seconds)})
            return
        with closing(self._api.connect(None)) as server:
            server.request(client.command, address, body, headers)
            link, reply = server.sock, server.getresponse()
            self.answered.append((client.command, path, reply.status))
            if is_watch and reply.status == 200:
                self._stream(link, reply, client)
            elif self.loses_answer(path):
                client.close_connection = True
            else:
                client.reply(reply.status, reply.read(), reply.headers["Content-Type"])

    def _stream(self, link: socket.socket, reply, client: Handler) -> None:
        client.close_connection = True
        with self._lock:
            if not self._watching.is_set():
                return
            self._watches.add(link)
        client.send_response(200)
        client.send_header("Content-Type", "application/json")
        client.send_header("Transfer-Encoding", "chunked")
        client.end_headers()
        for line in reply:
            self.expiries += b'"reason":"Expired"' in line
            client.wfile.write(b"%x\r\n%b\r\n" % (len(line), line))
        client.wfile.write(b"0\r\n\r\n")
