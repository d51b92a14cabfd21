"""A process that has loaded a supervisor's code once, and forks a supervisor for each order.

So a start costs a fork and not an interpreter, and an upgrade changes no code under a supervisor.
It reads no order itself, so no supervisor holds another user's environment. It ends with its
scheduler.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from shunter.backends.local.supervision.spawn import LaunchOrder
from shunter.backends.local.supervision.supervisor import Supervisor


class Forker:
    """The scheduler's handle on that process, which it starts again if it has died."""

    def __init__(self, scratch: Path | None) -> None:
        """`scratch` is removed when the scheduler ends, however that comes about."""
        self._arguments = [str(scratch)] if scratch else []
        self._begin()

    def fork(self, order: LaunchOrder, listener: socket.socket, record_file: int) -> None:
        """Raises OSError. If no supervisor comes of it, the listener closes."""
        with open(os.memfd_create("order"), "wb") as file:  # noqa: PTH123
            file.write(json.dumps(order).encode())
            file.seek(0)
            files = file.fileno(), listener.fileno(), record_file
            try:
                socket.send_fds(self._channel, [b"!"], files)
            except ConnectionError:
                self._process.wait()
                dead = self._channel
                self._begin()
                dead.close()
                socket.send_fds(self._channel, [b"!"], files)

    def close(self) -> None:
        """Orders that were sent are still carried out."""
        with suppress(OSError), self._channel:
            # A fork of the scheduler may hold a copy, which a mere close would leave open.
            self._channel.shutdown(socket.SHUT_WR)
        self._process.wait()

    def _begin(self) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # Its own session keeps the terminal's Ctrl-C and hang-up for us to pass on.
            self._process = subprocess.Popen(
                [sys.executable, "-Pm", __name__, *self._arguments],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._channel = ours


def _become_supervisor(order_file: int, listener: int, record_file: int) -> None:
    try:
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for standard in range(3):
            os.dup2(nothing, standard)
        for kept in (listener, record_file):
            os.set_inheritable(kept, False)
        with open(order_file, "rb") as file:
            order = json.load(file)
        Supervisor(order, socket.socket(fileno=listener), record_file).run()
    finally:
        os._exit(0)


def _serve() -> None:
    os.chdir("/")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    channel = socket.socket(fileno=0)
    while files := socket.recv_fds(channel, 1, 3)[1]:
        with suppress(OSError):
            if not os.fork():
                _become_supervisor(*files)
        for file in files:
            os.close(file)
    for scratch in sys.argv[1:]:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    _serve()
