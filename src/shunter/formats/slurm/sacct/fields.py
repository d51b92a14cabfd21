"""The fields that a replay uses, as text and JSON both hand them over, and the forms of an id."""

import re
from itertools import chain
from typing import NamedTuple

from shunter.model.errors import quoted

EXPORT_FIELDS = (
    *("JobID", "JobIDRaw", "User", "Account", "Partition", "QOS", "Submit", "Eligible", "Start"),
    *("End", "ElapsedRaw", "TimelimitRaw", "State", "NNodes", "NodeList", "ReqTRES", "AllocTRES"),
    "JobName",
)
"""What an export should hold. The name is last, as it may hold anything."""
XDMOD_FIELDS = (
    *("JobID", "JobIDRaw", "Cluster", "Partition", "QOS", "Account", "Group", "GID", "User", "UID"),
    *("Submit", "Eligible", "Start", "End", "Elapsed", "ExitCode", "State", "NNodes", "NCPUS"),
    *("ReqCPUS", "ReqMem", "ReqTRES", "AllocTRES", "Timelimit", "NodeList", "JobName"),
)
FREE_TEXT = frozenset(
    (
        *("jobname", "comment", "admincomment", "systemcomment", "constraints", "container"),
        *("extra", "licenses", "stderr", "stdin", "stdout", "submitline", "wckey", "workdir"),
    )
)
"""Slurm prints these unescaped, so they may hold separators and line ends."""

_TASKS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")
_MASK = re.compile(r"0x[0-9a-f]+", re.IGNORECASE)


class Field(NamedTuple):
    """How one field is found in an export."""

    shape: re.Pattern[str]
    """Tells its cell from a piece of free text."""
    stand_ins: tuple[str, ...] = ()
    """Other columns that give it, best first."""


_ANY = re.compile(r".*")
_NAME = re.compile(r"[^|\n]*")
_SUBMIT = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.+Z-]+|\d+|Unknown|None")
_INSTANT = re.compile(f"{_SUBMIT.pattern}|")
_DURATION = re.compile(r"([\d:.-]+|unlimited|invalid|partition_limit)?", re.IGNORECASE)
_COUNT = re.compile(r"([\d.]+[KM]?(-[\d.]+[KM]?)?)?")
_TRES = re.compile(r"([^\s=]+=\S+)?")
_GRES = re.compile(r"\S*")

FIELDS = {
    "JobID": Field(
        re.compile(r"\d+(_\d+|_\[[\w,:%.-]*+\]?|\+\d+)?(?P<step>\.[\w+.-]+)?"), ("JobIDRaw",)
    ),
    "Cluster": Field(_NAME),
    "User": Field(_NAME, ("UID",)),
    "Account": Field(_NAME),
    "Partition": Field(_NAME),
    "QOS": Field(_NAME),
    "JobName": Field(re.compile(r".*", re.DOTALL)),
    "Submit": Field(_SUBMIT),
    "Eligible": Field(_INSTANT),
    "Start": Field(_INSTANT),
    "End": Field(_INSTANT),
    "Elapsed": Field(_DURATION, ("ElapsedRaw",)),
    "Timelimit": Field(_DURATION, ("TimelimitRaw",)),
    "State": Field(re.compile(r"([A-Z_]+\+?( by -?\d+)?)?")),
    "NodeList": Field(re.compile(r"None assigned|\S*")),
    "NNodes": Field(_COUNT, ("AllocNodes", "ReqNodes")),
    "NCPUS": Field(_COUNT, ("AllocCPUS", "ReqCPUS")),
    "ReqMem": Field(re.compile(r"([\d.]+[KMGTP?]?[cn]?)?")),
    "ReqTRES": Field(_TRES),
    "AllocTRES": Field(_TRES),
    "ReqGRES": Field(_GRES),
    "AllocGRES": Field(_GRES),
    "Constraints": Field(_ANY),
}
_SHAPES = {
    column.lower(): field.shape
    for name, field in FIELDS.items()
    for column in (name, *field.stand_ins)
} | {
    **dict.fromkeys(("uid", "gid"), re.compile(r"\d*")),
    **dict.fromkeys(("elapsedraw", "timelimitraw"), re.compile(r"\w*")),
}

Cells = tuple[str, ...]
"""A record in the order of FIELDS, spelt as in the text form. What was not exported is empty."""


class Unreadable(NamedTuple):
    """A record whose fields cannot be told apart."""

    cause: str


class RestOfName(NamedTuple):
    """A line that is no record, beside one that begins or ends with free text."""


Record = tuple[int, Cells | Unreadable | RestOfName]
"""With the line on which it starts."""


def shape_of(column: str) -> re.Pattern[str]:
    return _SHAPES.get(column, _ANY)


def is_step(id: str) -> bool:
    """As `71.0` is, and `71_3` and `71+1` are not. Raises ValueError for what is no id."""
    if id.isdigit():
        return False
    if not (match := FIELDS["JobID"].shape.fullmatch(id)):
        raise ValueError(f"JobID: {quoted(id)} is not a job's id")
    return bool(match["step"])


def task_ids(id: str, most: int) -> list[str] | None:
    """Those of an array such as `71_[4-9%2]`. None if too many, or if sacct cut the list short."""
    parent, _, rest = id.partition("_[")
    tasks = rest.removesuffix("]").partition("%")[0]
    if not rest.endswith("]"):
        return None
    if _MASK.fullmatch(tasks):
        mask = int(tasks, 16)
        if mask.bit_count() > most:
            return None
        return [f"{parent}_{n}" for n, bit in enumerate(f"{mask:b}"[::-1]) if bit == "1"] or None
    ranges = []
    for match in map(_TASKS.fullmatch, tasks.split(",")):
        if not match:
            return None
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    if not 0 < sum(map(len, ranges)) <= most:
        return None
    return [f"{parent}_{task}" for task in chain(*ranges)]
