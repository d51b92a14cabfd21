"""Backing up, restoring and pruning a state folder. Only a restore needs the service stopped."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from tempfile import mkstemp
from typing import NamedTuple

from shunter.model.errors import InputError
from shunter.service.jobs.tasks import RESTORED
from shunter.service.store.database import Database, locked, read_only, store_path
from shunter.service.store.journal import Journal
from shunter.service.store.reads import Reads
from shunter.service.store.schema import migrate, version_of

_BATCH = 200
"""Submissions deleted at once, so that the service never waits long for the store."""
_PAUSE_S = 0.02
_OLDEST_LIVE = """SELECT min(submit_s) FROM submissions
    WHERE id IN (SELECT submission FROM jobs WHERE end_s IS NULL)"""
_OLD = """SELECT submission, count(*) FROM jobs GROUP BY submission
    HAVING count(end_s) = count(*) AND max(end_s) < ? AND submission NOT IN (
        SELECT CAST(json_extract(value, '$.job') AS INTEGER)
        FROM submissions, json_each(body, '$.dependencies')
        WHERE submissions.id IN (SELECT submission FROM jobs WHERE end_s IS NULL))"""


class Restored(NamedTuple):
    """What a restore has left for owners to look at."""

    held: int
    without_environment: int
    replaced: str | None
    """Where the store that was there is kept."""


class Pruned(NamedTuple):
    """What was deleted, or would be."""

    jobs: int
    logs: int
    log_bytes: int


def back_up(state: Path, target: Path) -> None:
    source = _existing(store_path(state))
    if target.exists() and (target.samefile(source) or not _is_store(target)):
        raise InputError("this is no earlier backup, so it is not overwritten", target)
    with _draft_of(source, target):
        pass


def restore(state: Path, backup: Path) -> Restored:
    path = store_path(state)
    if not _is_store(backup) or (path.exists() and path.samefile(backup)):
        raise InputError("this is not a backup of Shunter's store", backup)
    with suppress(InputError):
        if path.exists() and not Journal(state).last():
            # An earlier release's store begins its journal when it is opened.
            Database(state).close()
    with locked(state), _draft_of(backup, path) as db:
        migrate(db, backup)
        Journal(state).check_belongs(Reads(db).last_commit())
        replaced = _set_aside(path, db) if path.exists() else None
        for side_file in ("wal", "shm"):
            Path(f"{path}-{side_file}").unlink(missing_ok=True)
    with closing(Database(state, is_backup=True)) as database:
        reads = Reads(database.connection)
        waiting = [task for task in reads.live() if not task.submission.origin]
        whole = reads.stored_bytes()
    held = sum(task.error == RESTORED for task in waiting)
    return Restored(held, sum(task.submission.number not in whole for task in waiting), replaced)


def prune(state: Path, before_s: float, *, dry_run: bool) -> Pruned:
    """Jobs that ended before then go, with their logs, unless a job still depends on them."""
    path = _existing(store_path(state))
    with _explained(path), closing(sqlite3.connect(path, timeout=60)) as db:
        old = dict(db.execute(_OLD, (before_s,)))
        logs = [log for log in _logs(state) if _submission_of(log) in old]
        found = Pruned(sum(old.values()), len(logs), sum(log.lstat().st_size for log in logs))
        if dry_run:
            return found
        # These go first, as deleting rows needs room on the disk.
        for log in logs:
            log.unlink(missing_ok=True)
        # A restore needs the journal to know of every job that may still be running.
        Journal(state).prune(min(before_s, db.execute(_OLDEST_LIVE).fetchone()[0] or before_s), old)
        for setting in ("secure_delete = ON", "wal_autocheckpoint = 0"):
            db.execute(f"PRAGMA {setting}")
        tables = ["jobs", *["steps"] * ((version_of(db) or 0) > 2)]
        numbers = [(number,) for number in old]
        for at in range(0, len(numbers), _BATCH):
            batch = numbers[at : at + _BATCH]
            with db:
                for table in tables:
                    db.executemany(f"DELETE FROM {table} WHERE submission = ?", batch)
                db.executemany("DELETE FROM submissions WHERE id = ?", batch)
            time.sleep(_PAUSE_S)
    return found


@contextmanager
def _draft_of(source: Path, target: Path) -> Iterator[sqlite3.Connection]:
    """A private, checked copy of a store. It takes the target's place only if all goes well."""
    file, name = mkstemp(prefix=f"{target.name}.", dir=_existing(target.absolute().parent))
    try:
        with _explained(source), closing(sqlite3.connect(name)) as copy:
            with closing(read_only(source)) as original:
                original.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            if (verdict := copy.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(f"it is damaged ({verdict[:200]})")
            yield copy
        os.fsync(file)
        Path(name).replace(target)
    finally:
        os.close(file)
        Path(name).unlink(missing_ok=True)


def _set_aside(path: Path, successor: sqlite3.Connection) -> str:
    """If it can still be read, it hands on what was learned, which the journal does not hold."""
    kept = Path(f"{path}.replaced-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path)) as old:
        lessons = old.execute("SELECT * FROM learned")
        with successor:
            successor.executemany("REPLACE INTO learned VALUES (?, ?)", lessons)
    path.rename(kept)
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(kept)) as old, old:
        old.execute("PRAGMA secure_delete = ON")
        old.execute("DELETE FROM environments")
    return str(kept)


def _is_store(path: Path) -> bool:
    with (
        suppress(sqlite3.DatabaseError),
        closing(read_only(_existing(path), without_wal=True)) as db,
    ):
        return version_of(db) is not None
    return False


def _existing(path: Path) -> Path:
    """Raises OSError with the cause."""
    path.stat()
    return path


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise InputError(str(error), path) from None


def _logs(state: Path) -> list[Path]:
    folders = ("logs", "logs/samples", "slurm-logs")
    return [path for folder in folders for path in (state / folder).glob("[0-9]*")]


def _submission_of(log: Path) -> int:
    return int("".join(takewhile(str.isdecimal, log.name)))
