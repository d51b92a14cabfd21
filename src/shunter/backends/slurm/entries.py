"""Slurm's jobs, as one call of squeue lists them."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from shunter.backends.slurm.comments import SUBMITTED, Comment, Stage, read_comment
from shunter.backends.slurm.programs import Programs, SlurmError

PARKED_UNTIL = "2099-01-01"
"""Shunter's hold is this begin time. Slurm's own hold thus stays its owner's or an admin's."""
_PARKED_S = range(4070908800 - 86400, 4070908800 + 86400)
"""That midnight in any time zone."""

_ENDED = frozenset(
    {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE"}
    | {"NODE_FAIL", "BOOT_FAIL", "PREEMPTED"}
)
_PENDING = frozenset({"PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"})
_TASKS_LISTED = 1000
"""Of one array's waiting tasks. The rest are listed as these start."""
_IDS_A_CALL = 500
_ARRAY = re.compile(r"([0-9]+)_\[([0-9,:-]+)(%[0-9]+)?\]")
_REQUEST = (
    *("Partition", "NumNodes", "NumCPUs", "NumTasks", "MinMemory", "tres-alloc", "Feature"),
    *("tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket", "ReqNodes", "ExcNodes"),
    *("Reservation", "Licenses", "Deadline", "OverSubscribe", "Contiguous"),
)
_FIELDS = (
    *("JobArrayID", "Name", "UserName", "UserID", "State", "Reason", "PriorityLong", "Comment"),
    *("SubmitTime", "EligibleTime", "StartTime", "EndTime", "TimeLimit", "NodeList", "Dependency"),
    *("Requeue", "BatchFlag", "RestartCnt", "exit_code", *_REQUEST),
)


class Request(NamedTuple):
    """In Slurm's words, and in the order of `_REQUEST`."""

    partitions: str
    nodes: str
    cpus: str
    tasks: str
    least_memory: str
    tres: str
    features: str
    per_node: str
    per_job: str
    per_task: str
    per_socket: str
    required: str
    excluded: str
    reservation: str
    licenses: str
    deadline: str
    oversubscribe: str
    contiguous: str


class Ending(NamedTuple):
    state: str
    code: int
    """As a shell has it."""
    start_s: float | None
    end_s: float | None


class Entry(NamedTuple):
    id: str
    """`12`, `12_3` for a task of an array, or `12+0` for a part of a heterogeneous job."""
    name: str
    user: str
    uid: int
    state: str
    reason: str
    is_held: bool
    """By its owner, an admin or Slurm itself, and never by Shunter."""
    comment: Comment | None
    run_name: str
    """If the service has submitted it."""
    submit_s: float
    begin_s: float
    start_s: float | None
    time_limit_s: float | None
    node_list: str
    dependency: str
    may_requeue: bool
    restarts: int
    request: Request
    ending: Ending | None
    row: str
    """Its id, or those of all the waiting tasks of its array that Slurm keeps in one record."""
    is_throttled: bool = False

    @property
    def is_pending(self) -> bool:
        return self.state in _PENDING

    @property
    def is_active(self) -> bool:
        """A state that is not known here counts: it may well hold its nodes."""
        return not (self.is_pending or self.ending)

    @property
    def is_parked(self) -> bool:
        return self.is_pending and int(self.begin_s) in _PARKED_S

    @property
    def is_signalled(self) -> bool:
        return self.comment is not None and self.comment.stage is Stage.SIGNALLED

    @property
    def is_steered(self) -> bool:
        return self.comment is not None and self.comment.stage is not Stage.LEFT


def read_queue(programs: Programs) -> dict[str, Entry]:
    """Raises SlurmError. Jobs that have just ended are still listed."""
    entries: dict[str, Entry] = {}
    for row in programs.table(["squeue", "--all", "--states=all", "--sort=i"], _FIELDS):
        try:
            entry = _entry(row)
            if not programs.speaks_for(entry.uid):
                entry = entry._replace(comment=None, run_name="")
            entries |= {each.id: each for each in _tasks(entry)}
        except ValueError as error:
            raise SlurmError(f"cannot read squeue's job {row['JobArrayID']}: {error}") from None
    return entries


def read_endings(programs: Programs, ids: Collection[str]) -> dict[str, Ending]:
    """Of jobs that the controller has forgotten, if the site keeps accounts."""
    endings, wanted = {}, iter(ids)
    while some := list(islice(wanted, _IDS_A_CALL)):
        with suppress(SlurmError, ValueError):
            form, jobs = "--format=JobID,State,ExitCode,Start,End", f"--jobs={','.join(some)}"
            for line in programs.read("sacct", "-X", "-n", "-P", form, jobs).splitlines():
                job, state, *facts = line.split("|")
                if ending := _ending(state.partition(" ")[0], *facts[:3]):
                    endings[job] = ending
    return endings


def _entry(row: Mapping[str, str]) -> Entry:
    word, _, run_name = row["Comment"].partition(" ")
    return Entry(
        row["JobArrayID"],
        row["Name"],
        row["UserName"],
        int(row["UserID"]),
        row["State"],
        row["Reason"],
        # Slurm marks impossible constraints in the same way, until the request changes.
        row["PriorityLong"] == "0" and row["Reason"] != "BadConstraints",
        read_comment(row["Comment"]),
        run_name if word == SUBMITTED else "",
        _instant(row["SubmitTime"]) or 0.0,
        _instant(row["EligibleTime"]) or 0.0,
        _instant(row["StartTime"]),
        _seconds(row["TimeLimit"]),
        row["NodeList"],
        row["Dependency"],
        row["Requeue"] == "1" and row["BatchFlag"] != "0",
        int(row["RestartCnt"]),
        Request(*(row[field] for field in _REQUEST)),
        _ending(row["State"], row["exit_code"], row["StartTime"], row["EndTime"]),
        row["JobArrayID"],
    )


def _tasks(entry: Entry) -> Iterator[Entry]:
    """The waiting tasks of an array share one row."""
    if not (array := _ARRAY.fullmatch(entry.id)):
        yield entry
        return
    listed = [*islice(chain.from_iterable(map(_span, array[2].split(","))), _TASKS_LISTED)]
    # scontrol does not take the steps that squeue prints.
    tasks = ",".join(map(str, listed)) if ":" in array[2] else array[2]
    entry = entry._replace(row=f"{array[1]}_[{tasks}]", is_throttled=bool(array[3]))
    yield from (entry._replace(id=f"{array[1]}_{index}") for index in listed)


def _span(text: str) -> range:
    ends, _, step = text.partition(":")
    first, _, last = ends.partition("-")
    return range(int(first), int(last or first) + 1, int(step or 1))


def _ending(state: str, status: str, start: str, end: str) -> Ending | None:
    if state not in _ENDED:
        return None
    code, colon, signal = status.partition(":")
    # Older versions print the status of wait(2).
    exited, killed = (int(code), int(signal)) if colon else (int(code) >> 8 & 255, int(code) & 127)
    return Ending(state, 128 + killed if killed else exited, _instant(start), _instant(end))


def _instant(text: str) -> float | None:
    return float(text) if text.isdigit() else None


def _seconds(text: str) -> float | None:
    """From `[DAYS-][HOURS:]MINUTES:SECONDS`. Any word means no limit."""
    if not (match := re.fullmatch(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):([0-9]+)", text)):
        return None
    days, hours, minutes, seconds = (int(each or 0) for each in match.groups())
    return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds) or None
