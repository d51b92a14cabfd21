"""The store's format. A change is a new step at the end: released steps are never edited."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from shunter.model.errors import InputError
from shunter.service.store.journal import Rows

_APPLICATION_ID = int.from_bytes(b"SHNT")

_FIRST_VERSION = 2

STEPS = (
    """
    CREATE TABLE submissions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        uid INTEGER NOT NULL,
        user TEXT NOT NULL,
        team TEXT NOT NULL,
        submit_s REAL NOT NULL,
        tasks INTEGER NOT NULL,
        body TEXT NOT NULL,
        key TEXT,
        digest BLOB,
        origin TEXT,
        request TEXT
    );
    CREATE UNIQUE INDEX keys ON submissions (uid, key) WHERE key IS NOT NULL;
    CREATE TABLE environments (submission INTEGER PRIMARY KEY, by_kind TEXT NOT NULL);
    CREATE TABLE jobs (
        submission INTEGER NOT NULL,
        task INTEGER NOT NULL,
        fate TEXT,
        eligible_s REAL,
        start_s REAL,
        end_s REAL,
        ran_s REAL NOT NULL,
        served_s REAL NOT NULL,
        done REAL,
        runs INTEGER NOT NULL,
        preemptions INTEGER NOT NULL,
        retries_used INTEGER NOT NULL,
        exit_code INTEGER,
        error TEXT NOT NULL,
        kind TEXT,
        devices TEXT NOT NULL,
        PRIMARY KEY (submission, task)
    ) WITHOUT ROWID;
    CREATE INDEX ends ON jobs (end_s);
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        start TEXT NOT NULL,
        nodes TEXT NOT NULL,
        start_s REAL NOT NULL,
        stopping INTEGER NOT NULL
    );
    CREATE TABLE next_run (id INTEGER NOT NULL);
    INSERT INTO next_run VALUES (1);
    CREATE TABLE usage (
        day INTEGER NOT NULL,
        user TEXT NOT NULL,
        team TEXT NOT NULL,
        kind TEXT NOT NULL,
        device_s REAL NOT NULL,
        PRIMARY KEY (day, user, team, kind)
    ) WITHOUT ROWID;
    CREATE TABLE drained (node TEXT PRIMARY KEY, note TEXT NOT NULL);
    """,
    # The last update keeps the names of existing logs, as %j, %A and %a were the only symbols.
    """
    CREATE TABLE last_commit (entry TEXT NOT NULL);
    CREATE TABLE steps (
        submission INTEGER NOT NULL,
        task INTEGER,
        time_s REAL NOT NULL,
        event TEXT NOT NULL,
        devices TEXT,
        outcome TEXT,
        cause TEXT
    );
    CREATE INDEX steps_of_jobs ON steps (submission, task);
    CREATE TABLE learned (subject TEXT PRIMARY KEY, lesson TEXT NOT NULL);
    UPDATE submissions SET digest = lower(hex(digest)) WHERE digest IS NOT NULL;
    UPDATE submissions SET body = json_set(body, '$.output', replace(replace(replace(replace(
        replace(replace(json_extract(body, '$.output'), '%%', '%' || char(1)), '%', '%%'),
        '%%j', '%j'), '%%A', '%A'), '%%a', '%a'), char(1), ''))
    WHERE json_extract(body, '$.output') IS NOT NULL;
    """,
    """
    ALTER TABLE usage RENAME COLUMN day TO hour;
    UPDATE usage SET hour = 24 * hour;
    ALTER TABLE usage ADD COLUMN measured_s REAL NOT NULL DEFAULT 0;
    ALTER TABLE usage ADD COLUMN used_s REAL NOT NULL DEFAULT 0;
    """,
)


def migrated(change: Rows) -> Rows:
    """A change in the journal, whichever version of the store it was made in."""
    if (change.table, change.columns[0]) != ("usage", "day"):
        return change
    rows = [(24 * day, *rest) for day, *rest in change.rows]
    return Rows(table="usage", columns=("hour", *change.columns[1:]), rows=rows)


def version_of(connection: sqlite3.Connection) -> int | None:
    """None unless it is a store."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    (owner,) = connection.execute("PRAGMA application_id").fetchone()
    return version if owner == _APPLICATION_ID and version >= _FIRST_VERSION else None


def migrate(connection: sqlite3.Connection, path: Path, steps: Sequence[str] = STEPS) -> None:
    """Bring a store up to date, wholly or not at all. Each step after the first adds a version."""
    version = version_of(connection) or 0
    tables = connection.execute("SELECT 1 FROM sqlite_master").fetchone()
    latest, is_empty = _FIRST_VERSION + len(steps) - 1, not tables
    if not is_empty and not version:
        raise InputError("this database is not a store of Shunter's", path)
    if version > latest:
        cause = f"its format is {version}, and this release knows up to {latest}"
        raise InputError(f"{cause}; upgrade Shunter", path)
    if due := steps if is_empty else steps[version - _FIRST_VERSION + 1 :]:
        marks = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {latest}"
        with connection:
            connection.executescript(";".join(["BEGIN IMMEDIATE", *due, marks]))
