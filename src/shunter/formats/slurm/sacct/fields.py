"""The fields that a replay uses, and the form in which text and JSON both hand them over."""

import re
from typing import NamedTuple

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


class Field(NamedTuple):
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
    cause: str


class RestOfName(NamedTuple):
    """A line that is no record, beside one that begins or ends with free text."""


Record = tuple[int, Cells | Unreadable | RestOfName]
"""With the line on which it starts."""


def shape_of(column: str) -> re.Pattern[str]:
    return _SHAPES.get(column, _ANY)
