"""What is written to the store. Each function belongs in a transaction."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from sqlite3 import Connection

from pydantic import TypeAdapter

from shunter.formats.jobs.description import Environments
from shunter.model.cluster import Cluster
from shunter.model.commands import Start
from shunter.service.jobs.tasks import Submission, Task, TaskRun

DAY_S = 86400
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
_PUT_JOB = (
    f"REPLACE INTO jobs (submission, task, {', '.join(JOB_FIELDS)})"
    f" VALUES (?, ?{', ?' * len(JOB_FIELDS)})"
)
_ADD_SUBMISSION = "INSERT INTO submissions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_ADD_USE = """INSERT INTO usage VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (day, user, team, kind) DO UPDATE SET device_s = device_s + excluded.device_s"""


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
    usage: defaultdict[tuple[int, str, str, str], float] = field(
        default_factory=lambda: defaultdict(float)
    )

    def __bool__(self) -> bool:
        return bool(self.tasks or self.runs or self.drained)

    def charge(self, submission: Submission, start: Start, start_s: float, end_s: float) -> None:
        for day, held_s in _by_day(start_s, end_s):
            self.usage[day, submission.user, submission.team, start.config.kind] += (
                held_s * start.config.size
            )


def add_submission(
    db: Connection, new: Submission, key: str | None = None, digest: bytes | None = None
) -> None:
    body = new.description.model_dump_json(exclude_defaults=True)
    own = new.number, new.uid, new.user, new.team, new.submit_s, new.size, body, key, digest
    db.execute(_ADD_SUBMISSION, (*own, new.origin, new.origin and new.request))


def add_environments(db: Connection, number: int, environments: Environments) -> None:
    db.execute("INSERT INTO environments VALUES (?, ?)", (number, json.dumps(environments)))


def put_jobs(db: Connection, tasks: Iterable[Task]) -> None:
    db.executemany(_PUT_JOB, map(_job_row, tasks))


def save(db: Connection, changes: UnsavedChanges, cluster: Cluster) -> None:
    for arrival in changes.submissions:
        add_submission(db, arrival)
    put_jobs(db, changes.tasks)
    over = {(task.submission.number,) for task in changes.tasks if not task.submission.live}
    db.executemany("DELETE FROM environments WHERE submission = ?", over)
    for run_id, run in changes.runs.items():
        if run:
            nodes = json.dumps([cluster.nodes[slot.node].name for slot in run.start.placement])
            row = (
                run_id,
                STARTS.dump_json(run.start).decode(),
                nodes,
                run.start_s,
                run.stopping,
            )
            db.execute("REPLACE INTO runs VALUES (?, ?, ?, ?, ?)", row)
        else:
            db.execute("DELETE FROM runs WHERE id = ?", (run_id,))
    if changes.runs:
        db.execute("UPDATE next_run SET id = :id WHERE id < :id", {"id": max(changes.runs) + 1})
    db.executemany(_ADD_USE, [(*key, used_s) for key, used_s in changes.usage.items()])
    for node, note in changes.drained.items():
        if note is None:
            db.execute("DELETE FROM drained WHERE node = ?", (node,))
        else:
            db.execute("REPLACE INTO drained VALUES (?, ?)", (node, note))


def _by_day(start_s: float, end_s: float) -> Iterator[tuple[int, float]]:
    for day in range(int(start_s // DAY_S), int(end_s // DAY_S) + 1):
        yield day, min(end_s, (day + 1) * DAY_S) - max(start_s, day * DAY_S)
