"""Checks submissions, and stores those that arrive together in one commit."""

import json
import os
from collections.abc import Sequence
from hashlib import sha256
from secrets import token_hex

from shunter.backends import containers
from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.values import DEFAULT_GRACE_S
from shunter.model.errors import InputError, quoted
from shunter.model.events import JobSubmitted
from shunter.service.access import Caller, team_for
from shunter.service.answers import Receipt
from shunter.service.errors import NEVER, Conflict, Declined, Forbidden, Unavailable, Unrunnable
from shunter.service.jobs.register import Notice
from shunter.service.jobs.tasks import NO_TASK, Fate, Submission, Task
from shunter.service.loop.scheduler import Scheduler
from shunter.service.store import writes
from shunter.service.store.writes import Commit

MAX_LIVE_JOBS = 200_000
_SURE_JOBS = 100
"""Each user may queue this many, however full others have made the queue."""
_MOST_BYTES_A_USER = 1 << 30
_DIGESTED_APART = {
    "env",
    "env_is_chosen",
    "extra_env",
    "scripts",
    "slurm_env",
    "truncate",
    "warn_ahead_s",
}


class Intake:
    """Where a description becomes a submission."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._setup = scheduler, scheduler.setup
        self._register, self._reads = scheduler.register, scheduler.reads

    def check(self, caller: Caller, description: JobDescription) -> Submission:
        """Raises unless it could run here. The result has no number yet."""
        runs_as_user = self._setup.batch_site or not self._setup.site
        if runs_as_user and os.geteuid() not in (0, caller.uid):
            raise Forbidden("this service is not root, so it runs only its owner's jobs")
        batch_site = self._setup.batch_site
        if batch_site and batch_site.only_advises:
            raise Unrunnable("this service only advises; use sbatch, or start it with --no-shadow")
        if bool(description.image) != bool(self._setup.site and not batch_site):
            cause = "runs no images" if description.image else "runs only images; give --image"
            raise Unrunnable(f"this service {cause}")
        if not description.image and (cause := containers.refusal(description.command)):
            raise Unrunnable(cause)
        if unused := description.unused_params:
            raise Unrunnable(
                f"nothing uses the parameter {unused[0]}; write {{{unused[0]}}} for it"
            )
        team = team_for(caller, description, self._setup.settings.teams)
        body = description.with_environments({}).model_copy(
            update={
                "recognition": description.taken_for,
                "array": list(description.indexes[:1]),
                "env_names": description.given_names,
                "time_limit_s": self._setup.limits.time_limit_s(description),
                "key": None,
                "nonce": token_hex(6),
            }
        )
        size = len(description.indexes) or 1
        submission = Submission(0, caller.uid, caller.name, team, self._register.now_s, size, body)
        submission.goes_by_name = self._setup.names_are_ids
        self.bind(submission)
        return submission

    def bind(self, submission: Submission) -> None:
        """Gives it its job. Raises if that could never run."""
        body = submission.description
        try:
            submission.job = self._setup.bind(submission)
        except InputError as error:
            raise Unrunnable(str(error)) from None
        if body.terminal and not all(len(it.parts) == 1 for it in submission.job.configs):
            raise Unrunnable("a shell runs on one node, and no node has that many GPUs")
        if refusal := self._scheduler.engine.refusal(submission.job):
            kinds = [kind.lower() for kind in body.kinds]
            cause = self._setup.describe_refusal(submission.job, kinds, refusal.quota)
            raise Unrunnable(NEVER + cause)
        for each in body.dependencies:
            if self._reads.finished_well(each.job) is None:
                raise Unrunnable(f"it depends on job {each.job}, and there is no such job")
        if unknown := [name for name in body.notify if name not in self._setup.destinations]:
            known = ", ".join(self._setup.destinations) or "none, until an admin sets `notify`"
            raise Unrunnable(f"{quoted(unknown[0])} is not among the destinations here: {known}")

    def accept(
        self, batch: Sequence[tuple[Caller, JobDescription]], trouble: str
    ) -> list[Receipt | Declined]:
        """With `trouble` in the store, only repeats of stored submissions succeed."""
        register, tasks = self._register, list[Task]()
        answers: list[Receipt | Declined] = []
        try:
            with self._scheduler.transaction() as commit:
                for caller, description in batch:
                    try:
                        answers.append(self._add(commit, caller, description, tasks, trouble))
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
        commit: Commit,
        caller: Caller,
        description: JobDescription,
        added: list[Task],
        trouble: str,
    ) -> Receipt:
        key = description.key or None
        digest = _digest(description) if key else None
        if key and (earlier := self._reads.by_key(caller.uid, key)):
            number, size, stored_digest = earlier
            if not (digest or "").startswith(stored_digest):
                raise Conflict(f"this key was used for job {number}, which is a different one")
            return Receipt(str(number), size, repeated=True)
        if trouble:
            raise Unavailable(f"the job is not accepted: {trouble}")
        submission = self.check(caller, description)
        environments = json.dumps(description.environments())
        body = submission.description
        submission.stored_bytes = len(environments) + len(
            body.model_dump_json(exclude_defaults=True)
        )
        self._check_room(submission, added)
        submission.number = self._register.next_number(self._reads.last_number())
        writes.add_submission(commit, submission, key, digest)
        writes.add_environments(commit, submission.number, environments)
        fate = Fate.HELD if body.hold else None
        is_gated = fate or body.dependencies or body.throttle or body.singleton
        eligible_s = None if is_gated else submission.submit_s
        indexes = description.indexes or [NO_TASK]
        tasks = [Task(submission, index, fate, eligible_s) for index in indexes]
        writes.put_jobs(commit, tasks)
        added += tasks
        return Receipt(submission.id, submission.size)

    def _check_room(self, submission: Submission, added: list[Task]) -> None:
        register, uid, most = self._register, submission.uid, self._setup.jobs_per_user
        own = [task.submission for task in added if task.submission.uid == uid]
        jobs = register.jobs_by_uid[uid] + len(own) + submission.size
        size = register.bytes_by_uid[uid] + sum(each.stored_bytes for each in {*own, submission})
        if most and jobs > most:
            raise Unavailable(f"your queue is full: a user may have at most {most:,} jobs")
        if most and size > _MOST_BYTES_A_USER:
            raise Unavailable("your queue is full: its commands and environments come to 1 GiB")
        if jobs > _SURE_JOBS and len(register.tasks) + len(added) + submission.size > MAX_LIVE_JOBS:
            raise Unavailable(f"the queue is full: it holds at most {MAX_LIVE_JOBS:,} jobs")


def _digest(description: JobDescription) -> str:
    """A retry from another shell is the same job, though what it inherits differs a little.

    It has two halves, because a digest that an earlier release stored is only the first.
    """
    inherited = {"umask", "recognition", *([] if description.env_is_chosen else ["env"])}
    fields = description.model_dump(mode="json", exclude_defaults=True, exclude=inherited)
    names = _DIGESTED_APART | ({"grace_s"} if description.grace_s == DEFAULT_GRACE_S else set())
    apart = {name: fields.pop(name) for name in names & fields.keys()}
    apart.get("slurm_env", {}).pop("SLURM_SUBMIT_HOST", None)
    halves = (json.dumps(half, sort_keys=True).encode() for half in (fields, apart))
    return "".join(sha256(half).hexdigest() for half in halves)
