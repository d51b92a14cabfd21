"""Keeps jobs from the engine until their dependencies are met and their array has room."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from shunter.formats.jobs.description import Condition
from shunter.model.reasons import AwaitsJob, Throttled
from shunter.service.jobs.tasks import Submission, Task


@dataclass(slots=True)
class _Gate:
    """One submission's unmet dependencies, and its jobs that wait or are under way."""

    unmet: dict[str, list[Condition]] = field(default_factory=dict)
    """By the job that is awaited."""
    line: OrderedDict[Task, None] = field(default_factory=OrderedDict)
    under_way: set[Task] = field(default_factory=set)


class Gates:
    """The gate of each live submission."""

    def __init__(self) -> None:
        self._gates: dict[Submission, _Gate] = {}
        self._dependants: dict[str, dict[Submission, None]] = {}
        self._changed: dict[Submission, None] = {}
        self._namesakes: dict[tuple[int, str], OrderedDict[Submission, None]] = {}
        """Each owner's submissions of one name, the oldest first."""

    def open(self, submission: Submission) -> None:
        self._gates[submission] = _Gate()
        self._link(submission)

    def close(self, submission: Submission) -> None:
        self._unlink(submission)
        del self._gates[submission]
        self._changed.pop(submission, None)

    @contextmanager
    def changing(self, submission: Submission) -> Iterator[None]:
        """For a change to its name or to what it waits for."""
        self._unlink(submission)
        yield
        self._link(submission)
        namesakes = self._namesakes[_name(submission)]
        for later in [each for each in namesakes if each.number > submission.number]:
            namesakes.move_to_end(later)
        self._changed[submission] = None

    def join(self, task: Task) -> None:
        gate = self._gates[task.submission]
        if task.run:
            gate.under_way.add(task)
        else:
            gate.line[task] = self._changed[task.submission] = None

    def leave(self, task: Task) -> None:
        gate = self._gates[task.submission]
        gate.line.pop(task, None)
        gate.under_way.discard(task)
        self._changed[task.submission] = None

    def settle(self, job_id: str, finished: bool) -> list[tuple[Submission, str]]:
        """A job or a whole array has ended. Gives those that can now never run, with the cause."""
        doomed = []
        for submission in self._dependants.pop(job_id, ()):
            broken: Condition = "afternotok" if finished else "afterok"
            if broken in self._gates[submission].unmet.pop(job_id):
                fact = "succeeded" if finished else "did not succeed"
                doomed.append((submission, f"{broken}:{job_id} can never be met: {job_id} {fact}"))
            self._changed[submission] = None
        return doomed

    def let_through(self) -> Iterator[Task]:
        changed, self._changed = self._changed, {}
        for submission in changed:
            gate = self._gates[submission]
            is_open = not (gate.unmet or self.namesake_ahead(submission))
            while is_open and gate.line and len(gate.under_way) < submission.throttle:
                task, _ = gate.line.popitem(last=False)
                gate.under_way.add(task)
                yield task

    def unmet(self, submission: Submission) -> dict[str, list[Condition]]:
        return self._gates[submission].unmet

    def reason(self, submission: Submission) -> AwaitsJob | Throttled:
        for job_id, conditions in self._gates[submission].unmet.items():
            return AwaitsJob(job_id, conditions[0])
        if namesake := self.namesake_ahead(submission):
            return AwaitsJob(namesake.id, "singleton")
        return Throttled(submission.throttle)

    def namesake_ahead(self, submission: Submission) -> Submission | None:
        """What a singleton waits for."""
        if not submission.description.singleton:
            return None
        first = next(iter(self._namesakes.get(_name(submission), ())), submission)
        return None if first is submission else first

    def _link(self, submission: Submission) -> None:
        self._namesakes.setdefault(_name(submission), OrderedDict())[submission] = None
        for each in submission.description.dependencies:
            self._gates[submission].unmet.setdefault(each.job, []).append(each.condition)
            self._dependants.setdefault(each.job, {})[submission] = None

    def _unlink(self, submission: Submission) -> None:
        unmet, self._gates[submission].unmet = self._gates[submission].unmet, {}
        for job_id in unmet:
            self._dependants[job_id].pop(submission)
            if not self._dependants[job_id]:
                del self._dependants[job_id]
        namesakes = self._namesakes[_name(submission)]
        del namesakes[submission]
        if namesakes:
            self._changed[next(iter(namesakes))] = None
        else:
            del self._namesakes[_name(submission)]


def _name(submission: Submission) -> tuple[int, str]:
    """A site may rename its own jobs, and none of them is a singleton."""
    return submission.uid, "" if submission.origin else submission.name
