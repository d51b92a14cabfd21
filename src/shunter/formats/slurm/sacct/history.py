"""A site's accounting records as a trace, with every attempt at every job once."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from shunter.formats.limits import MAX_ROWS, MAX_UNEXPANDED_TASKS
from shunter.formats.slurm.sacct.attempts import Attempt, Caveat, SacctClock, read_attempt
from shunter.formats.slurm.sacct.fields import Cells, RestOfName, Unreadable, is_step, task_ids
from shunter.formats.slurm.sacct.records import read_records
from shunter.formats.text.notation import Notation
from shunter.model.errors import InputError
from shunter.model.trace import SkippedRow, Trace, TraceRow

_UNREADABLE_BEFORE_GIVING_UP = 1000

_LINES_NAMED = 10

_DECIMAL_IDS = (
    "the id ends in .0, which to Slurm is a step, but no such job is listed; if a spreadsheet or"
    " pandas has saved the ids as decimals, save JobID as text"
)
_CAVEATS = {
    Caveat.ELIGIBLE_LATER: "jobs that arrive when they became eligible, later than submitted",
    Caveat.UNFINISHED: "jobs still running, replayed for as long as they had run",
    Caveat.CUT_SHORT: "jobs that timed out or were interrupted, and so had more work than shown",
    Caveat.SHARES_A_GPU: "jobs on shards or MPS, replayed without a GPU as their share is unknown",
    Caveat.STARTS_EARLY: "jobs that start before they are submitted, replayed without a known wait",
}


def read_history(chunks: Iterable[bytes], source: Path, notation: Notation = frozenset()) -> Trace:
    """Any user can garble a line with a job's name, so one bad line is named and not fatal."""
    history = _History(source, SacctClock(notation))
    for line, record in read_records(chunks, source):
        if isinstance(record, RestOfName):
            history.rests_of_names.add(line)
        elif isinstance(record, Unreadable):
            history.add_unreadable(line, record.cause)
        else:
            try:
                history.add(line, record)
            except ValueError as error:
                history.add_unreadable(line, str(error))
    return history.trace()


@dataclass
class _Lines:
    """Some lines of a file, of which only the first few are named."""

    count: int = 0
    first: list[int] = field(default_factory=list)

    def add(self, line: int) -> None:
        self.count += 1
        if self.count <= _LINES_NAMED:
            self.first.append(line)

    def __str__(self) -> str:
        more = f" and {self.count - _LINES_NAMED:,} more" if self.count > _LINES_NAMED else ""
        return f"line{'s' * (self.count > 1)} {', '.join(map(str, self.first))}{more}"


class _History:
    """The attempts read so far, and counts of what was passed over or guessed."""

    def __init__(self, source: Path, clock: SacctClock) -> None:
        self._source = source
        self._clock = clock
        self.rests_of_names, self._arrays_as_one, self._decimal_ids = _Lines(), _Lines(), _Lines()
        self._steps = self._repeats = self._unexpanded_tasks = 0
        self._first_submit = ""
        self._clusters: dict[str, int] = {}
        """Numbered in the order in which they appear."""
        self._faults: list[str] = []
        self._unreadable: list[SkippedRow] = []
        self._first_fault: InputError | None = None
        # By attempt. Arrays, as a million more objects would take another 100 MiB.
        self._rows: list[TraceRow | SkippedRow] = []
        self._submitted_s = array("d")
        self._caveats = bytearray()
        self._first_attempts: dict[str, int] = {}
        self._later_attempts: dict[tuple[str, float], int] = {}
        self._retries: Counter[str] = Counter()

    def add(self, line: int, cells: Cells) -> None:
        id, cluster = cells[0], cells[1]
        if is_step(id):
            self._steps += 1
            if id.endswith(".0") and id[:-2] not in self._first_attempts:
                self._decimal_ids.add(line)
            return
        attempt = read_attempt(id, cells, self._clock)
        if not self._rows:
            self._first_submit = cells[7]
        prefix = f"{cluster}:" if self._clusters.setdefault(cluster, len(self._clusters)) else ""
        if "[" not in id:
            self._keep(prefix + id, attempt)
        elif ids := task_ids(id, MAX_UNEXPANDED_TASKS - self._unexpanded_tasks):
            self._unexpanded_tasks += len(ids)
            for task in ids:
                self._keep(prefix + task, attempt)
        else:
            self._arrays_as_one.add(line)
            self._keep(prefix + id, attempt)
        if len(self._rows) > MAX_ROWS:
            raise InputError(f"the file is above the limit of {MAX_ROWS:,} jobs", self._source)

    def _keep(self, id: str, attempt: Attempt) -> None:
        row, submitted_s, caveats = attempt
        new = len(self._rows)
        if (at := self._first_attempts.setdefault(id, new)) != new:
            at = self._later_attempts.get((id, submitted_s), at)
            if self._submitted_s[at] == submitted_s and _are_one_run(self._rows[at], row):
                self._repeats += 1
                if _run_time(row) >= _run_time(self._rows[at]):
                    self._rows[at] = row._replace(id=self._rows[at].id)
                    self._caveats[at] = caveats
                return
            self._later_attempts[id, submitted_s] = new
            self._retries[id] += 1
            id = f"{id}#{self._retries[id] + 1}"
        self._rows.append(row if row.id == id else row._replace(id=id))
        self._submitted_s.append(submitted_s)
        self._caveats.append(caveats)

    def add_unreadable(self, line: int, cause: str) -> None:
        self._first_fault = self._first_fault or InputError(cause, self._source, line)
        self._unreadable.append(SkippedRow(f"line {line}", "the line could not be read"))
        if len(self._faults) < _LINES_NAMED:
            self._faults.append(f"line {line} was skipped: {cause}")
        elif len(self._faults) == _LINES_NAMED:
            self._faults.append("jobs.csv of --out lists the other lines that were skipped")
        if len(self._unreadable) > _UNREADABLE_BEFORE_GIVING_UP:
            self._refuse_if_mostly_unreadable()

    def _refuse_if_mostly_unreadable(self) -> None:
        if self._first_fault and len(self._unreadable) > len(self._rows):
            raise self._first_fault

    def trace(self) -> Trace:
        self._refuse_if_mostly_unreadable()
        # A real first step follows its job, and has other steps beside it.
        if self._decimal_ids.count == self._steps > 0:
            raise InputError(_DECIMAL_IDS, self._source, self._decimal_ids.first[0])
        self._first_attempts.clear()
        trace = Trace(
            str(self._source), "sacct", [], [], nodes_are_advice=True, holds_allocations=True
        )
        caveats: Counter[int] = Counter()
        gangs: defaultdict[str, list[int]] = defaultdict(list)

        def file(row: TraceRow | SkippedRow, its_caveats: int) -> None:
            if isinstance(row, TraceRow):
                trace.rows.append(row)
                caveats[its_caveats] += 1
            else:
                trace.skipped.append(row)

        for at, row in enumerate(self._rows):
            if "+" in row.id:
                gangs[_gang_id(row.id)].append(at)
            else:
                file(row, self._caveats[at])
        # A leader's number is never that of another job, until the numbers wrap around.
        taken = {row.id for row in self._rows if row.id in gangs}
        for id, places in gangs.items():
            components = [self._rows[at] for at in places]
            gang = _as_one_gang(components[0].id if id in taken else id, components)
            file(gang, max(self._caveats[at] for at in places))
        trace.skipped.extend(self._unreadable)
        trace.notes.extend([*self._faults, *self._about_records(trace, len(gangs))])
        for caveat, words in _CAVEATS.items():
            if count := sum(count for flags, count in caveats.items() if flags & caveat):
                trace.notes.append(f"{words}: {count:,}")
        trace.notes.extend(_about_gpus(trace.rows))
        preempted = sum(count for flags, count in caveats.items() if flags & Caveat.PREEMPTED)
        return replace(trace, preempted=preempted)

    def _about_records(self, trace: Trace, gangs: int) -> Iterator[str]:
        if self.rests_of_names.count:
            yield f"taken as the rest of a name or other free text: {self.rests_of_names}"
        if self._arrays_as_one.count:
            yield (
                "an array counts as one job if sacct cut its tasks short (SLURM_BITSTR_LEN=0 stops"
                f" that), or past {MAX_UNEXPANDED_TASKS:,} unexpanded tasks: {self._arrays_as_one}"
            )
        later = sum("#" in row.id for rows in (trace.rows, trace.skipped) for row in rows)
        counted = (
            (self._steps, "steps passed over, as they run inside their jobs"),
            (self._repeats, "records that repeat an earlier one, and count once"),
            (self._unexpanded_tasks, "tasks of unexpanded arrays, each counted as a job"),
            (later, "further attempts after a requeue or resize, named ID#2 and on"),
            (gangs, "heterogeneous jobs, each replayed as one gang of like nodes"),
        )
        yield from (f"{words}: {count:,}" for count, words in counted if count)
        if len(self._clusters) > 1:
            yield f"the jobs of {len(self._clusters):,} clusters are replayed on one; see sacct -M"
        if len(self._first_submit) == len("2026-01-01T00:00:00"):
            yield "times have no zone, so a wait across a change of the clocks is an hour off"


def _are_one_run(a: TraceRow | SkippedRow, b: TraceRow | SkippedRow) -> bool:
    """As where two exports overlap: the earlier one may have seen it waiting or running."""
    if isinstance(a, SkippedRow) or isinstance(b, SkippedRow):
        return True
    return a.submit_s + (a.recorded_wait_s or 0) == b.submit_s + (b.recorded_wait_s or 0)


def _run_time(row: TraceRow | SkippedRow) -> float:
    return (row.duration_s or 0) if isinstance(row, TraceRow) else -1


def _gang_id(component_id: str) -> str:
    """`71+1#2` belongs to `71#2`."""
    leader, _, rest = component_id.rpartition("+")
    return leader + rest.lstrip("0123456789")


def _as_one_gang(id: str, components: Sequence[TraceRow | SkippedRow]) -> TraceRow | SkippedRow:
    """A gang's nodes are alike, so all cores and memory are spread over the nodes with GPUs."""
    ran = [row for row in components if isinstance(row, TraceRow)]
    if not ran:
        return components[0]._replace(id=id)
    hosts = [row for row in ran if row.devices] or ran
    nodes = sum(row.nodes or 1 for row in hosts)
    last = max(ran, key=lambda row: row.submit_s)
    limits_s = [row.time_limit_s for row in ran]
    return max(hosts, key=lambda row: row.devices)._replace(
        id=id,
        submit_s=last.submit_s,
        recorded_wait_s=last.recorded_wait_s,
        devices=sum(row.devices for row in ran),
        duration_s=max(row.duration_s or 0.0 for row in ran),
        kinds=tuple(dict.fromkeys(kind for row in ran for kind in row.kinds)),
        nodes=nodes,
        cpu_milli=sum(row.cpu_milli * (row.nodes or 1) for row in ran) // nodes,
        memory_mib=sum(row.memory_mib * (row.nodes or 1) for row in ran) // nodes,
        time_limit_s=max(filter(None, limits_s)) if all(limits_s) else None,
    )


def _about_gpus(rows: Sequence[TraceRow]) -> Iterator[str]:
    with_gpus = [row for row in rows if row.devices]
    if rows and not with_gpus:
        yield (
            "no GPUs are on record, so jobs ask only for cores and memory. Slurm records GPUs"
            " only if AccountingStorageTRES lists gres/gpu, and exports them in AllocTRES"
        )
    elif rows:
        bound = sum(bool(row.kinds) for row in with_gpus)
        yield f"jobs with GPUs: {len(with_gpus):,}, of which {bound:,} asked for a type"
        if not any(row.recorded_kind for row in with_gpus):
            yield "no GPU types are on record; AccountingStorageTRES would need gres/gpu:TYPE"
