"""Slurm's jobs, as squeue lists them."""

import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated, NamedTuple

from shunter.backends.slurm.comments import SUBMITTED, Comment, SteeringStage, read_comment
from shunter.backends.slurm.nodes import names_in
from shunter.backends.slurm.programs import Programs, SlurmError
from shunter.formats.jobs.file_patterns import expand
from shunter.formats.text.durations import parse_listed_duration

PARKED_UNTIL = "2099-01-01"
"""Shunter's hold is this begin time. Slurm's own hold thus stays its owner's or an admin's."""
_PARKED_S = range(4070908800 - 86400, 4070908800 + 86400)
"""That midnight in any time zone."""

_ENDED = frozenset(
    {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE"}
    | {"NODE_FAIL", "BOOT_FAIL", "PREEMPTED"}
)
_PENDING = frozenset({"PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"})
_LIMITS = ("QOS", "Assoc", "Max", "Partition", "InvalidAccount", "InvalidQOS", "AccountNotAllowed")
"""How Slurm's reasons begin when one of its own rules is what keeps a job waiting."""
_TASKS_LISTED = 1000
"""Of one array's waiting tasks. The rest are listed as these start."""
_IDS_A_CALL = 500
_NO_TASK = "4294967294"
_CHANGED_BY_PLACING = {"ReqNodeList": "required", "Gres": "per_node", "TresPerJob": "per_job"}


class SlurmRequest(NamedTuple):
    """What a job asks for in Slurm's words, each with squeue's name for it."""

    partitions: Annotated[str, "Partition"]
    nodes: Annotated[str, "NumNodes"]
    cpus: Annotated[str, "NumCPUs"]
    tasks: Annotated[str, "NumTasks"]
    least_memory: Annotated[str, "MinMemory"]
    tres: Annotated[str, "tres-alloc"]
    features: Annotated[str, "Feature"]
    per_node: Annotated[str, "tres-per-node"]
    per_job: Annotated[str, "tres-per-job"]
    per_task: Annotated[str, "tres-per-task"]
    per_socket: Annotated[str, "tres-per-socket"]
    required: Annotated[str, "ReqNodes"]
    excluded: Annotated[str, "ExcNodes"]
    reservation: Annotated[str, "Reservation"]
    licenses: Annotated[str, "Licenses"]
    deadline: Annotated[str, "Deadline"]
    oversubscribe: Annotated[str, "OverSubscribe"]
    contiguous: Annotated[str, "Contiguous"]

    @property
    def gres(self) -> tuple[str, str, str, str]:
        return self.per_job, self.per_node, self.per_task, self.per_socket


_REQUEST = [hint.__metadata__[0] for hint in SlurmRequest.__annotations__.values()]
_FIELDS = (
    *("JobArrayID", "Name", "UserName", "UserID", "State", "Reason", "PriorityLong", "Comment"),
    *("SubmitTime", "EligibleTime", "StartTime", "EndTime", "TimeLimit", "NodeList", "Dependency"),
    *("JobID", "Requeue", "BatchFlag", "RestartCnt", "exit_code", *_REQUEST),
    *("WorkDir", "STDOUT", "STDERR"),
)


class Ending(NamedTuple):
    """How and when a job ended."""

    state: str
    code: int
    """As a shell has it."""
    start_s: float | None
    end_s: float | None


class SlurmJob(NamedTuple):
    """One job, or one task of an array, as squeue lists it."""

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
    request: SlurmRequest
    ending: Ending | None
    row: str
    """Its id, or those of all the waiting tasks of its array that Slurm keeps in one record."""
    outputs: tuple[str, ...] = ()
    """Its own number, its folder, and the patterns of its output files."""
    is_throttled: bool = False
    is_awaited: bool = False
    """Whether another job of its owner's depends on its end."""

    @property
    def original_request(self) -> SlurmRequest:
        """As it was before Shunter placed it."""
        if not (self.comment and self.comment.original):
            return self.request
        before = (word.split("=") for word in reversed(self.comment.original))
        return self.request._replace(**{_CHANGED_BY_PLACING[name]: text for name, text in before})

    @property
    def output_files(self) -> list[Path]:
        if not self.outputs:
            return []
        (number, folder, output, errors), (array, _, task) = self.outputs, self.id.partition("_")
        output = output or ("slurm-%A_%a.out" if task else "slurm-%j.out")
        node = next(iter(names_in(self.node_list)), "")
        values = {"j": number, "J": number, "A": array, "a": task or _NO_TASK}
        values |= {"x": self.name, "u": self.user, "N": node}
        return [Path(folder, expand(each, values)) for each in (output, errors) if each]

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
    def is_limited(self) -> bool:
        return self.reason.startswith(_LIMITS)

    @property
    def is_signalled(self) -> bool:
        return self.comment is not None and self.comment.stage is SteeringStage.SIGNALLED

    @property
    def is_steered(self) -> bool:
        return self.comment is not None and self.comment.stage is not SteeringStage.LEFT


def read_queue(programs: Programs) -> dict[str, SlurmJob]:
    """Raises SlurmError. Jobs that have just ended are still listed."""
    records: dict[str, list[dict[str, str]]] = defaultdict(list)
    # Without --array, squeue shows tasks as one though their comments and nodes differ.
    for row in programs.table(["squeue", "--all", "--states=all", "--array", "--sort=i"], _FIELDS):
        records[row["JobID"]].append(row)
    has_arrays = any(
        "_" in row["JobArrayID"] and row["State"] == "PENDING" for row, *_ in records.values()
    )
    throttled = _throttled_arrays(programs) if has_arrays else set()
    entries: dict[str, SlurmJob] = {}
    for rows in records.values():
        try:
            entry = _entry(rows[0])
            if not programs.speaks_for(entry.uid):
                entry = entry._replace(comment=None, run_name="")
            entries |= {each.id: each for each in _tasks(entry, rows, throttled)}
        except ValueError as error:
            raise SlurmError(f"cannot read squeue's job {rows[0]['JobID']}: {error}") from None
    return entries | {each.id: each._replace(is_awaited=True) for each in _awaited(entries)}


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


def _entry(row: Mapping[str, str]) -> SlurmJob:
    word, _, run_name = row["Comment"].partition(" ")
    return SlurmJob(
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
        parse_listed_duration(row["TimeLimit"]) or None,
        row["NodeList"],
        row["Dependency"],
        row["Requeue"] == "1" and row["BatchFlag"] != "0",
        int(row["RestartCnt"]),
        SlurmRequest(*(row[field] for field in _REQUEST)),
        _ending(row["State"], row["exit_code"], row["StartTime"], row["EndTime"]),
        row["JobArrayID"],
        (row["JobID"], row["WorkDir"], row["STDOUT"], row["STDERR"]),
    )


def _awaited(entries: Mapping[str, SlurmJob]) -> Iterator[SlurmJob]:
    """Another user's dependency does not count, or anyone could shield a job from preemption."""
    ids, names = set[tuple[int, str]](), set[tuple[int, str]]()
    for entry in entries.values():
        if entry.dependency and entry.is_pending:
            ids.update((entry.uid, job) for job in re.findall(r":([0-9]+)", entry.dependency))
            if "singleton" in entry.dependency:
                names.add((entry.uid, entry.name))
    for entry in entries.values() if ids or names else ():
        if (entry.uid, entry.id.partition("_")[0]) in ids or (entry.uid, entry.name) in names:
            yield entry


def _throttled_arrays(programs: Programs) -> set[str]:
    rows = programs.table(["squeue", "--all", "--states=PENDING"], ["JobArrayID"])
    return {row["JobArrayID"].partition("_")[0] for row in rows if "%" in row["JobArrayID"]}


def _tasks(
    entry: SlurmJob, rows: Sequence[Mapping[str, str]], throttled: Container[str]
) -> list[SlurmJob]:
    """The tasks of an array share one record until they are changed or started."""
    array, is_task, _ = entry.id.partition("_")
    entry = entry._replace(is_throttled=True) if is_task and array in throttled else entry
    if not rows[1:]:
        return [entry]
    indexes = sorted(int(each["JobArrayID"].partition("_")[2]) for each in rows)
    consecutive = groupby(enumerate(indexes), lambda at: at[1] - at[0])
    spans = ([index for _, index in span] for _, span in consecutive)
    listed = ",".join(f"{span[0]}-{span[-1]}" for span in islice(spans, _TASKS_LISTED))
    row = f"{array}_[{listed}]"
    return [entry._replace(id=f"{array}_{index}", row=row) for index in indexes[:_TASKS_LISTED]]


def _ending(state: str, status: str, start: str, end: str) -> Ending | None:
    if state not in _ENDED:
        return None
    code, colon, signal = status.partition(":")
    # Older versions print the status of wait(2).
    exited, killed = (int(code), int(signal)) if colon else (int(code) >> 8 & 255, int(code) & 127)
    return Ending(state, 128 + killed if killed else exited, _instant(start), _instant(end))


def _instant(text: str) -> float | None:
    return float(text) if text.isdigit() else None
