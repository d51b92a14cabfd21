"""What a reading of accounting records used, passed over and guessed, in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from shunter.formats.limits import MAX_UNEXPANDED_TASKS
from shunter.formats.slurm.sacct.attempts import Caveat
from shunter.model.trace import TraceRow

_LINES_NAMED = 10

_MARKED = {
    Caveat.ELIGIBLE_LATER: "jobs that arrive when they became eligible, later than submitted",
    Caveat.UNFINISHED: "jobs still running, replayed for as long as they had run",
    Caveat.CUT_SHORT: "jobs that timed out or were interrupted, and so had more work than shown",
    Caveat.SHARES_A_GPU: "jobs on shards or MPS, replayed without a GPU as their share is unknown",
}


@dataclass
class Lines:
    count: int = 0
    first: list[int] = field(default_factory=list)

    def add(self, line: int) -> None:
        self.count += 1
        if self.count <= _LINES_NAMED:
            self.first.append(line)

    def __str__(self) -> str:
        more = f" and {self.count - _LINES_NAMED:,} more" if self.count > _LINES_NAMED else ""
        return f"line{'s' * (self.count > 1)} {', '.join(map(str, self.first))}{more}"


@dataclass
class Tally:
    steps: int = 0
    repeats: int = 0
    later_attempts: int = 0
    gangs: int = 0
    unexpanded_tasks: int = 0
    first_submit: str = ""
    clusters: dict[str, int] = field(default_factory=dict)
    """Numbered in the order in which they appear."""
    marks: Counter[int] = field(default_factory=Counter)
    arrays_as_one: Lines = field(default_factory=Lines)
    rests_of_names: Lines = field(default_factory=Lines)
    faults: list[str] = field(default_factory=list)

    def add_fault(self, line: int, cause: str) -> None:
        if len(self.faults) < _LINES_NAMED:
            self.faults.append(f"line {line} was skipped: {cause}")
        elif len(self.faults) == _LINES_NAMED:
            self.faults.append("jobs.csv of --out lists the other lines that were skipped")

    def notes(self, rows: Sequence[TraceRow]) -> list[str]:
        return [*self.faults, *self._about_records(), *self._about_jobs(), *_about_gpus(rows)]

    def _about_records(self) -> Iterator[str]:
        if self.rests_of_names.count:
            yield f"taken as the rest of a name or other free text: {self.rests_of_names}"
        if self.arrays_as_one.count:
            yield (
                "an array counts as one job if sacct cut its tasks short (SLURM_BITSTR_LEN=0 stops"
                f" that), or past {MAX_UNEXPANDED_TASKS:,} unexpanded tasks: {self.arrays_as_one}"
            )
        counted = (
            (self.steps, "steps passed over, as they run inside their jobs"),
            (self.repeats, "records that repeat an earlier one, and count once"),
            (self.unexpanded_tasks, "tasks of unexpanded arrays, each counted as a job"),
            (self.later_attempts, "further attempts after a requeue or resize, named ID#2 and on"),
            (self.gangs, "heterogeneous jobs, each replayed as one gang of like nodes"),
        )
        yield from (f"{words}: {count:,}" for count, words in counted if count)
        if len(self.clusters) > 1:
            yield f"the jobs of {len(self.clusters):,} clusters are replayed on one; see sacct -M"
        if len(self.first_submit) == len("2026-01-01T00:00:00"):
            yield "times have no zone, so a wait across a change of the clocks is an hour off"

    def _about_jobs(self) -> Iterator[str]:
        for mark, words in _MARKED.items():
            if count := sum(count for marks, count in self.marks.items() if marks & mark):
                yield f"{words}: {count:,}"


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
