"""What is written to the store. Each function belongs in a transaction."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, dataclass, field
from operator import add, attrgetter
from sqlite3 import Connection
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from shunter.model.cluster import Cluster
from shunter.model.commands import Start
from shunter.service.jobs.tasks import Submission, Task, TaskRun
from shunter.service.store.journal import Rows

HOUR_S, DAY_S = 3600, 86400
JOB_FIELDS = (
    "fate",
    "eligible_s",
    "start_s",
    "end_s",
    "ran_s",
    "served_s",
    "done",
    "runs",
    "preemptions",
    "retries_used",
    "exit_code",
    "error",
    "kind",
    "devices",
)
STARTS = TypeAdapter(Start)

_job_row = attrgetter("submission.number", "index", *JOB_FIELDS)
_SUBMISSION_COLUMNS = (
    *("id", "uid", "user", "team", "submit_s", "tasks"),
    *("body", "key", "digest", "origin", "request"),
)
_USE_KEY, _USE_TOTALS = ("hour", "user", "team", "kind"), ("device_s", "measured_s", "used_s")
_USE_SO_FAR = """SELECT total(device_s), total(measured_s), total(used_s) FROM usage
    WHERE (hour, user, team, kind) = (?, ?, ?, ?)"""


@dataclass(slots=True)
class Use:
    """Device time that was held, the part of it that was measured, and the work seen in that."""

    device_s: float = 0.0
    measured_s: float = 0.0
    used_s: float = 0.0


class JobStep(NamedTuple):
    """An entry of the service's log about one job, as it is kept."""

    submission: int
    task: int | None
    """None if it is about all of an array."""
    time_s: float
    event: str
    devices: object = None
    outcome: object = None
    cause: object = None


class Commit:
    """A transaction. What goes through `put` and `delete` goes into the journal too."""

    def __init__(self, db: Connection) -> None:
        self.db = db
        self.changes: list[Rows] = []
        self.clock_step_s = 0.0
        self.environments: dict[int, str | None] = {}
        """By submission, with None for one that is deleted."""

    def put(self, table: str, columns: tuple[str, ...], rows: Iterable[tuple[Any, ...]]) -> None:
        self._make(Rows.model_construct(table=table, columns=columns, rows=list(rows)))

    def delete(self, table: str, column: str, keys: Iterable[object]) -> None:
        rows = [(key,) for key in keys]
        self._make(Rows.model_construct(table=table, columns=(column,), rows=rows, deleted=True))

    def _make(self, change: Rows) -> None:
        if change.rows:
            apply(self.db, change)
            self.changes.append(change)


def apply(db: Connection, change: Rows) -> None:
    columns, marks = ", ".join(change.columns), ", ".join("?" * len(change.columns))
    if change.deleted:
        db.executemany(f"DELETE FROM {change.table} WHERE ({columns}) = ({marks})", change.rows)
    else:
        db.executemany(f"REPLACE INTO {change.table} ({columns}) VALUES ({marks})", change.rows)


@dataclass
class UnsavedChanges:
    """What has happened in memory and is not yet stored."""

    submissions: list[Submission] = field(default_factory=list)
    """Of jobs that have arrived at a site."""
    tasks: dict[Task, None] = field(default_factory=dict)
    runs: dict[int, TaskRun | None] = field(default_factory=dict)
    """None for one that has ended."""
    drained: dict[str, str | None] = field(default_factory=dict)
    """A node's note, or None once it is undrained."""
    updated: dict[Submission, None] = field(default_factory=dict)
    usage: defaultdict[tuple[int, str, str, str], Use] = field(
        default_factory=lambda: defaultdict(Use)
    )
    """By hour, user, team and kind."""
    steps: list[JobStep] = field(default_factory=list)
    progress: dict[Task, None] = field(default_factory=dict)
    """This and the next are worth no commit of their own until a few seconds have passed."""
    lessons: dict[str, str | None] = field(default_factory=dict)
    """By subject, with None for one that is forgotten."""

    def __bool__(self) -> bool:
        return bool(self.tasks or self.runs or self.drained)

    def charge(self, submission: Submission, start: Start, start_s: float, end_s: float) -> None:
        for hour, held_s in _by_hour(start_s, end_s):
            key = hour, submission.user, submission.team, start.config.kind
            self.usage[key].device_s += held_s * start.config.size

    def note_use(self, task: Task, now_s: float, span_s: float, shares: list[float]) -> None:
        """`shares` say how busy each of its devices has been."""
        assert task.run
        whole, kind = task.submission, task.run.start.config.kind
        use = self.usage[int(now_s // HOUR_S), whole.user, whole.team, kind]
        use.measured_s += span_s * len(shares)
        use.used_s += span_s * sum(shares)


def add_submission(
    commit: Commit, new: Submission, key: str | None = None, digest: str | None = None
) -> None:
    body = new.description.model_dump_json(exclude_defaults=True)
    own = new.number, new.uid, new.user, new.team, new.submit_s, new.size, body, key, digest
    commit.put("submissions", _SUBMISSION_COLUMNS, [(*own, new.origin, new.origin and new.request)])


def add_environments(commit: Commit, number: int, environments: str) -> None:
    commit.db.execute("INSERT INTO environments VALUES (?, ?)", (number, environments))
    commit.environments[number] = environments


def put_jobs(commit: Commit, tasks: Iterable[Task]) -> None:
    commit.put("jobs", ("submission", "task", *JOB_FIELDS), map(_job_row, tasks))


def save(commit: Commit, changes: UnsavedChanges, cluster: Cluster) -> None:
    db = commit.db
    for arrival in changes.submissions:
        add_submission(commit, arrival)
    for each in changes.updated:
        keys = db.execute("SELECT key, digest FROM submissions WHERE id = ?", (each.number,))
        add_submission(commit, each, *keys.fetchone())
    put_jobs(commit, changes.tasks)
    over = {task.submission for task in changes.tasks if not task.submission.live}
    commit.environments = {each.number: None for each in over if not each.origin}
    db.executemany("DELETE FROM environments WHERE submission = ?", zip(commit.environments))
    _save_runs(commit, changes.runs, cluster)
    totals = [
        (*key, *map(add, astuple(use), db.execute(_USE_SO_FAR, key).fetchone()))
        for key, use in changes.usage.items()
    ]
    commit.put("usage", (*_USE_KEY, *_USE_TOTALS), totals)
    drained = changes.drained.items()
    commit.put("drained", ("node", "note"), (each for each in drained if each[1] is not None))
    commit.delete("drained", "node", (node for node, note in drained if note is None))
    commit.put("steps", JobStep._fields, map(tuple, changes.steps))
    progress = [(task.done, task.submission.number, task.index) for task in changes.progress]
    db.executemany("UPDATE jobs SET done = ? WHERE submission = ? AND task = ?", progress)
    lessons = changes.lessons.items()
    db.executemany("REPLACE INTO learned VALUES (?, ?)", [each for each in lessons if each[1]])
    db.executemany("DELETE FROM learned WHERE subject = ?", [(k,) for k, v in lessons if not v])


def put_live_jobs_again(commit: Commit) -> None:
    """It changes nothing but the journal."""
    live = "IN (SELECT submission FROM jobs WHERE end_s IS NULL)"
    for table, chosen in {
        "submissions": f"id {live}",
        "jobs": f"submission {live}",
        "runs": "1",
    }.items():
        rows = commit.db.execute(f"SELECT * FROM {table} WHERE {chosen}")
        commit.put(table, tuple(column[0] for column in rows.description), rows.fetchall())


def shift_instants(commit: Commit, step_s: float, now_s: float) -> None:
    """The clock has been set. Jobs under way keep their ages, and none ends in the future."""
    commit.clock_step_s = step_s
    db, values = commit.db, {"step": step_s, "now": now_s, "hour": now_s // HOUR_S}
    chosen = "SELECT DISTINCT submission FROM jobs WHERE end_s IS NULL OR end_s > :now"
    numbers = [(step_s, number) for (number,) in db.execute(chosen, values)]
    instants = ", ".join(f"{name} = {name} + ?1" for name in ("eligible_s", "start_s", "end_s"))
    db.executemany(f"UPDATE jobs SET {instants} WHERE submission = ?2", numbers)
    db.executemany("UPDATE submissions SET submit_s = submit_s + ? WHERE id = ?", numbers)
    db.executemany("UPDATE steps SET time_s = time_s + ? WHERE submission = ?", numbers)
    db.execute("UPDATE runs SET start_s = start_s + :step", values)
    db.execute(
        f"""INSERT INTO usage SELECT :hour, user, team, kind, {", ".join(_USE_TOTALS)}
        FROM usage WHERE hour > :hour ON CONFLICT (hour, user, team, kind)
        DO UPDATE SET {", ".join(f"{it} = {it} + excluded.{it}" for it in _USE_TOTALS)}""",
        values,
    )
    db.execute("DELETE FROM usage WHERE hour > :hour", values)


def _save_runs(commit: Commit, runs: Mapping[int, TaskRun | None], cluster: Cluster) -> None:
    rows = [
        (
            run_id,
            STARTS.dump_json(run.start).decode(),
            json.dumps([cluster.nodes[slot.node].name for slot in run.start.placement]),
            run.start_s,
            run.stopping,
        )
        for run_id, run in runs.items()
        if run
    ]
    commit.put("runs", ("id", "start", "nodes", "start_s", "stopping"), rows)
    commit.delete("runs", "id", (run_id for run_id, run in runs.items() if not run))
    if runs:
        commit.db.execute("UPDATE next_run SET id = :id WHERE id < :id", {"id": max(runs) + 1})


def _by_hour(start_s: float, end_s: float) -> Iterator[tuple[int, float]]:
    for hour in range(int(start_s // HOUR_S), int(end_s // HOUR_S) + 1):
        yield hour, min(end_s, (hour + 1) * HOUR_S) - max(start_s, hour * HOUR_S)
