"""Where the service reads what a run prints. However much that is, a look costs about the same."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from shunter.backends.launch import User
from shunter.backends.local.identity import open_as

PIECE_BYTES = 32 << 10
"""A look reads at most this much from where the last one ended, and this much of the end."""

_MOST_TRIES = 12
_CLOCK_SKEW_S = 2.0


class Piece(NamedTuple):
    """New output on one of a run's streams."""

    stream: int
    data: bytes
    time_s: float
    """When it was written, as nearly as that is known."""
    follows_gap: bool = False


class LogTail(Protocol):
    """One run's output. Its calls may block, and come from a thread of the caller's."""

    shortest_gap_s: float
    """Between two looks."""

    def read(self) -> Iterator[Piece]:
        """What is new. It raises nothing, as a log may well be out of reach."""

    def close(self) -> None: ...


@dataclass(slots=True)
class _File:
    """One of a run's output files."""

    path: Path
    descriptor: int | None = None
    offset: int = 0
    tries: int = 0


class FileTail:
    """Files that are opened with their user's rights, and no more."""

    shortest_gap_s = 0.25

    def __init__(
        self, user: User | None, paths: Sequence[Path | None], new_since_s: float | None
    ) -> None:
        """What a file holds at first counts only if it was written since `new_since_s`."""
        self._user, self._new_since_s = user, new_since_s
        self._files = [_File(path) for path in dict.fromkeys(paths) if path]
        self._looks = 0

    def read(self) -> Iterator[Piece]:
        self._looks += 1
        for stream, file in enumerate(self._files):
            with suppress(OSError):
                # Each try may cost a process, so they thin out.
                if (
                    file.descriptor is None
                    and file.tries**2 < self._looks
                    and file.tries < _MOST_TRIES
                ):
                    self._open(file)
                if file.descriptor is not None:
                    yield from _new_pieces(stream, file, file.descriptor)

    def close(self) -> None:
        for file in self._files:
            if file.descriptor is not None:
                os.close(file.descriptor)
            file.descriptor, file.tries = None, _MOST_TRIES

    def _open(self, file: _File) -> None:
        file.tries += 1
        file.descriptor = open_as(self._user, str(file.path), os.O_RDONLY)
        status, since_s = os.fstat(file.descriptor), self._new_since_s
        is_own = file.tries > 1 or (
            since_s is not None and status.st_mtime >= since_s - _CLOCK_SKEW_S
        )
        file.offset = 0 if is_own else status.st_size


def _new_pieces(stream: int, file: _File, descriptor: int) -> Iterator[Piece]:
    status = os.fstat(descriptor)
    size = status.st_size
    start, file.offset = file.offset if file.offset <= size else 0, size
    if size - start > 2 * PIECE_BYTES:
        yield Piece(stream, os.pread(descriptor, PIECE_BYTES, start), status.st_mtime)
        yield Piece(
            stream, os.pread(descriptor, PIECE_BYTES, size - PIECE_BYTES), status.st_mtime, True
        )
    elif size > start:
        yield Piece(stream, os.pread(descriptor, size - start, start), status.st_mtime)
