"""The store's files: private, held by one service, and with room set aside for a full disk."""

import fcntl
import os
import shutil
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shunter.model.errors import InputError
from shunter.service.errors import Unavailable
from shunter.service.store.schema import migrate

RESERVE_BYTES = 4 << 20
_LOCK_TRIES, _LOCK_PAUSE_S = 20, 0.05


class Database:
    """The open store. One thread at a time may use `connection`."""

    def __init__(self, state: Path) -> None:
        folder = _private_folder(state)
        self.path, self._reserve = folder / "shunter.db", folder / "reserve"
        with ExitStack() as stack:
            _lock(stack, folder / "lock", state)
            # SQLite gives its side files the permissions of this one.
            self.path.touch(0o600, exist_ok=True)
            self.connection = sqlite3.connect(self.path, check_same_thread=False)
            stack.callback(self.connection.close)
            if shutil.disk_usage(folder).free < RESERVE_BYTES:
                self.spend_reserve()
            try:
                migrate(self.connection, self.path)
                for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
                    self.connection.execute(f"PRAGMA {setting}")
            except sqlite3.DatabaseError as error:
                raise InputError(f"cannot open the store: {error}", self.path) from None
            self.keep_reserve()
            self.close = stack.pop_all().close

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All is on the disk when it ends, or else nothing is and it raises Unavailable."""
        try:
            with self.connection:
                yield self.connection
        except sqlite3.OperationalError as error:
            raise Unavailable(f"cannot write to {self.path.parent}: {error}") from None

    def reader(self) -> sqlite3.Connection:
        """For long reads on another thread, which then hold up no decision."""
        return sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=ro", uri=True)

    def keep_reserve(self) -> bool:
        """Whether there is room for new work beside what accepted work will need."""
        with suppress(OSError):
            if self._reserve.stat().st_size == RESERVE_BYTES:
                return True
        if shutil.disk_usage(self.path.parent).free < 2 * RESERVE_BYTES:
            return False
        try:
            self._reserve.touch(0o600)
            with self._reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
        except OSError:
            self.spend_reserve()
            return False
        return True

    def spend_reserve(self) -> None:
        with suppress(OSError):
            self._reserve.unlink()


class MemoryDatabase(Database):
    """A store that ends with its process, and so needs no disk."""

    def __init__(self) -> None:
        self.path = Path(":memory:")
        self.connection = sqlite3.connect(self.path, check_same_thread=False)
        self.close = self.connection.close
        migrate(self.connection, self.path)

    def keep_reserve(self) -> bool:
        return True

    def spend_reserve(self) -> None: ...


def _private_folder(state: Path) -> Path:
    with suppress(FileExistsError):
        state.mkdir(0o700, parents=True)
        if os.geteuid() == 0:
            # Its users must reach the socket, whatever the umask.
            state.chmod(0o755)
    folder = state / "store"
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise InputError("this must be a folder that belongs to the service's own user", folder)
    folder.chmod(0o700)
    return folder


def _lock(stack: ExitStack, path: Path, state: Path) -> None:
    lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    stack.callback(os.close, lock)
    # A killed service's child holds the lock for the moment until it has become a supervisor.
    for _ in range(_LOCK_TRIES):
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(_LOCK_PAUSE_S)
    raise InputError("another service is running on this state", state)
