"""Brings a store that is behind its state folder up to date, as after a restore.

Where the journal has the commits since, they are made again. Where it lacks some, any job that had
not ended may have run meanwhile, so it is held for its owner to judge.
"""

import re
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from shunter.service.jobs.tasks import RESTORED, Fate
from shunter.service.store.journal import Journal, Lineage
from shunter.service.store.reads import Reads
from shunter.service.store.schema import migrated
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
    "DELETE FROM steps WHERE submission NOT IN (SELECT id FROM submissions)",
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


class Position(NamedTuple):
    """Where a store stands once it has caught up."""

    lineage: Lineage | None
    """None if its journal is to begin now."""
    number: int
    was_restored: bool


def catch_up(db: Connection, journal: Journal, state: Path, is_backup: bool) -> Position:
    """`is_backup` says that this is known to be a restore. Otherwise that has to be inferred."""
    reads, last = Reads(db), journal.last()
    journal.check_belongs(own := reads.last_commit())
    number, last_job, next_run = own.number if own else 0, reads.last_number(), reads.next_run_id()
    if last and not own and (last_job > last.store.last_job or next_run > last.store.next_run):
        # An earlier release has gone on from a backup, and has used the journal's ids again.
        journal.set_aside()
        last_job, next_run, last = max(last_job, last.last_job), max(next_run, last.next_run), None
        is_in_doubt = is_backup
    elif last:
        is_in_doubt = is_backup and number > last.number + 1
    else:
        is_in_doubt = bool(own or is_backup or _do_logs_tell_of_more(reads, state))
    is_behind = bool(last and last.number > number)
    if last and is_behind:
        # Before the journal began, a store could change without a trace.
        has_gap = not own
        for entry in journal.after(number):
            if has_gap or entry.number != number + 1:
                _hold_all(db)
            for rows in entry.changes:
                apply(db, migrated(rows))
            if entry.clock_step_s:
                shift_instants(Commit(db), entry.clock_step_s, entry.clock.wall_s)
            number, has_gap = entry.number, False
        last_job, next_run = max(last_job, last.last_job), max(next_run, last.next_run)
    if is_in_doubt := is_in_doubt or journal.was_copied_in_use():
        _hold_all(db)
        skipped = _IDS_SKIPPED if own or is_backup else 0
        last_job, next_run = max(_last_logged(state), last_job + skipped), next_run + _IDS_SKIPPED
    pruned = zip(journal.pruned())
    had_pruned = db.executemany("DELETE FROM submissions WHERE id = ?", pruned).rowcount > 0
    if not (is_in_doubt or is_behind or had_pruned or last_job > reads.last_number()):
        return Position(last.store if last else None, number, was_restored=False)
    for submission, path in journal.kept_environments().items():
        db.execute(_KEEP_ENVIRONMENT, (submission, path.read_text(errors="replace")))
    for statement in _TIDY:
        db.execute(statement)
    db.execute("DELETE FROM sqlite_sequence")
    db.execute("INSERT INTO sqlite_sequence VALUES ('submissions', ?)", (last_job,))
    db.execute("UPDATE next_run SET id = ?", (next_run,))
    return Position(last.store if last else None, number, was_restored=True)


def _hold_all(db: Connection) -> None:
    db.execute(_HOLD, {"cause": RESTORED, "held": Fate.HELD, "cancelled": Fate.CANCELLED})


def _do_logs_tell_of_more(reads: Reads, state: Path) -> bool:
    """For a store of the release that kept no journal."""
    runs = state / "runs" / "v1"
    ended = {
        run.start.job_id for run in reads.runs() if not (runs / str(run.start.run_id)).exists()
    }
    logs = (state / "logs" / f"{it.id}.log" for it in reads.live() if it.id in ended or not it.runs)
    has_output = any(log.exists() and log.stat().st_size for log in logs)
    return has_output or _last_logged(state) > reads.last_number()


def _last_logged(state: Path) -> int:
    numbers = (re.match("[0-9]{1,15}", path.name) for path in state.glob("*logs/*"))
    return max((int(number[0]) for number in numbers if number), default=0)
