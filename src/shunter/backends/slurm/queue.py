"""Slurm's jobs, as squeue lists them."""

import logging
import re
import time
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated, NamedTuple

from shunter.backends.slurm.comments import (
    MISTYPED,
    WATCHDOG,
    Comment,
    SteeringStage,
    SubmittedComment,
    read_comment,
    read_submitted,
)
from shunter.backends.slurm.config import SlurmConfig
from shunter.backends.slurm.nodes import names_in
from shunter.backends.slurm.parking import OPT_IN_DELAY_S, OWN_SECOND, PARKED_S
from shunter.backends.slurm.programs import Programs, SlurmError
from shunter.formats.jobs.file_patterns import expand
from shunter.formats.text.durations import parse_listed_duration
from shunter.terminal import JOINING_STEP

_ENDED = frozenset(
    {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE"}
    | {"NODE_FAIL", "BOOT_FAIL", "PREEMPTED"}
)
_PENDING = frozenset(
    {"PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD", "EXPEDITING"}
)
_LIMITS = ("QOS", "Assoc", "Max", "Partition", "InvalidAccount", "InvalidQOS", "AccountNotAllowed")
"""How Slurm's reasons begin when one of its own rules is what keeps a job waiting."""
_TASKS_LISTED = 1000
"""Of one array's waiting tasks. The rest are listed as these start."""
_IDS_A_CALL = 500
_NO_TASK = "4294967294"
_CHANGED_BY_PLACING = {
    "ReqNodeList": "required",
    "Partition": "partitions",
    "Gres": "per_node",
    "TresPerJob": "per_job",
}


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
    exclusive: Annotated[str, "Exclusive"]
    """`NO`, `NODE`, or with whose jobs it would share its nodes."""
    contiguous: Annotated[str, "Contiguous"]

    @property
    def gres(self) -> tuple[str, str, str, str]:
        return self.per_job, self.per_node, self.per_task, self.per_socket


_REQUEST = [hint.__metadata__[0] for hint in SlurmRequest.__annotations__.values()]
_FIELDS = (
    *("JobArrayID", "Name", "UserName", "UserID", "State", "Reason", "PriorityLong", "Comment"),
    *("SubmitTime", "EligibleTime", "StartTime", "EndTime", "TimeLimit", "NodeList", "Dependency"),
    *("JobID", "Requeue", "BatchFlag", "RestartCnt", "exit_code", *_REQUEST),
    *("WorkDir", "STDOUT", "STDERR", "Account", "QOS", "OverSubscribe"),
)
_EXCLUSIVE_BY_OVERSUBSCRIBE = {"NO": "NODE", "USER": "USER", "MCS": "MCS", "TOPO": "TOPO"}

_log = logging.getLogger("shunter.decisions")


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
    submitted: SubmittedComment | None
    """If a service has submitted it."""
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
    account: str = ""
    qos: str = ""
    lease: str = ""
    """If it is a watchdog."""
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
        # 22.05 shows a plain job's default for an array's tasks too.
        is_default = output in ("", f"{folder}/slurm-{number}.out")
        output = ("slurm-%A_%a.out" if task else "slurm-%j.out") if is_default else output
        node = next(iter(names_in(self.node_list)), "")
        values = {"j": number, "J": number, "A": array, "a": task or _NO_TASK}
        values |= {"x": self.name, "u": self.user, "N": node, "r": str(self.restarts)}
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
        return self.is_pending and int(self.begin_s) in PARKED_S

    @property
    def has_opt_in_delay(self) -> bool:
        """Its begin time only gives Shunter the time to see it."""
        waits = self.is_pending and self.comment is not None and self.begin_s > time.time()
        return waits and int(self.begin_s - self.submit_s) in OPT_IN_DELAY_S

    @property
    def is_limited(self) -> bool:
        return self.reason.startswith(_LIMITS)

    @property
    def is_signalled(self) -> bool:
        if not (self.comment and self.comment.stage is SteeringStage.SIGNALLED):
            return False
        return self.comment.attempt in (None, self.restarts)

    @property
    def is_steered(self) -> bool:
        return self.comment is not None and self.comment.stage is not SteeringStage.LEFT


class QueueReader:
    """Lists the jobs with one call, and asks only now and then what that leaves out."""

    def __init__(self, programs: Programs) -> None:
        self._programs = programs
        self._is_throttled: dict[str, bool] = {}
        self._unreadable: set[str] = set()

    def forget(self) -> None:
        """An array's throttle can be changed."""
        self._is_throttled = {}

    def read(self, config: SlurmConfig) -> dict[str, SlurmJob]:
        """Raises SlurmError. Jobs that have just ended are still listed."""
        records = self._records(config)
        throttled, entries, unreadable = self._throttled(records), dict[str, SlurmJob](), set()
        for number, rows in records.items():
            try:
                entry = _entry(rows[0])
                if not self._programs.speaks_for(entry.uid):
                    entry = entry._replace(comment=None, submitted=None)
                entries |= {each.id: each for each in _tasks(entry, rows, throttled)}
            except ValueError as error:
                unreadable.add(number)
                if number not in self._unreadable:
                    _log.warning({"event": "unreadable", "job": number, "cause": str(error)})
        self._unreadable = unreadable
        return entries | {each.id: each._replace(is_awaited=True) for each in _awaited(entries)}

    def _records(self, config: SlurmConfig) -> dict[str, list[dict[str, str]]]:
        """With the fields of the newest version, whichever this is."""
        known = {"ExcNodes": config.lists_excluded_nodes, "Exclusive": config.lists_exclusive}
        fields, records = [it for it in _FIELDS if known.get(it, True)], defaultdict(list)
        # Without --array, squeue shows tasks as one though their comments and nodes differ.
        words = ["squeue", "--all", "--states=all", "--array", "--sort=i"]
        for row in self._programs.table(words, fields):
            row.setdefault("Exclusive", _EXCLUSIVE_BY_OVERSUBSCRIBE.get(row["OverSubscribe"], "NO"))
            records[row["JobID"]].append(row)
        if records and not config.lists_excluded_nodes:
            lines = self._programs.read(*words, "--noheader", "--format=%A %x").splitlines()
            excluded = dict(line.strip().partition(" ")[::2] for line in lines)
            for number, (row, *_) in records.items():
                row["ExcNodes"] = excluded.get(number, "").replace("(null)", "")
        return records

    def _throttled(self, records: Mapping[str, Sequence[Mapping[str, str]]]) -> set[str]:
        ids = (row["JobArrayID"] for row, *_ in records.values() if row["State"] == "PENDING")
        arrays = {each.partition("_")[0] for each in ids if "_" in each}
        if arrays - self._is_throttled.keys():
            rows = self._programs.table(["squeue", "--all", "--states=PENDING"], ["JobArrayID"])
            found = {it["JobArrayID"].partition("_")[0] for it in rows if "%" in it["JobArrayID"]}
            self._is_throttled = {array: array in found for array in arrays}
        return {array for array in arrays if self._is_throttled[array]}


def read_steps(programs: Programs, ids: Collection[str]) -> dict[str, bool]:
    """Whether srun has started anything in each of these jobs. Raises SlurmError."""
    rows = programs.table(["squeue", "--all", "--steps"], ["StepID", "StepName"]) if ids else ()
    steps = (row["StepID"].partition(".") for row in rows if row["StepName"] != JOINING_STEP)
    return dict.fromkeys(ids, False) | {job: True for job, _, step in steps if step[:1].isdigit()}


def read_endings(programs: Programs, ids: Collection[str]) -> dict[str, Ending]:
    """Of jobs that the controller has forgotten, if the site keeps accounts or a log of ends."""
    endings: dict[str, Ending] = {}
    for source in ((), ("--completion",)):
        wanted = iter([each for each in ids if each not in endings])
        while some := list(islice(wanted, _IDS_A_CALL)):
            with suppress(SlurmError, ValueError):
                form, jobs = "--format=JobID,State,ExitCode,Start,End", f"--jobs={','.join(some)}"
                for line in programs.read(
                    "sacct", *source, "-X", "-n", "-P", form, jobs
                ).splitlines():
                    job, state, code, start, end = line.split("|")
                    if ending := _ending(state.partition(" ")[0], code, start, end):
                        endings[job] = ending
    return endings


def _entry(row: Mapping[str, str]) -> SlurmJob:
    word, _, lease = row["Comment"].partition(" ")
    entry = SlurmJob(
        row["JobArrayID"],
        row["Name"],
        row["UserName"],
        int(row["UserID"]),
        row["State"],
        row["Reason"],
        # Slurm marks impossible constraints in the same way, until the request changes.
        row["PriorityLong"] == "0" and row["Reason"] != "BadConstraints",
        read_comment(row["Comment"]),
        read_submitted(row["Comment"]),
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
        row["Account"],
        row["QOS"],
        lease if word == WATCHDOG else "",
    )
    if entry.is_parked and not (entry.comment or entry.submitted):
        is_ours = int(entry.begin_s) % 60 == OWN_SECOND
        if is_ours or re.search(MISTYPED, row["Comment"].lower()):
            cause = "its comment does not begin with the word shunter"
            return entry._replace(comment=Comment(row["Comment"], SteeringStage.LEFT, cause=cause))
    return entry


def _awaited(entries: Mapping[str, SlurmJob]) -> Iterator[SlurmJob]:
    """Another user's dependency does not count, or anyone could shield a job from preemption."""
    ids, names = set[tuple[int, str]](), set[tuple[int, str]]()
    for entry in entries.values():
        if entry.dependency and entry.is_pending and not entry.lease:
            ids.update((entry.uid, job) for job in re.findall(r":([0-9]+)", entry.dependency))
            if "singleton" in entry.dependency:
                names.add((entry.uid, entry.name))
    for entry in entries.values() if ids or names else ():
        if (entry.uid, entry.id.partition("_")[0]) in ids or (entry.uid, entry.name) in names:
            yield entry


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
