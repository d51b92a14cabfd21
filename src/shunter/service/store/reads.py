"""What is read from the store."""

import json
import re
from collections.abc import Iterator
from sqlite3 import Connection
from typing import NamedTuple

from shunter.formats.jobs.description import JOB_ID, Environments, JobDescription
from shunter.model.commands import Start
from shunter.service.jobs.tasks import Fate, Submission, Task
from shunter.service.store.journal import Entry
from shunter.service.store.writes import DAY_S, JOB_FIELDS, STARTS, JobStep, Use

_JOBS = f"""SELECT id, uid, user, team, submit_s, tasks, body, origin, request, task,
    {", ".join(JOB_FIELDS)} FROM jobs JOIN submissions ON id = submission"""
_IN_ORDER = "ORDER BY submission, task"


class StoredRun(NamedTuple):
    """A run whose end is not stored."""

    start: Start
    nodes: list[str]
    """By name, as their indexes change with the cluster."""
    start_s: float
    stopping: bool


class DailyUse(NamedTuple):
    """What one user had of one kind on one day."""

    day: int
    user: str
    team: str
    kind: str
    device_s: float


class Reads:
    """The queries, on one connection."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def live(self) -> Iterator[Task]:
        return self._tasks(f"{_JOBS} WHERE end_s IS NULL {_IN_ORDER}")

    def named(self, job_id: str) -> Iterator[Task]:
        """One job, or all the tasks of an array."""
        where, values = _selection(job_id)
        return self._tasks(f"{_JOBS} WHERE {where} {_IN_ORDER}", *values)

    def finished_well(self, job_id: str) -> bool | None:
        """Whether all that have ended under this id have finished. None if there is no such job."""
        where, values = _selection(job_id)
        query = f"SELECT min(end_s IS NULL OR fate = 'finished') FROM jobs WHERE {where}"
        (verdict,) = self._db.execute(query, values).fetchone()
        return None if verdict is None else bool(verdict)

    def latest(
        self, limit: int | None, user: str | None = None, since_s: float | None = None
    ) -> Iterator[Task]:
        """The last to end, the oldest first."""
        chosen = "WHERE end_s >= ? AND user = coalesce(?, user) ORDER BY end_s DESC LIMIT ?"
        values = since_s or 0.0, user, -1 if limit is None else limit
        return self._tasks(f"SELECT * FROM ({_JOBS} {chosen}) ORDER BY end_s, id, task", *values)

    def newest_first(self, limit: int) -> Iterator[Task]:
        """Of those that have ended."""
        return self._tasks(f"{_JOBS} WHERE end_s >= 0 ORDER BY end_s DESC LIMIT ?", limit)

    def by_key(self, uid: int, key: str) -> tuple[int, int, str] | None:
        """A submission's number, size and digest."""
        query = "SELECT id, tasks, digest FROM submissions WHERE uid = ? AND key = ?"
        found: tuple[int, int, str] | None = self._db.execute(query, (uid, key)).fetchone()
        return found

    def environments(self, submission: Submission) -> Environments:
        query = "SELECT by_kind FROM environments WHERE submission = ?"
        row = self._db.execute(query, (submission.number,)).fetchone()
        found: Environments = json.loads(row[0]) if row else {}
        return found

    def stored_bytes(self) -> dict[int, int]:
        """For each submission that has its environments."""
        query = """SELECT id, length(by_kind) + length(body)
            FROM environments JOIN submissions ON id = submission"""
        return dict(self._db.execute(query))

    def steps(self, task: Task, limit: int) -> list[JobStep]:
        """The latest, the oldest first."""
        query = """SELECT * FROM steps WHERE submission = ? AND (task = ? OR task IS NULL)
            ORDER BY rowid DESC LIMIT ?"""
        rows = self._db.execute(query, (task.submission.number, task.index, limit)).fetchall()
        return [JobStep(*row) for row in reversed(rows)]

    def has_step(self, task: Task, event: str) -> bool:
        query = "SELECT 1 FROM steps WHERE submission = ? AND task = ? AND event = ?"
        return bool(self._db.execute(query, (task.submission.number, task.index, event)).fetchone())

    def last_commit(self) -> Entry | None:
        has_table = self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'last_commit'")
        row = has_table.fetchall() and self._db.execute("SELECT entry FROM last_commit").fetchone()
        return Entry.model_validate_json(row[0]) if row else None

    def lessons(self) -> dict[str, str]:
        return dict(self._db.execute("SELECT subject, lesson FROM learned"))

    def latest_instant_s(self) -> float:
        query = """SELECT max(instant) FROM (
            SELECT max(end_s) AS instant FROM jobs UNION ALL SELECT max(start_s) FROM runs
            UNION ALL SELECT max(submit_s, coalesce(eligible_s, 0), coalesce(start_s, 0))
            FROM jobs JOIN submissions ON id = submission WHERE end_s IS NULL)"""
        return self._db.execute(query).fetchone()[0] or 0.0

    def runs(self) -> list[StoredRun]:
        rows = self._db.execute("SELECT start, nodes, start_s, stopping FROM runs ORDER BY id")
        return [
            StoredRun(STARTS.validate_json(start), json.loads(nodes), start_s, bool(stopping))
            for start, nodes, start_s, stopping in rows
        ]

    def last_number(self) -> int:
        """Of all submissions ever stored, even if that one has been pruned."""
        return int(self._db.execute("SELECT total(seq) FROM sqlite_sequence").fetchone()[0])

    def next_run_id(self) -> int:
        return int(self._db.execute("SELECT id FROM next_run").fetchone()[0])

    def drained(self) -> dict[str, str]:
        return dict(self._db.execute("SELECT node, note FROM drained"))

    def daily_usage(self, since_s: float) -> list[DailyUse]:
        query = """SELECT hour / 24 AS day, user, team, kind, total(device_s) FROM usage
            WHERE hour >= ? GROUP BY day, user, team, kind"""
        return [DailyUse(*row) for row in self._db.execute(query, (since_s // DAY_S * 24,))]

    def usage(self, hours: range) -> dict[tuple[str, str, str], Use]:
        """By user, team and kind."""
        query = """SELECT user, team, kind, total(device_s), total(measured_s), total(used_s)
            FROM usage WHERE hour >= ? AND hour < ? GROUP BY user, team, kind"""
        return {
            row[:3]: Use(*row[3:]) for row in self._db.execute(query, (hours.start, hours.stop))
        }

    def has_started(self, submission: Submission) -> bool:
        query = "SELECT 1 FROM jobs WHERE submission = ? AND start_s IS NOT NULL"
        return bool(self._db.execute(query, (submission.number,)).fetchone())

    def _tasks(self, query: str, *values: object) -> Iterator[Task]:
        """Neighbouring tasks of an array share their Submission."""
        submission = None
        for row in self._db.execute(query, values):
            number, uid, user, team, submit_s, size, body, origin, request, index, fate, *rest = row
            if not submission or submission.number != number:
                description = JobDescription.model_validate_json(body)
                submission = Submission(
                    number, uid, user, team, submit_s, size, description, origin
                )
                if request:
                    submission.request = request
            yield Task(submission, index, fate and Fate(fate), *rest)


def _selection(job_id: str) -> tuple[str, list[int]]:
    if not re.fullmatch(JOB_ID, job_id):
        return "0", []
    numbers = list(map(int, job_id.split("_")))
    return "submission = ?" + (" AND task = ?" if numbers[1:] else ""), numbers
