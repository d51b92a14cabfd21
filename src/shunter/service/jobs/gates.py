"""Keeps jobs from the engine until their dependencies are met and their array has room."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

from shunter.formats.jobs.description import Condition
from shunter.model.reasons import AwaitsJob, Throttled
from shunter.service.jobs.tasks import Submission, Task


@dataclass(slots=True)
class _Gate:
    unmet: dict[str, list[Condition]] = field(default_factory=dict)
    """By the job that is awaited."""
    line: OrderedDict[Task, None] = field(default_factory=OrderedDict)
    under_way: set[Task] = field(default_factory=set)


class Gates:
    def __init__(self) -> None:
        self._gates: dict[Submission, _Gate] = {}
        self._dependants: dict[str, dict[Submission, None]] = {}
        self._stirred: dict[Submission, None] = {}

    def open(self, spec: Submission) -> None:
        gate = self._gates[spec] = _Gate()
        for each in spec.description.dependencies:
            gate.unmet.setdefault(each.job, []).append(each.condition)
            self._dependants.setdefault(each.job, {})[spec] = None

    def close(self, spec: Submission) -> None:
        for job_id in self._gates.pop(spec).unmet:
            self._dependants[job_id].pop(spec)
            if not self._dependants[job_id]:
                del self._dependants[job_id]
        self._stirred.pop(spec, None)

    def join(self, task: Task) -> None:
        gate = self._gates[task.spec]
        if task.run:
            gate.under_way.add(task)
        else:
            gate.line[task] = self._stirred[task.spec] = None

    def leave(self, task: Task) -> None:
        gate = self._gates[task.spec]
        gate.line.pop(task, None)
        gate.under_way.discard(task)
        self._stirred[task.spec] = None

    def settle(self, job_id: str, finished: bool) -> list[tuple[Submission, str]]:
        """A job or a whole array has ended. Gives those that can now never run, with the cause."""
        doomed = []
        for spec in self._dependants.pop(job_id, ()):
            broken: Condition = "afternotok" if finished else "afterok"
            if broken in self._gates[spec].unmet.pop(job_id):
                fact = "succeeded" if finished else "did not succeed"
                doomed.append((spec, f"{broken}:{job_id} can never be met: {job_id} {fact}"))
            self._stirred[spec] = None
        return doomed

    def let_through(self) -> Iterator[Task]:
        stirred, self._stirred = self._stirred, {}
        for spec in stirred:
            gate, most = self._gates[spec], spec.description.throttle or spec.size
            while gate.line and not gate.unmet and len(gate.under_way) < most:
                task, _ = gate.line.popitem(last=False)
                gate.under_way.add(task)
                yield task

    def unmet(self, spec: Submission) -> dict[str, list[Condition]]:
        return self._gates[spec].unmet

    def reason(self, spec: Submission) -> AwaitsJob | Throttled:
        for job_id, conditions in self._gates[spec].unmet.items():
            return AwaitsJob(job_id, conditions[0])
        return Throttled(spec.description.throttle or spec.size)
