"""Sleeps until a channel has something to read, or another thread rings."""

import selectors
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial


class Sleeper:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._bell, self._bell_pull = socket.socketpair()
        self._bell_pull.setblocking(False)
        self.watch(self._bell, partial(self._bell.recv, 4096))

    def watch(self, channel: socket.socket, hear: Callable[[], object]) -> None:
        self._selector.register(channel, selectors.EVENT_READ, hear)

    def unwatch(self, channel: socket.socket) -> None:
        self._selector.unregister(channel)

    def sleep(self, timeout_s: float) -> None:
        """Calls `hear` for each channel that is ready."""
        for key, _ in self._selector.select(timeout_s):
            key.data()

    def wake(self) -> None:
        with suppress(OSError):
            self._bell_pull.send(b"!")

    def close(self) -> None:
        self._selector.close()
        self._bell.close()
        self._bell_pull.close()
