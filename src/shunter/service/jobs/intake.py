"""Checks submissions, and stores those that arrive together in one commit."""

import json
import os
from collections.abc import Callable, Sequence
from hashlib import sha256
from sqlite3 import Connection

from shunter.engine.engine import Engine
from shunter.formats.jobs.description import JobDescription
from shunter.model.errors import InputError
from shunter.model.events import JobSubmitted
from shunter.service.access import Caller, team_for
from shunter.service.answers import Receipt
from shunter.service.errors import NEVER, Conflict, Declined, Forbidden, Unavailable, Unrunnable
from shunter.service.jobs.register import Notice, Register
from shunter.service.jobs.tasks import NO_TASK, Fate, Submission, Task
from shunter.service.setup import Setup
from shunter.service.store import writes
from shunter.service.store.database import Database
from shunter.service.store.reads import Reads

MAX_LIVE_JOBS = 200_000


class Intake:
    """Where a description becomes a submission."""

    def __init__(
        self, setup: Setup, database: Database, register: Register, engine: Callable[[], Engine]
    ) -> None:
        self._setup, self._database = setup, database
        self._register, self._engine = register, engine
        self._reads = Reads(database.connection)

    def check(self, caller: Caller, description: JobDescription) -> Submission:
        """Raises unless it could run here. The result has no number yet."""
        runs_as_user = self._setup.batch_site or not self._setup.site
        if runs_as_user and os.geteuid() not in (0, caller.uid):
            raise Forbidden("this service is not root, so it runs only its owner's jobs")
        team = team_for(caller, description, self._setup.settings.teams)
        body = description.with_environments({})
        body = body.model_copy(update={"array": description.array[:1], "key": None})
        size = len(description.array) or 1
        submission = Submission(0, caller.uid, caller.name, team, self._register.now_s, size, body)
        submission.goes_by_name = self._setup.names_are_ids
        batch_site = self._setup.batch_site
        if batch_site and batch_site.only_advises:
            raise Unrunnable("this service only advises; use sbatch, or start it with --no-shadow")
        if bool(body.image) != bool(self._setup.site and not batch_site):
            cause = "runs no images" if body.image else "runs only images; give --image"
            raise Unrunnable(f"this service {cause}")
        try:
            submission.job = self._setup.bind(submission)
        except InputError as error:
            raise Unrunnable(str(error)) from None
        if refusal := self._engine().refusal(submission.job):
            kinds = [kind.lower() for kind in body.kinds]
            cause = self._setup.describe_refusal(submission.job, kinds, refusal.quota)
            raise Unrunnable(NEVER + cause)
        for each in body.dependencies:
            if self._reads.finished_well(each.job) is None:
                raise Unrunnable(f"it depends on job {each.job}, and there is no such job")
        return submission

    def accept(
        self, batch: Sequence[tuple[Caller, JobDescription]], trouble: str
    ) -> list[Receipt | Declined]:
        """With `trouble` in the store, only repeats of stored submissions succeed."""
        register, tasks = self._register, list[Task]()
        answers: list[Receipt | Declined] = []
        try:
            with self._database.transaction() as db:
                for caller, description in batch:
                    try:
                        answers.append(self._add(db, caller, description, tasks, trouble))
                    except Declined as error:
                        answers.append(error)
        except Unavailable as error:
            register.counters.store_failures += 1
            return [Unavailable(f"the job is not accepted: {error}") for _ in batch]
        register.counters.submitted += len(tasks)
        for submission, task in {task.submission: task for task in tasks}.items():
            who = {"user": submission.user, "team": submission.team, "name": submission.name}
            register.log(
                "submitted",
                job=submission.id,
                tasks=submission.size,
                request=submission.request,
                **who,
            )
            register.outbox.notices.append(Notice(task, JobSubmitted(submission.job)))
        register.unlisted += tasks if self._setup.site else []
        register.enter(tasks, self._reads.finished_well)
        return answers

    def _add(
        self,
        db: Connection,
        caller: Caller,
        description: JobDescription,
        added: list[Task],
        trouble: str,
    ) -> Receipt:
        key = description.key or None
        digest = _digest(description) if key else None
        if key and (earlier := self._reads.by_key(caller.uid, key)):
            number, size, stored_digest = earlier
            if digest != stored_digest:
                raise Conflict(f"this key was used for job {number}, which is a different one")
            return Receipt(str(number), size, repeated=True)
        if trouble:
            raise Unavailable(f"the job is not accepted: {trouble}")
        submission = self.check(caller, description)
        if len(self._register.tasks) + len(added) + submission.size > MAX_LIVE_JOBS:
            raise Unavailable(f"the queue is full: it holds at most {MAX_LIVE_JOBS:,} jobs")
        submission.number = self._register.next_number(self._reads.last_number())
        writes.add_submission(db, submission, key, digest)
        writes.add_environments(db, submission.number, description.environments())
        body = submission.description
        fate = Fate.HELD if body.hold else None
        eligible_s = None if fate or body.dependencies or body.throttle else submission.submit_s
        indexes = sorted(description.array) or [NO_TASK]
        tasks = [Task(submission, index, fate, eligible_s) for index in indexes]
        writes.put_jobs(db, tasks)
        added += tasks
        return Receipt(submission.id, submission.size)


def _digest(description: JobDescription) -> bytes:
    """A retry from another shell is the same job, though its environment differs a little."""
    fields = description.model_dump(
        mode="json", exclude_defaults=True, exclude={"env", "extra_env"}
    )
    return sha256(json.dumps(fields, sort_keys=True).encode()).digest()
