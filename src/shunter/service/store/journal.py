"""A record of each commit, kept apart from the store, so that a restored backup can catch up.

Its files have one JSON entry a line, and are named after their first entry's number. Environments
and scripts go when their jobs end, so each has a file of its own. Later releases must read it all.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from shunter.model.errors import InputError
from shunter.service.clock import ClockReading

_FILE_BYTES = 4 << 20


class Rows(BaseModel):
    """Rows that were put into a table, or the keys of some that were deleted."""

    table: str
    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]
    deleted: bool = False


class Lineage(BaseModel, frozen=True):
    """What a store shares with its backups: a random name, and the ids at its first commit."""

    name: str
    last_job: int
    next_run: int


class Entry(BaseModel):
    """One commit."""

    version: int = 1
    store: Lineage
    number: int
    checkpointed: int
    """The last commit that is known to be in the store's main file."""
    clock: ClockReading
    last_job: int
    next_run: int
    changes: list[Rows] = []
    clock_step_s: float = 0.0
    """By how much it moved the stored instants."""


class Journal:
    """The folder of entries."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "journal"
        self._environments = self._folder / "environments"
        self._in_use, self._pruned = self._folder / "in-use", self._folder / "pruned"
        self._unwritten = b""
        self._first_unwritten = 0
        self._path: Path | None = None

    def last(self) -> Entry | None:
        for path in reversed(self._files()):
            for entry in _entries(reversed(path.read_bytes().splitlines())):
                return entry
        return None

    def check_belongs(self, own: Entry | None) -> None:
        """`own` is a store's last commit. Another folder's ids would give logs to other owners."""
        if own and (last := self.last()) and own.store != last.store:
            cause = "the store is not the one that this journal is of; restore into an empty folder"
            raise InputError(cause, self._folder.parent)

    def mark_in_use(self) -> None:
        with suppress(OSError):
            self._folder.mkdir(0o700, exist_ok=True)
            (draft := self._in_use.with_suffix(".draft")).touch(0o600)
            os.utime(draft, (0, 0))
            draft.replace(self._in_use)

    def mark_closed(self) -> None:
        with suppress(OSError):
            self._in_use.unlink()

    def was_copied_in_use(self) -> bool:
        """Whether this is a copy of a running service's folder, which may have gone on since.

        A copy either loses the mark's date, or dates the last file back after writing it.
        """
        if not (self._in_use.exists() and (files := self._files())):
            return False
        last = files[-1].stat()
        return self._in_use.stat().st_mtime != 0 or last.st_ctime_ns != last.st_mtime_ns

    def after(self, number: int) -> Iterator[Entry]:
        files = self._files()
        earlier = sum(int(path.name) <= number for path in files)
        for path in files[max(earlier - 1, 0) :]:
            for entry in _entries(iter(path.read_bytes().splitlines())):
                if entry.number > number:
                    number = entry.number
                    yield entry

    def append(self, number: int, entry: str) -> None:
        """On a full disk it is kept for `flush`."""
        self._first_unwritten = self._first_unwritten if self._unwritten else number
        # A line that a crash has torn does not spoil the next.
        self._unwritten += b"\n" + entry.encode()
        self.flush()

    def flush(self) -> bool:
        """Says whether all is on the disk."""
        if self._unwritten:
            with suppress(OSError):
                self._write()
                self._unwritten = b""
        return not self._unwritten

    def kept_environments(self) -> dict[int, Path]:
        return {int(path.name): path for path in self._environments.glob("[0-9]*")}

    def keep_environments(self, changes: Mapping[int, str | None]) -> None:
        """By submission, with None for one that has ended."""
        for number, text in changes.items():
            path = self._environments / str(number)
            with suppress(OSError):
                if text is None:
                    path.unlink()
                    continue
                if not self._environments.exists():
                    self._folder.mkdir(0o700, exist_ok=True)
                    self._environments.mkdir(0o700)
                path.write_text(text)

    def set_aside(self) -> None:
        self.keep_environments(dict.fromkeys(self.kept_environments()))
        self._folder.rename(f"{self._folder}.replaced-{time.strftime('%Y%m%d-%H%M%S')}")

    def pruned(self) -> list[int]:
        """The submissions that no restore may bring back."""
        lines = self._pruned.read_text().split() if self._pruned.exists() else []
        return [int(line[:-1]) for line in lines if line.endswith(";")]

    def prune(self, before_s: float, submissions: Iterable[int]) -> None:
        for path in self._files()[:-1]:
            if path.stat().st_mtime < before_s:
                path.unlink()
        self._folder.mkdir(0o700, exist_ok=True)
        with self._pruned.open("a") as file:
            # The semicolon shows that a number is whole.
            file.writelines(f"\n{number};" for number in submissions)

    def _write(self) -> None:
        if not self._path:
            self._folder.mkdir(0o700, exist_ok=True)
            self._path = next(reversed(self._files()), None)
        if not (self._path and self._path.stat().st_size < _FILE_BYTES):
            (path := self._folder / str(self._first_unwritten)).touch(0o600)
            self._path = path
        with self._path.open("ab") as file:
            file.write(self._unwritten)
            file.flush()
            os.fdatasync(file.fileno())

    def _files(self) -> list[Path]:
        files = (path for path in self._folder.glob("*") if path.name.isdecimal())
        return sorted(files, key=lambda path: int(path.name))


def _entries(lines: Iterator[bytes]) -> Iterator[Entry]:
    for line in lines:
        with suppress(ValidationError):
            yield Entry.model_validate_json(line)
