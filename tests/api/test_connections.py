"""Connections that stall, or come by the thousand, against a service with few files to spare."""

import os
import resource
import socket
from contextlib import ExitStack

import psutil
import pytest

from shunter.remote import Client, Unreachable
from tests.api.served import serving
from tests.backends.processes import PATIENCE_S, eventually

WHOLE = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
MOST_EACH = 32
"""An eighth of the service's files."""


@pytest.fixture(scope="module")
def served():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with serving(launcher=["prlimit", "--nofile=256"]) as served:
        yield served


def connect(served, family):
    link = socket.socket(family)
    link.connect(
        str(served.state / "socket") if family == socket.AF_UNIX else ("127.0.0.1", served.port)
    )
    link.settimeout(PATIENCE_S)
    return link


@pytest.mark.slow
def test_a_thousand_stalled_connections_stop_nothing_and_are_closed(served):
    with ExitStack() as stack:
        for number in range(1000):
            link = stack.enter_context(
                connect(served, (socket.AF_UNIX, socket.AF_INET)[number % 2])
            )
            link.sendall(WHOLE)
            assert b"200" in link.recv(4096)
            link.sendall(WHOLE[:10])
        assert psutil.Process(served.process.pid).num_fds() < 128
        served.ok("wait", served.ok("submit", "--id-only", "true"))
        while link.recv(4096):
            pass
    assert "Too many open files" not in (served.folder / "service.log").read_text()


def test_one_users_waits_are_capped_and_leave_room_for_another(served):
    job = served.ok("submit", "--id-only", "--hold", "true")
    wait = f"GET /v1/jobs/{job}?wait_s=60 HTTP/1.1\r\nHost: x\r\n\r\n".encode()

    def is_refused():
        stack.enter_context(connect(served, socket.AF_UNIX)).sendall(wait)
        try:
            with Client(served.state) as client:
                client.nodes()
        except Unreachable as error:
            return f"{MOST_EACH} requests under way" in str(error)
        return False

    with ExitStack() as stack:
        eventually(is_refused)
        assert served.http("GET", "/healthz")[0] == 200
        if os.geteuid() == 0:
            served.ok("nodes", uid=54321)
    eventually(lambda: served.run("cancel", job)[0] == 0)
