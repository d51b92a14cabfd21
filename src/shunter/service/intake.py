"""Checks submissions, and stores those that arrive together in one commit."""

import json
import os
from collections.abc import Callable, Sequence
from hashlib import sha256
from sqlite3 import Connection

from shunter.backends.request import BEST_AVAILABLE
from shunter.engine.engine import Engine
from shunter.model.errors import InputError
from shunter.service.access import Caller, team_for
from shunter.service.binding import environments_of, without_secrets
from shunter.service.errors import Conflict, Forbidden, Refused, ServiceError, Unavailable
from shunter.service.register import Register
from shunter.service.setup import Setup
from shunter.service.store import writes
from shunter.service.store.database import Database
from shunter.service.store.reads import Reads
from shunter.service.submission import Submission
from shunter.service.tasks import NO_TASK, Fate, Spec, Task
from shunter.service.views import Receipt

MAX_LIVE_JOBS = 200_000


class Intake:
    def __init__(
        self, setup: Setup, database: Database, register: Register, engine: Callable[[], Engine]
    ) -> None:
        self._setup, self._database, self._register, self._engine = (
            setup,
            database,
            register,
            engine,
        )
        self._reads = Reads(database.connection)

    def check(self, caller: Caller, submission: Submission) -> Spec:
        """Raises unless it could run here. The result has no number yet."""
        runs_as_user = self._setup.batch_site or not self._setup.site
        if runs_as_user and os.geteuid() not in (0, caller.uid):
            raise Forbidden("this service is not root, so it runs only its owner's jobs")
        team = team_for(caller, submission, self._setup.settings.teams)
        body, size = without_secrets(submission), len(submission.array) or 1
        spec = Spec(0, caller.uid, caller.name, team, self._register.now_s, size, body)
        batch_site = self._setup.batch_site
        if batch_site and batch_site.only_advises:
            raise Refused("this service only advises; use sbatch, or start it with --no-shadow")
        if bool(body.image) != bool(self._setup.site and not batch_site):
            cause = "runs no images" if body.image else "runs only images; give --image"
            raise Refused(f"this service {cause}")
        try:
            spec.bound = self._setup.bind(spec)
        except InputError as error:
            raise Refused(str(error)) from None
        if refusal := self._engine().refusal(spec.bound.job):
            kinds = [kind.lower() for kind in body.kinds] or [BEST_AVAILABLE]
            cause = self._setup.describe_refusal(spec.bound.job, kinds, refusal.quota)
            raise Refused(f"it can never run here: {cause}")
        for each in body.dependencies:
            if self._reads.finished_well(each.job) is None:
                raise Refused(f"it depends on job {each.job}, and there is no such job")
        return spec

    def accept(
        self, batch: Sequence[tuple[Caller, Submission]], trouble: str
    ) -> list[Receipt | ServiceError]:
        """With `trouble` in the store, only repeats of stored submissions succeed."""
        register, tasks = self._register, list[Task]()
        answers: list[Receipt | ServiceError] = []
        try:
            with self._database.transaction() as db:
                for caller, submission in batch:
                    try:
                        answers.append(self._add(db, caller, submission, tasks, trouble))
                    except ServiceError as error:
                        answers.append(error)
        except Unavailable as error:
            register.counters.store_failures += 1
            return [Unavailable(f"the job is not accepted: {error}") for _ in batch]
        register.counters.submitted += len(tasks)
        for spec in dict.fromkeys(task.spec for task in tasks):
            who = {"user": spec.user, "team": spec.team, "name": spec.name}
            register.log("submitted", job=spec.id, tasks=spec.size, request=spec.request, **who)
        register.unlisted += tasks if self._setup.site else []
        register.enter(tasks, self._reads.finished_well)
        return answers

    def _add(
        self,
        db: Connection,
        caller: Caller,
        submission: Submission,
        added: list[Task],
        trouble: str,
    ) -> Receipt:
        key = submission.key or None
        digest = _digest(submission) if key else None
        if key and (earlier := self._reads.by_key(caller.uid, key)):
            number, size, stored_digest = earlier
            if digest != stored_digest:
                raise Conflict(f"this key was used for job {number}, which is a different one")
            return Receipt(str(number), size, repeated=True)
        if trouble:
            raise Unavailable(f"the job is not accepted: {trouble}")
        spec = self.check(caller, submission)
        if len(self._register.tasks) + len(added) + spec.size > MAX_LIVE_JOBS:
            raise Unavailable(f"the queue is full: it holds at most {MAX_LIVE_JOBS:,} jobs")
        number = writes.add_submission(db, spec, environments_of(submission), key, digest)
        spec.number, body = number, spec.body
        fate = Fate.HELD if body.hold else None
        eligible_s = None if fate or body.dependencies or body.throttle else spec.submit_s
        indexes = sorted(submission.array) or [NO_TASK]
        tasks = [Task(spec, index, fate, eligible_s) for index in indexes]
        writes.put_jobs(db, tasks)
        added += tasks
        return Receipt(spec.id, spec.size)


def _digest(submission: Submission) -> bytes:
    """A retry from another shell is the same job, though its environment differs a little."""
    fields = submission.model_dump(mode="json", exclude_defaults=True, exclude={"env"})
    return sha256(json.dumps(fields, sort_keys=True).encode()).digest()
