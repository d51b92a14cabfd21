"""A site's accounting records as a trace, with every attempt at every job once."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from shunter.formats.limits import MAX_ROWS, MAX_UNEXPANDED_TASKS
from shunter.formats.slurm.sacct.attempts import Attempt, read_attempt
from shunter.formats.slurm.sacct.fields import Cells, RestOfName, Unreadable
from shunter.formats.slurm.sacct.gangs import as_one_gang, gang_id
from shunter.formats.slurm.sacct.ids import is_step, task_ids
from shunter.formats.slurm.sacct.notes import Tally
from shunter.formats.slurm.sacct.records import read_records
from shunter.formats.slurm.sacct.times import Clock
from shunter.formats.text.notation import Notation
from shunter.model.errors import InputError
from shunter.model.trace import SkippedRow, Trace, TraceRow

UNREADABLE = "the line could not be read"
_UNREADABLE_BEFORE_GIVING_UP = 1000


def read_history(chunks: Iterable[bytes], source: Path, notation: Notation = frozenset()) -> Trace:
    """Any user can garble a line with a job's name, so one bad line is named and not fatal."""
    history = _History(source, Clock(notation))
    for line, record in read_records(chunks, source):
        if isinstance(record, RestOfName):
            history.tally.rests_of_names.add(line)
        elif isinstance(record, Unreadable):
            history.add_unreadable(line, record.cause)
        else:
            try:
                history.add(line, record)
            except ValueError as error:
                history.add_unreadable(line, str(error))
    return history.trace()


class _History:
    def __init__(self, source: Path, clock: Clock) -> None:
        self.tally = Tally()
        self._source = source
        self._clock = clock
        self._tasks_left = MAX_UNEXPANDED_TASKS
        self._unreadable: list[SkippedRow] = []
        self._first_fault: InputError | None = None
        # By attempt. Arrays, as a million more objects would take another 100 MiB.
        self._rows: list[TraceRow | SkippedRow] = []
        self._submitted_s = array("d")
        self._marks = bytearray()
        self._first_attempts: dict[str, int] = {}
        self._later_attempts: dict[tuple[str, float], int] = {}
        self._retries: Counter[str] = Counter()

    def add(self, line: int, cells: Cells) -> None:
        id, cluster, tally = cells[0], cells[1], self.tally
        if is_step(id):
            tally.steps += 1
            return
        attempt = read_attempt(id, cells, self._clock)
        if not self._rows:
            tally.first_submit = cells[7]
        prefix = f"{cluster}:" if tally.clusters.setdefault(cluster, len(tally.clusters)) else ""
        if "[" not in id:
            self._keep(prefix + id, attempt)
        elif ids := task_ids(id, self._tasks_left):
            self._tasks_left -= len(ids)
            tally.unexpanded_tasks += len(ids)
            for task in ids:
                self._keep(prefix + task, attempt)
        else:
            tally.arrays_as_one.add(line)
            self._keep(prefix + id, attempt)
        if len(self._rows) > MAX_ROWS:
            raise InputError(f"the file is above the limit of {MAX_ROWS:,} jobs", self._source)

    def _keep(self, id: str, attempt: Attempt) -> None:
        row, submitted_s, marks = attempt
        new = len(self._rows)
        if (at := self._first_attempts.setdefault(id, new)) != new:
            at = self._later_attempts.get((id, submitted_s), at)
            if self._submitted_s[at] == submitted_s and _are_one_run(self._rows[at], row):
                self.tally.repeats += 1
                if _run_time(row) >= _run_time(self._rows[at]):
                    self._rows[at], self._marks[at] = row._replace(id=self._rows[at].id), marks
                return
            self._later_attempts[id, submitted_s] = new
            self._retries[id] += 1
            id = f"{id}#{self._retries[id] + 1}"
        self._rows.append(row if row.id == id else row._replace(id=id))
        self._submitted_s.append(submitted_s)
        self._marks.append(marks)

    def add_unreadable(self, line: int, cause: str) -> None:
        self._first_fault = self._first_fault or InputError(cause, self._source, line)
        self._unreadable.append(SkippedRow(f"line {line}", UNREADABLE))
        self.tally.add_fault(line, cause)
        if len(self._unreadable) > _UNREADABLE_BEFORE_GIVING_UP:
            self._refuse_if_mostly_unreadable()

    def _refuse_if_mostly_unreadable(self) -> None:
        if self._first_fault and len(self._unreadable) > len(self._rows):
            raise self._first_fault

    def trace(self) -> Trace:
        self._refuse_if_mostly_unreadable()
        self._first_attempts.clear()
        trace = Trace(
            str(self._source), "sacct", [], [], nodes_are_advice=True, holds_allocations=True
        )
        marks = self.tally.marks
        gangs: defaultdict[str, list[int]] = defaultdict(list)

        def file(row: TraceRow | SkippedRow, its_marks: int) -> None:
            self.tally.later_attempts += "#" in row.id
            if isinstance(row, TraceRow):
                trace.rows.append(row)
                marks[its_marks] += 1
            else:
                trace.skipped.append(row)

        for at, row in enumerate(self._rows):
            if "+" in row.id:
                gangs[gang_id(row.id)].append(at)
            else:
                file(row, self._marks[at])
        # A leader's number is never that of another job, until the numbers wrap around.
        taken = {row.id for row in self._rows if row.id in gangs}
        for id, places in gangs.items():
            components = [self._rows[at] for at in places]
            gang = as_one_gang(components[0].id if id in taken else id, components)
            file(gang, max(self._marks[at] for at in places))
        self.tally.gangs = len(gangs)
        trace.skipped.extend(self._unreadable)
        trace.notes.extend(self.tally.notes(trace.rows))
        return trace


def _are_one_run(a: TraceRow | SkippedRow, b: TraceRow | SkippedRow) -> bool:
    """As where two exports overlap: the earlier one may have seen it waiting or running."""
    if isinstance(a, SkippedRow) or isinstance(b, SkippedRow):
        return True
    return a.submit_s + (a.recorded_wait_s or 0) == b.submit_s + (b.recorded_wait_s or 0)


def _run_time(row: TraceRow | SkippedRow) -> float:
    return (row.duration_s or 0) if isinstance(row, TraceRow) else -1
