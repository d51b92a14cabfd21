"""The job's end of a shell. It calls the user's end back, and runs the command on its behalf.

It uses only the standard library, so that any node's Python 3.9 or later can run it. It catches no
signal, so a warning goes to the command, and the command's terminal hangs up when it dies.
"""

from __future__ import annotations

import fcntl
import hmac
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from enum import IntEnum
from queue import SimpleQueue
from threading import Lock, Thread

VARIABLE = "SHUNTER_TERMINAL"
"""A secret, a port and the addresses to try, with spaces between."""
UNREACHED = 125
CHUNK_BYTES = 1 << 16

_HEADER = struct.Struct("!BI")
_PATIENCE_S, _LINGER_S = 3.0, 60.0
_LAST_READS = 32
"""What the command has left in a pipe. A process that it has left behind might write for ever."""
_IUTF8 = 0o40000


class Frame(IntEnum):
    """What a message holds."""

    BEGIN = 0
    INPUT = 1
    """Empty at the end of the input. The next waits for TAKEN, so that none blocks a signal."""
    RESIZE = 2
    SIGNAL = 3
    TAKEN = 4
    OUTPUT = 5
    ERRORS = 6
    EXIT = 7


class Channel:
    """A connection whose two ends have shown each other that they know the secret."""

    def __init__(self, connection: socket.socket, secret: str, *, is_job: bool) -> None:
        """Raises OSError."""
        self._socket, self._sending = connection, Lock()
        connection.settimeout(_PATIENCE_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # An end that has vanished is noticed within a minute.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in (("KEEPIDLE", 30), ("KEEPINTVL", 10), ("KEEPCNT", 3)):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, f"TCP_{option}"), value)
        ours, theirs = connection.getsockname(), connection.getpeername()

        def proof(nonce: bytes, *ends: object) -> bytes:
            # With both addresses in it, it is of no use to a third party that passes it on.
            return hmac.digest(secret.encode(), nonce + repr(ends).encode(), "sha256")

        connection.sendall(nonce := os.urandom(16))
        connection.sendall(proof(self._read(16), is_job, ours, theirs))
        if not hmac.compare_digest(self._read(32), proof(nonce, not is_job, theirs, ours)):
            raise ConnectionError("it does not know the secret")
        connection.settimeout(None)

    def send(self, frame: Frame, data: bytes = b"") -> None:
        with self._sending:
            self._socket.sendall(_HEADER.pack(frame, len(data)) + data)

    def receive(self) -> tuple[int, bytes]:
        """Raises OSError once the other end has gone."""
        frame, size = _HEADER.unpack(self._read(_HEADER.size))
        return frame, self._read(size)

    def close(self) -> None:
        with suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data))):
                raise ConnectionError("the other end has gone")
            data += more
        return data


def write_all(file: int, data: bytes) -> None:
    while data:
        select.select([], [file], [])
        data = data[os.write(file, data) :]


def _call_back(place: str) -> Channel | None:
    secret, port, *addresses = place.split()
    for address in addresses:
        with suppress(OSError):
            (connection := socket.socket()).settimeout(_PATIENCE_S)
            connection.connect((address, int(port)))
            return Channel(connection, secret, is_job=True)
    return None


def _new_terminal(size: bytes) -> tuple[int, int]:
    master, slave = os.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, size)
    modes = termios.tcgetattr(slave)
    modes[0] |= _IUTF8
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    return master, slave


def _feed(channel: Channel, chunks: SimpleQueue[bytes], file: int) -> None:
    with suppress(OSError):
        while data := chunks.get():
            write_all(file, data)
            channel.send(Frame.TAKEN)
        os.close(file)


def _listen(channel: Channel, command: subprocess.Popen[bytes], file: int) -> None:
    chunks = SimpleQueue[bytes]()
    Thread(target=_feed, args=(channel, chunks, file), daemon=True).start()
    while True:
        try:
            frame, data = channel.receive()
        except OSError:
            break
        with suppress(OSError):
            if frame == Frame.INPUT:
                chunks.put(data)
            elif frame == Frame.RESIZE:
                fcntl.ioctl(file, termios.TIOCSWINSZ, data)
            elif frame == Frame.SIGNAL:
                os.killpg(command.pid, data[0])
    if command.returncode is None:
        with suppress(OSError):
            os.killpg(command.pid, signal.SIGHUP)
        # The job's supervisor ends whatever is left.
        os._exit(128 + signal.SIGHUP)


def _copy(channel: Channel, outputs: dict[int, Frame], timeout_s: float) -> None:
    for file in select.select(list(outputs), [], [], timeout_s)[0]:
        data = b""
        # A terminal that nobody has open gives an error.
        with suppress(OSError):
            data = os.read(file, CHUNK_BYTES)
        if data:
            channel.send(outputs[file], data)
        else:
            del outputs[file]


def _run(channel: Channel, words: list[str], env: dict[str, str]) -> int:
    wanted = json.loads(channel.receive()[1])
    if size := bytes.fromhex(wanted["size"]):
        output, its_output = _new_terminal(size)
        its_input, to_input = os.dup(its_output), os.dup(output)
    else:
        (its_input, to_input), (output, its_output) = os.pipe(), os.pipe()
    outputs, its_errors = {output: Frame.OUTPUT}, its_output
    if wanted["errors_apart"]:
        errors, its_errors = os.pipe()
        outputs[errors] = Frame.ERRORS
    try:
        command = subprocess.Popen(
            words,
            env=env | wanted["variables"],
            stdin=its_input,
            stdout=its_output,
            stderr=its_errors,
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if size else None,
        )
    except OSError as error:
        cause = f"shunter: cannot run {words[0]!r}: {error.strerror}\r\n"
        channel.send(Frame.ERRORS, cause.encode())
        channel.send(
            Frame.EXIT, bytes([code := 127 if isinstance(error, FileNotFoundError) else 126])
        )
        return code
    for file in {its_input, its_output, its_errors}:
        os.close(file)
    (listener := Thread(target=_listen, args=(channel, command, to_input), daemon=True)).start()
    while outputs and command.poll() is None:
        _copy(channel, outputs, 0.1)
    for _ in range(_LAST_READS):
        _copy(channel, outputs, 0.0)
    code = status if (status := command.wait()) >= 0 else 128 - status
    channel.send(Frame.EXIT, bytes([code]))
    # To close first, with input unread, would reset the connection and lose the last output.
    listener.join(_LINGER_S)
    return code


def main(words: list[str], env: dict[str, str]) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    if not (channel := _call_back(env.pop(VARIABLE, "- 0"))):
        return UNREACHED
    try:
        return _run(channel, words, env)
    except OSError:
        return 128 + signal.SIGHUP


if __name__ == "__main__":
    os._exit(main(sys.argv[1:], dict(os.environ)))
