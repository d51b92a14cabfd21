"""Brings a store that is behind its state folder up to date, as after a restore.

Where the journal has the commits since, they are made again. Where it lacks some, any job that had
not ended may have run meanwhile, so it is held for its owner to judge.
"""

import re
from pathlib import Path
from sqlite3 import Connection

from shunter.service.jobs.tasks import RESTORED, Fate
from shunter.service.store.journal import Entry, Journal
from shunter.service.store.reads import Reads
from shunter.service.store.writes import Commit, apply, shift_instants

_IDS_SKIPPED = 1_000_000
"""When nothing tells how many were given out after the backup."""

_RUNNING = "SELECT json_extract(start, '$.job_id') FROM runs"
_JOB_ID = "submission || CASE WHEN task < 0 THEN '' ELSE '_' || task END"
_LIVE = "SELECT submission FROM jobs WHERE end_s IS NULL"
_HOLD = f"""UPDATE jobs SET error = :cause,
    fate = CASE WHEN {_JOB_ID} IN ({_RUNNING}) THEN fate ELSE coalesce(fate, :held) END
    WHERE end_s IS NULL AND fate IS NOT :cancelled
    AND submission IN (SELECT id FROM submissions WHERE origin IS NULL)"""
_KEEP_ENVIRONMENT = "INSERT OR IGNORE INTO environments SELECT ?1, ?2 WHERE json_valid(?2)"
_TIDY = (
    "DELETE FROM jobs WHERE submission NOT IN (SELECT id FROM submissions)",
    f"""DELETE FROM runs WHERE id NOT IN (
        SELECT max(id) FROM runs GROUP BY json_extract(start, '$.job_id')
    ) OR json_extract(start, '$.job_id') NOT IN (SELECT {_JOB_ID} FROM jobs WHERE end_s IS NULL)""",
    f"DELETE FROM environments WHERE submission NOT IN ({_LIVE})",
    # Such a job cannot start, and its owner must be able to submit it again under its key.
    f"""UPDATE submissions SET key = NULL WHERE id IN ({_LIVE})
    AND id NOT IN (SELECT submission FROM environments)
    AND id NOT IN (SELECT submission FROM jobs WHERE runs > 0)""",
)


def catch_up(db: Connection, own: Entry | None, journal: Journal, state: Path) -> int | None:
    """`own` is the store's last commit. Gives the number of its next, if it was behind."""
    reads, last = Reads(db), journal.last()
    journal.check_belongs(own)
    number, last_job, next_run = own.number if own else 0, reads.last_number(), reads.next_run_id()
    if last and last.number > number:
        # Before the journal began, a store could change without a trace.
        has_gap = not own
        for entry in journal.after(number):
            if has_gap or entry.number != number + 1:
                _hold_all(db)
            for rows in entry.changes:
                apply(db, rows)
            if entry.clock_step_s:
                shift_instants(Commit(db), entry.clock_step_s, entry.clock.wall_s)
            number, has_gap = entry.number, False
        last_job, next_run = max(last_job, last.last_job), max(next_run, last.next_run)
    elif not last and (own or _last_logged(state) > last_job):
        _hold_all(db)
        last_job = max(_last_logged(state), last_job + _IDS_SKIPPED * bool(own))
        # The gap tells a second restore of this backup what this one has found.
        number, next_run = number + 1, next_run + _IDS_SKIPPED
    else:
        return None
    for submission, path in journal.kept_environments().items():
        db.execute(_KEEP_ENVIRONMENT, (submission, path.read_text(errors="replace")))
    for statement in _TIDY:
        db.execute(statement)
    db.execute("DELETE FROM sqlite_sequence")
    db.execute("INSERT INTO sqlite_sequence VALUES ('submissions', ?)", (last_job,))
    db.execute("UPDATE next_run SET id = ?", (next_run,))
    return number + 1


def _hold_all(db: Connection) -> None:
    db.execute(_HOLD, {"cause": RESTORED, "held": Fate.HELD, "cancelled": Fate.CANCELLED})


def _last_logged(state: Path) -> int:
    numbers = (re.match("[0-9]{1,15}", path.name) for path in state.glob("*logs/*"))
    return max((int(number[0]) for number in numbers if number), default=0)
