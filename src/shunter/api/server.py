"""The API on its sockets."""

import asyncio
import os
import signal
import socket
import ssl
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from shunter.api.connections import Connection, Connections
from shunter.formats.config.service_options import Address, ServiceConfig, Tls
from shunter.model.errors import InputError
from shunter.remote.places import SOCKET_NAME, socket_address

_BACKLOG = 2048


def serve_http(
    app: FastAPI,
    state: Path,
    config: ServiceConfig,
    *,
    on_ready: Callable[[], object] = lambda: None,
    keep_going: Callable[[], bool] = lambda: True,
) -> None:
    """Serves until SIGTERM or SIGINT, or until `keep_going` is false.

    Call it in the main thread while holding the state's lock, as it replaces the socket there.
    """
    with ExitStack() as stack:
        servers = {}
        if config.listen:
            servers[stack.enter_context(_tcp_socket(config.listen))] = _server(app, config.tls)
        servers[stack.enter_context(_unix_socket(state))] = _server(app, None)
        stack.callback((state / SOCKET_NAME).unlink, missing_ok=True)
        asyncio.run(_serve(servers, on_ready, keep_going))


def check_tls(tls: Tls) -> None:
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tls.certificate, tls.key, password="")
    except ssl.SSLError:
        raise InputError(
            f"this and {tls.key} are not a certificate and its unencrypted key, in PEM form",
            tls.certificate,
        ) from None


class _Server(uvicorn.Server):
    """A server that leaves signals to the caller, who stops all servers together."""

    async def serve_on(self, listener: socket.socket, connections: Connections) -> None:
        self.config.load()
        self.lifespan = self.config.lifespan_class(self.config)
        await self.startup([])
        new = partial(Connection, self.config, self.server_state, {})
        accepting = asyncio.create_task(connections.accept(listener, self.config.ssl, new))
        await self.main_loop()
        accepting.cancel()
        await asyncio.wait([accepting])
        await self.shutdown([listener])


async def _serve(
    servers: dict[socket.socket, _Server],
    on_ready: Callable[[], object],
    keep_going: Callable[[], bool],
) -> None:
    def stop() -> None:
        for server in servers.values():
            server.should_exit = True
            server.config.app.state.closing = True  # type: ignore[union-attr]

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    connections = Connections()
    serving = asyncio.gather(
        *(server.serve_on(link, connections) for link, server in servers.items())
    )
    on_ready()
    while not serving.done():
        await asyncio.wait([serving], timeout=0.5)
        if not keep_going():
            stop()
    await serving


def _server(app: FastAPI, tls: Tls | None) -> _Server:
    if tls:
        check_tls(tls)
    return _Server(
        uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=3,
            ssl_certfile=tls.certificate if tls else None,
            ssl_keyfile=tls.key if tls else None,
        )
    )


def _unix_socket(state: Path) -> socket.socket:
    """It takes its name only once it is ready, so no client is refused for want of permission."""
    draft, link = state / f"{SOCKET_NAME}.new", socket.socket(socket.AF_UNIX)
    draft.unlink(missing_ok=True)
    with socket_address(state) as address:
        link.bind(f"{address}.new")
    draft.chmod(0o666 if os.geteuid() == 0 else 0o600)
    link.listen(_BACKLOG)
    draft.replace(state / SOCKET_NAME)
    return link


def _tcp_socket(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        link = socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = f"cannot listen on {address.host}:{address.port}: {error.strerror}"
        raise InputError(cause) from None
    # Connections inherit this. Without it each answer waits 40 ms between its head and its body.
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link
