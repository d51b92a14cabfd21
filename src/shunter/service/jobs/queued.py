"""The submitted jobs, with what each waits for, as a batch system would have to be told."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from shunter.backends.site import Awaited, QueuedJob
from shunter.service.jobs.register import Register
from shunter.service.jobs.tasks import Submission, Task
from shunter.service.store.reads import Reads


class ServiceQueue(NamedTuple):
    """The service's books as a batch system's back end reads them."""

    register: Register
    runs: Mapping[int, Task]
    reads: Reads

    def jobs(self, most: int) -> Iterator[QueuedJob]:
        return _queued_jobs(self.register, self.runs, most)

    def knows(self, job_id: str) -> bool:
        return self.reads.finished_well(job_id) is not None


def _queued_jobs(register: Register, runs: Mapping[int, Task], most: int) -> Iterator[QueuedJob]:
    for task in runs.values():
        if _is_to_run(task) and not task.submission.origin:
            yield _queued(task, [])
    given, namesakes = Counter[int](), defaultdict[tuple[int, str], list[Submission]](list)
    for submission in register.submissions.values():
        if submission.origin or given[submission.uid] >= most:
            continue
        awaits = _dependencies(register, submission)
        earlier = namesakes[submission.uid, submission.name]
        if submission.description.singleton and awaits is not None:
            awaits += [Awaited("afterany", each.id, each.uid, each.live) for each in earlier]
            earlier.clear()
        earlier.append(submission)
        if awaits is not None:
            waiting = (
                task for task in submission.live.values() if _is_to_run(task) and not task.run
            )
            for task in islice(waiting, most - given[submission.uid]):
                given[submission.uid] += 1
                yield _queued(task, awaits)


def _is_to_run(task: Task) -> bool:
    return not task.fate and task.submission.has_environment


def _queued(task: Task, awaits: list[Awaited]) -> QueuedJob:
    whole = task.submission
    throttle = whole.throttle if whole.throttle < whole.size else None
    return QueuedJob(task.id, whole.id, whole.uid, whole.job, awaits, throttle)


def _dependencies(register: Register, submission: Submission) -> list[Awaited] | None:
    """None if the jobs that have not ended cannot settle them, each by itself."""
    awaits = []
    for job_id, conditions in register.gates.unmet(submission).items():
        whole = register.submissions.get(job_id) or register.tasks[job_id].submission
        is_whole = job_id == whole.id
        for condition in conditions:
            is_doomed = condition == "afterok" and not whole.all_finished
            if is_whole and whole.size > 1 and (is_doomed or condition == "afternotok"):
                return None
            awaits.append(
                Awaited(condition, job_id, whole.uid, whole.live if is_whole else [job_id])
            )
    return awaits
