"""A job's comment: its owner's options, then Shunter's note of what it has changed.

`shunter preemptible kinds=a100,v100; placed ReqNodeList= Gres=gpu:a100:2`

The note holds the original request, so that anyone can give the job back without a store.
"""

import re
from enum import StrEnum
from functools import lru_cache
from signal import Signals
from typing import Annotated, Any, NamedTuple

from shunter.formats.jobs.values import DEFAULT_GRACE_S, parse_kind_list, parse_model, parse_signal
from shunter.formats.text.durations import parse_duration_with_unit
from shunter.formats.text.values import parse_integer, parse_positive_count, parse_truth
from shunter.model.errors import quoted

SUBMITTED = "shunter-run"
"""Begins the comment of a run that the service has submitted itself."""

_LONGEST_COMMENT = 1024
_OPTED_IN = re.compile(r"(shunter(?:\s[^;]*)?)(?:;(.*))?", re.DOTALL)
_NOTE = re.compile(
    r" (placed|signalled|left)((?: (?:ReqNodeList|Gres|TresPerJob)=[\w.,:/+\[\]-]*)*)"
    r"(?: \((.*)\))?"
)
_LONGEST_CAUSE = 200
_LONGEST_GRACE_S = 3600


class SteeringStage(StrEnum):
    """What Shunter has last done to a job, as its note says."""

    UNTOUCHED = ""
    PLACED = "placed"
    SIGNALLED = "signalled"
    """It is being preempted, so an exit is no end."""
    LEFT = "left"
    """To Slurm, for good."""


class Comment(NamedTuple):
    """The comment of a job that has opted in."""

    own: str
    """What the owner wrote."""
    stage: SteeringStage = SteeringStage.UNTOUCHED
    original: tuple[str, ...] = ()
    """The `Field=value` words that undo a placement."""
    cause: str = ""
    """Why it is left to Slurm."""

    def __str__(self) -> str:
        if not self.stage:
            return self.own
        cause = f" ({' '.join(self.cause.split())[:_LONGEST_CAUSE]})" if self.cause else ""
        return " ".join([f"{self.own};", self.stage, *self.original]) + cause

    @property
    def fits(self) -> bool:
        return len(str(self).encode()) <= _LONGEST_COMMENT


def _signal(text: str) -> Signals:
    if (signal := parse_signal(text)) is Signals.SIGKILL:
        raise ValueError("Slurm would take that for a cancellation")
    return signal


def _grace(text: str) -> float:
    if (seconds := parse_duration_with_unit(text)) > _LONGEST_GRACE_S:
        raise ValueError("is longer than 1h, and another job would wait for it")
    return seconds


class CommentOptions(NamedTuple):
    """What an owner may write after `shunter`, each with its parser."""

    preemptible: Annotated[bool, parse_truth] = False
    kinds: Annotated[frozenset[str], parse_kind_list] = frozenset()
    signal: Annotated[Signals | None, _signal] = None
    grace: Annotated[float, _grace] = DEFAULT_GRACE_S
    priority: Annotated[int, parse_integer] = 0
    model: Annotated[str | None, parse_model] = None
    batch_size: Annotated[int | None, parse_positive_count] = None
    steps: Annotated[int | None, parse_positive_count] = None


_PARSERS = {
    name.replace("_", "-"): hint.__metadata__[0]
    for name, hint in CommentOptions.__annotations__.items()
}


def read_comment(text: str) -> Comment | None:
    """None unless the job has opted in. Text after a semicolon that is no note is the owner's."""
    if not _OPTED_IN.fullmatch(text):
        return None
    own, _, tail = text.partition(";")
    if note := _NOTE.fullmatch(tail):
        return Comment(own, SteeringStage(note[1]), tuple(note[2].split()), note[3] or "")
    if tail:
        return Comment(own, SteeringStage.LEFT, cause="its comment has a semicolon")
    return Comment(own)


@lru_cache(maxsize=4096)
def read_options(own: str) -> CommentOptions:
    """Raises ValueError with the cause."""
    values: dict[str, Any] = {}
    for word in own.split()[1:]:
        name, _, text = ("preemptible=true" if word == "preemptible" else word).partition("=")
        if name not in _PARSERS:
            raise ValueError(f"{quoted(name)} in its comment is none of {', '.join(_PARSERS)}")
        try:
            values[name.replace("-", "_")] = _PARSERS[name](text)
        except ValueError as error:
            raise ValueError(f"{quoted(word)} in its comment: {error}") from None
    return CommentOptions(**values)
