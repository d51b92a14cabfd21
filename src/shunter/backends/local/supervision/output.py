"""Carries a run's output into a log on the state folder's disk, for as long as there is room.

A log takes at most half of what is free above a floor, so a flood leaves room for the store and
for other logs. The job never notices: what does not fit is left out, and the log says so.
"""

import fcntl
import os
import socket
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypedDict

from shunter.model.logs import NOTE_MARK

_MIB = 1 << 20
_SHORT_BYTES, _SHORTEST_BYTES = 64 << 10, 1 << 10
"""A log's beginning and its end tell the most, so this much of each may go below the floor."""
_MOST_HALVINGS = 9
_LOWEST_FLOOR, _HIGHEST_FLOOR, _FLOOR_SHARE = 12 * _MIB, 1024 * _MIB, 0.05


def as_note(text: str) -> bytes:
    """Each line is marked, so that a command of several lines is not read as the job's progress."""
    return "".join(f"{NOTE_MARK}{line}\n" for line in text.split("\n")).encode(errors="replace")


class LogRoom(TypedDict):
    """What the logs on one disk may take."""

    disk: int
    """Its device number."""
    limit_bytes: int
    """On a log in the state folder. A file that the job names is bound only by the room."""
    logs_cut: int
    """How many of its owner's last logs in a row were cut."""


class LogPipe:
    """The pipe that is a run's standard output or error, and the log behind it."""

    def __init__(self, room: LogRoom, owner: int | None, state_log: str | None) -> None:
        """Without `state_log`, the log is the file that the command offers. Raises OSError."""
        self._disk, self._owner = room["disk"], os.geteuid() if owner is None else owner
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW
        self._log = os.open(state_log, flags) if state_log else -1
        self._limit_bytes = room["limit_bytes"] if state_log else sys.maxsize
        self._earlier_bytes = 0
        # Each halves its share, or an array of floods would leave no room for others' logs.
        self._halvings = min(room["logs_cut"], _MOST_HALVINGS)
        self._short_bytes = max(_SHORT_BYTES >> room["logs_cut"], _SHORTEST_BYTES)
        self._was_short_of_room = False
        self._left_out = 0
        self._tail = b""
        self._offers, self._offer = socket.socketpair()
        self._offers.setblocking(False)
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        # Or the job could not open /dev/stdout.
        os.fchown(self.writer, self._owner, -1)
        with suppress(OSError):
            fcntl.fcntl(self.writer, fcntl.F_SETPIPE_SZ, _MIB // 4)

    def fileno(self) -> int:
        return self._reader

    def offer(self, file: int) -> int:
        """The command's process gives a file that it has opened, and learns where to write."""
        found = os.fstat(file)
        if not (stat.S_ISREG(found.st_mode) and found.st_dev == self._disk):
            return file
        self._offer.sendmsg(
            [b"!"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, file.to_bytes(4, sys.byteorder))]
        )
        return self.writer

    def has_log(self) -> bool:
        if self._log < 0:
            with suppress(BlockingIOError):
                (self._log,) = socket.recv_fds(self._offers, 1, 1)[1]
                self._earlier_bytes = os.fstat(self._log).st_size
        return self._log >= 0

    def copy(self, note: bytes = b"") -> None:
        """All that the pipe holds, and then the note."""
        data = note
        with suppress(BlockingIOError):
            data = os.read(self._reader, _MIB) + note
        if data and self.has_log():
            with self._as_owner():
                self._write(data)

    def finish(self) -> bool:
        """Says whether the disk was ever too full for it."""
        self.copy()
        if self._left_out:
            with self._as_owner():
                self._resume(self._tail if self._room(is_short=True) > len(self._tail) else b"")
        return self._was_short_of_room

    @contextmanager
    def _as_owner(self) -> Iterator[None]:
        """Root's writes would ignore the owner's quota, and keep a file's set-user-id bit."""
        own = os.geteuid()
        os.seteuid(self._owner)
        try:
            yield
        finally:
            os.seteuid(own)

    def _write(self, data: bytes) -> None:
        if self._left_out and self._room() > _MIB + len(data):
            self._resume(self._tail)
        if not self._left_out:
            with suppress(OSError):
                data = data[os.write(self._log, data[: self._room()]) :]
            if data:
                is_long = os.fstat(self._log).st_size >= self._limit_bytes
                self._was_short_of_room |= not is_long
                cause = "it has reached the limit for a log" if is_long else "its disk is too full"
                self._insist(f"this log is cut here, because {cause}")
        self._left_out += len(data)
        self._tail = (self._tail + data)[-self._short_bytes :]

    def _resume(self, tail: bytes) -> None:
        self._insist(f"this log was cut: {self._left_out - len(tail):,} bytes are left out")
        self._left_out, self._tail = 0, b""
        with suppress(OSError):
            os.write(self._log, tail)

    def _insist(self, line: str) -> None:
        """On a full disk, it takes the place of the log's last bytes."""
        note = b"\n" + as_note(line)
        with suppress(OSError):
            if os.write(self._log, note) == len(note):
                return
        with suppress(OSError):
            size = os.fstat(self._log).st_size
            os.ftruncate(self._log, max(size - 2 * len(note), self._earlier_bytes))
            os.write(self._log, note)

    def _room(self, *, is_short: bool = False) -> int:
        size = max(os.fstat(self._log).st_size - self._earlier_bytes, 0)
        disk = os.fstatvfs(self._log)
        free, share = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize * _FLOOR_SHARE
        floor = int(min(max(share, _LOWEST_FLOOR), _HIGHEST_FLOOR))
        last_room = free - _LOWEST_FLOOR // 2
        if is_short:
            return last_room
        own = (max(free - floor, 0) >> self._halvings) - size
        beginning = min(self._short_bytes - size, last_room)
        return max(min(self._limit_bytes - size, max(own // 2, beginning)), 0)
