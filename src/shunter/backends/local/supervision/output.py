"""Carries a run's output into its log in the state folder, for as long as there is room.

A log takes at most half of what is free above a floor, so a flood leaves room for the store and
for other logs. The job never notices: what does not fit is left out, and the log says so.
"""

import fcntl
import os
from contextlib import suppress

_MIB = 1 << 20
_SHORT_BYTES, _SHORTEST_BYTES = 64 << 10, 1 << 10
"""A log's beginning and its end tell the most, so this much of each may go below the floor."""
_LOWEST_FLOOR, _HIGHEST_FLOOR, _FLOOR_SHARE = 12 * _MIB, 1024 * _MIB, 0.05


def as_note(line: str) -> bytes:
    return f"[shunter] {line}\n".encode(errors="replace")


class LogPipe:
    """The pipe that is a run's standard output and error, and the log behind it."""

    def __init__(self, path: str, owner: int | None, limit_bytes: int, logs_cut: int) -> None:
        """`logs_cut` counts its owner's last logs that were cut in a row. Raises OSError."""
        self._log = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW)
        self._limit_bytes = limit_bytes
        # Each halves its share, or an array of floods would leave no room for others' logs.
        self._halvings = logs_cut
        self._short_bytes = max(_SHORT_BYTES >> logs_cut, _SHORTEST_BYTES)
        self._was_short_of_room = False
        self._left_out = 0
        self._tail = b""
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        if owner is not None:
            # Or the job could not open /dev/stdout.
            os.fchown(self.writer, owner, -1)
        with suppress(OSError):
            fcntl.fcntl(self.writer, fcntl.F_SETPIPE_SZ, _MIB // 4)

    def fileno(self) -> int:
        return self._reader

    def copy(self) -> None:
        """All that the pipe holds."""
        with suppress(BlockingIOError):
            self._write(os.read(self._reader, _MIB))

    def note(self, line: str) -> None:
        self.copy()
        self._write(as_note(line))

    def finish(self) -> bool:
        """Says whether the disk was ever too full for it."""
        if self._left_out:
            self._resume(self._tail if self._room(is_short=True) > len(self._tail) else b"")
        return self._was_short_of_room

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
        note, size = b"\n" + as_note(line), os.fstat(self._log).st_size
        for kept in (size, max(size - len(note), 0)):
            with suppress(OSError):
                os.ftruncate(self._log, kept)
                if os.write(self._log, note) == len(note):
                    return

    def _room(self, *, is_short: bool = False) -> int:
        size, disk = os.fstat(self._log).st_size, os.fstatvfs(self._log)
        free, share = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize * _FLOOR_SHARE
        floor = int(min(max(share, _LOWEST_FLOOR), _HIGHEST_FLOOR))
        if is_short:
            return free - _LOWEST_FLOOR // 2
        own = (max(free - floor, 0) >> self._halvings) - size
        beginning = min(self._short_bytes - size, self._room(is_short=True))
        return max(min(self._limit_bytes - size, max(own // 2, beginning)), 0)
