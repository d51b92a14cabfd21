"""The store's files: private, held by one service, and with room set aside for a full disk."""

import fcntl
import os
import shutil
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from shunter.model.errors import InputError
from shunter.service.clock import ClockReading, read_clock
from shunter.service.errors import Unavailable
from shunter.service.store.catch_up import catch_up
from shunter.service.store.journal import Entry, Journal, Lineage
from shunter.service.store.reads import Reads
from shunter.service.store.schema import migrate
from shunter.service.store.writes import Commit, put_live_jobs_again

RESERVE_BYTES = 4 << 20
_WAL_ROOM_BYTES, _LONGEST_WAL_BYTES = 1 << 20, 4 << 20
_LOCK_TRIES, _LOCK_PAUSE_S = 20, 0.05
_WAIT_FOR_A_WRITER_MS = 5000
_CHECKPOINT = "PRAGMA wal_checkpoint(TRUNCATE)"
_SETTINGS = ("journal_mode = WAL", "synchronous = FULL", "wal_autocheckpoint = 0")


def store_path(state: Path) -> Path:
    return state / "store" / "shunter.db"


def read_only(path: Path, *, without_wal: bool = False) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode=ro&immutable={int(without_wal)}"
    return sqlite3.connect(uri, uri=True)


@contextmanager
def locked(state: Path) -> Iterator[None]:
    """Makes the store's folder, and keeps any other service from it."""
    lock = os.open(_private_folder(state) / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        _take(lock, state)
        yield
    finally:
        os.close(lock)


class Database:
    """The open store. One thread at a time may use `connection`."""

    def __init__(self, state: Path, *, is_backup: bool = False) -> None:
        self.path, self._journal = store_path(state), Journal(state)
        self._reserve, self._wal = self.path.with_name("reserve"), Path(f"{self.path}-wal")
        self.owes_checkpoint = True
        self._checkpointed = 0
        with ExitStack() as stack:
            stack.enter_context(locked(state))
            # SQLite gives its side files the permissions of this one.
            self.path.touch(0o600, exist_ok=True)
            self.path.chmod(0o600)
            self._drop_stale_wal()
            self.connection = sqlite3.connect(self.path, check_same_thread=False)
            stack.callback(self.connection.close)
            if shutil.disk_usage(self.path.parent).free < RESERVE_BYTES:
                self.spend_reserve()
            try:
                self.connection.execute("PRAGMA secure_delete = ON")
                migrate(self.connection, self.path)
                for setting in _SETTINGS:
                    self.connection.execute(f"PRAGMA {setting}")
                self.last_commit = Reads(self.connection).last_commit()
                self.was_restored = self._catch_up(state, is_backup)
            except sqlite3.DatabaseError as error:
                raise InputError(f"cannot open the store: {error}", self.path) from None
            self._journal.mark_in_use()
            stack.callback(self._journal.mark_closed)
            self.checkpoint()
            self.keep_reserve()
            self.close = stack.pop_all().close

    @contextmanager
    def transaction(self, clock: ClockReading) -> Iterator[Commit]:
        """All is on the disk when it ends, or else nothing is and it raises Unavailable.

        `clock` is the time as the instants in the store have it.
        """
        commit, last = Commit(self.connection), self.last_commit
        try:
            with self.connection:
                yield commit
                has_moved = commit.clock_step_s or (last and clock.step_since(last.clock))
                number = last.number + 1 if last else 1
                entry = self._seal(number, clock, commit) if commit.changes or has_moved else None
        except sqlite3.OperationalError as error:
            raise Unavailable(f"cannot write to {self.path.parent}: {error}") from None
        self._journal.keep_environments(commit.environments)
        if entry:
            self.last_commit = entry[0]
            self._journal.append(number, entry[1])
        self.owes_checkpoint |= None in commit.environments.values() or self._is_wal_long()

    def flush(self) -> None:
        """Raises Unavailable while the journal lacks a commit, which a restore would then undo."""
        if not self._journal.flush():
            raise Unavailable(f"cannot write to the journal in {self.path.parents[1]}")

    def checkpoint(self) -> None:
        """Empties the write-ahead log, which holds what was deleted. A reader may prevent it."""
        with suppress(sqlite3.OperationalError, OSError):
            self.connection.execute("PRAGMA busy_timeout = 0")
            is_busy, pages, copied = self.connection.execute(_CHECKPOINT).fetchone()
            if pages == copied and self.last_commit:
                self._checkpointed = self.last_commit.number
            if not is_busy:
                self.owes_checkpoint = False
                # Room that no job can take, so that commits go on when the disk is full.
                with self._wal.open("r+b") as wal:
                    os.posix_fallocate(wal.fileno(), 0, _WAL_ROOM_BYTES)
        self.connection.execute(f"PRAGMA busy_timeout = {_WAIT_FOR_A_WRITER_MS}")

    def reader(self) -> sqlite3.Connection:
        """For long reads on another thread, which then hold up no decision."""
        return read_only(self.path)

    def keep_reserve(self) -> bool:
        """Whether there is room for new work beside what accepted work will need."""
        free = shutil.disk_usage(self.path.parent).free
        with suppress(OSError):
            if self._reserve.stat().st_size == RESERVE_BYTES:
                return free >= _WAL_ROOM_BYTES
        if free < 2 * RESERVE_BYTES:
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

    def _seal(self, number: int, clock: ClockReading, commit: Commit) -> tuple[Entry, str]:
        """The entry is stored too, in case the service dies before it is in the journal."""
        reads = Reads(self.connection)
        entry = Entry.model_construct(
            store=self._lineage,
            number=number,
            checkpointed=self._checkpointed,
            clock=clock,
            last_job=reads.last_number(),
            next_run=reads.next_run_id(),
            changes=commit.changes,
            clock_step_s=commit.clock_step_s,
        )
        text = entry.model_dump_json()
        self.connection.execute("REPLACE INTO last_commit (rowid, entry) VALUES (1, ?)", (text,))
        return entry, text

    def _catch_up(self, state: Path, is_backup: bool) -> bool:
        reads, commit, own = Reads(self.connection), Commit(self.connection), self.last_commit
        with self.connection:
            lineage, number, was_restored = catch_up(commit.db, self._journal, state, is_backup)
            ids = {"last_job": reads.last_number(), "next_run": reads.next_run_id()}
            self._lineage, last = lineage or Lineage(name=uuid4().hex, **ids), self._journal.last()
            if not lineage:
                # So that restoring an older backup does not forget what runs now.
                put_live_jobs_again(commit)
            if was_restored or (ids["last_job"] and not lineage):
                clock = known.clock if (known := last or own) else read_clock()
                own, _ = self._seal(number + 1, clock, commit)
        self.last_commit = own
        self._sync_environments()
        if own and not (last and last.number >= own.number):
            self._journal.append(own.number, own.model_dump_json())
        return was_restored

    def _sync_environments(self) -> None:
        """The journal's may be behind after a crash, and an earlier release kept none."""
        kept = self._journal.kept_environments().keys()
        rows = self.connection.execute("SELECT submission FROM environments")
        stored = {number for (number,) in rows}
        self._journal.keep_environments(dict.fromkeys(kept - stored))
        for number in stored - kept:
            query = "SELECT submission, by_kind FROM environments WHERE submission = ?"
            self._journal.keep_environments(dict(self.connection.execute(query, (number,))))

    def _drop_stale_wal(self) -> None:
        """One that a crash left would corrupt a backup that was then copied over the store."""
        if self._wal.exists() and (last := self._journal.last()):
            with (
                suppress(sqlite3.DatabaseError),
                closing(read_only(self.path, without_wal=True)) as db,
            ):
                own = Reads(db).last_commit()
                if (own.number if own else 0) < last.checkpointed:
                    self._wal.unlink()

    def _is_wal_long(self) -> bool:
        return self._wal.stat().st_size > _LONGEST_WAL_BYTES


class MemoryDatabase(Database):
    """A store that ends with its process, and so needs no disk."""

    def __init__(self) -> None:
        self.path = Path(":memory:")
        self.connection = sqlite3.connect(self.path, check_same_thread=False)
        self.close = self.connection.close
        self.last_commit, self.was_restored, self.owes_checkpoint = None, False, False
        migrate(self.connection, self.path)

    @contextmanager
    def transaction(self, clock: ClockReading) -> Iterator[Commit]:
        with self.connection:
            yield Commit(self.connection)

    def flush(self) -> None: ...

    def keep_reserve(self) -> bool:
        return True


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


def _take(lock: int, state: Path) -> None:
    # A killed service's child holds the lock for the moment until it has become a supervisor.
    for _ in range(_LOCK_TRIES):
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(_LOCK_PAUSE_S)
    raise InputError("another service is running on this state", state)
