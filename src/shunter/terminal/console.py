"""The user's end of a shell: it waits for the job's call, and then stands in for its terminal."""

import fcntl
import json
import os
import select
import signal
import socket
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Semaphore, Thread

from shunter.terminal.relay import CHUNK_BYTES, Channel, Frame, write_all

_LOOPBACK = "127.0.0.1"
_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH)


def has_terminal() -> bool:
    with suppress(OSError):
        # In the background, making it raw would stop this process, and its job would never begin.
        if os.tcgetpgrp(0) != os.getpgrp():
            return False
    return os.isatty(0) and os.isatty(1)


class Console:
    """A port on which one job may call."""

    def __init__(self, *, from_other_nodes: bool) -> None:
        self._secret = os.urandom(16).hex()
        self._listener = socket.create_server(("" if from_other_nodes else _LOOPBACK, 0))
        addresses = [_LOOPBACK, *(_own_addresses() if from_other_nodes else ())]
        self.place = " ".join([self._secret, str(self._listener.getsockname()[1]), *addresses])
        """What the job must be told."""

    def answer(self, timeout_s: float) -> Channel | None:
        """None if nobody has called by then, or a stranger."""
        if not select.select([self._listener], [], [], timeout_s)[0]:
            return None
        with suppress(OSError):
            channel = Channel(self._listener.accept()[0], self._secret, is_job=False)
            self._listener.close()
            return channel
        return None


def converse(channel: Channel) -> int | None:
    """Gives the command's exit code, or None if the connection ended before the command did."""
    is_terminal, signals, taken = has_terminal(), SimpleQueue[int](), Semaphore(0)
    wanted = {
        "size": _size().hex() if is_terminal else "",
        "errors_apart": not (is_terminal and os.isatty(2)),
        "variables": {name: os.environ[name] for name in ("TERM",) if name in os.environ},
    }
    with _passing_on(signals.put), _raw(is_terminal), suppress(OSError):
        channel.send(Frame.BEGIN, json.dumps(wanted).encode())
        Thread(target=_send_input, args=(channel, taken), daemon=True).start()
        Thread(target=_send_signals, args=(channel, signals, is_terminal), daemon=True).start()
        while True:
            frame, data = channel.receive()
            if frame == Frame.EXIT:
                return data[0]
            if frame == Frame.TAKEN:
                taken.release()
            else:
                write_all(1 if frame == Frame.OUTPUT else 2, data)
    return None


def _own_addresses() -> list[str]:
    import psutil

    found = (each for own in psutil.net_if_addrs().values() for each in own)
    return [it.address for it in found if it.family == socket.AF_INET and it.address != _LOOPBACK]


def _size() -> bytes:
    return fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8))


def _send_input(channel: Channel, taken: Semaphore) -> None:
    with suppress(OSError):
        while data := _read_input():
            channel.send(Frame.INPUT, data)
            taken.acquire()
        channel.send(Frame.INPUT)


def _read_input() -> bytes:
    # In the background of a terminal this fails, where it would otherwise stop the process.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
    with suppress(OSError):
        select.select([0], [], [])
        return os.read(0, CHUNK_BYTES)
    return b""


def _send_signals(channel: Channel, signals: SimpleQueue[int], is_terminal: bool) -> None:
    with suppress(OSError):
        while number := signals.get():
            if number != signal.SIGWINCH:
                channel.send(Frame.SIGNAL, bytes([number]))
            elif is_terminal:
                channel.send(Frame.RESIZE, _size())


@contextmanager
def _passing_on(put: Callable[[int], None]) -> Iterator[None]:
    before = {it: signal.signal(it, lambda number, _: put(number)) for it in _PASSED_ON}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _raw(is_terminal: bool) -> Iterator[None]:
    """Every key then reaches the job's own terminal, Ctrl-C included."""
    modes = termios.tcgetattr(0) if is_terminal else None
    if modes:
        # What has been typed ahead stays.
        tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        if modes:
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSADRAIN, modes)
