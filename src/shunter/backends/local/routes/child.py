"""A route supervisor, as the back end sees it: an order goes in, and a report comes out."""

import json
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


class Child:
    def __init__(self, script: str, order: Mapping[str, object], log: Path) -> None:
        """Raises OSError."""
        self.received = b""
        self.channel, theirs = socket.socketpair()
        try:
            with theirs, log.open("ab", buffering=0) as errors:
                # Its own session keeps the terminal's Ctrl-C and hang-up for us to pass on.
                self.process = subprocess.Popen(
                    [sys.executable, "-P", script],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=errors,
                    start_new_session=True,
                )
        except OSError:
            self.channel.close()
            raise
        # One that is already dead shows as the end of its channel, like any other.
        with suppress(OSError):
            self.channel.sendall(json.dumps(order).encode() + b"\n")

    def dismiss(self) -> None:
        with suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)

    def receive(self) -> bool:
        """Says whether more may come."""
        with suppress(ConnectionError):
            if data := self.channel.recv(4096):
                self.received += data
                return True
        return False

    def close(self) -> None:
        self.channel.close()
        self.process.wait()
