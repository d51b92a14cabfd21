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
"""Begins the comment of a job that the service has submitted itself."""
STANDBY, ASIDE, UNLESS = "standby", "aside", "unless"

WATCHDOG = "shunter-watchdog"

# hand_back.sh gives these three to awk, so they keep to POSIX's syntax.
OPTED_IN = "shunter([ \t\n][^;]*)?"
NOTE = (
    " (placed|signalled|left)( [0-9]+)?"
    "(( (ReqNodeList|Partition|Gres|TresPerJob)=[]A-Za-z0-9_.,:/+[-]*)*)( [(](.*)[)])?"
)
_SLIPS = "|".join(
    f"{'shunter'[:at]}{slip}"
    for at in range(7)
    for slip in (
        f".?{'shunter'[at + 1 :]}",
        f".{'shunter'[at:]}",
        "shunter"[at : at + 2][::-1] + "shunter"[at + 2 :],
    )
)
"""The word with one letter wrong, missing, added or out of turn."""
MISTYPED = f"^[^a-z]*(shunter([^a-z].*)?|({_SLIPS})([ ,;:]+(preemptible|[a-z-]+=[^ ]*))*[^a-z]*)$"
"""In lower case. After a slip only options may follow, or it is taken for somebody's remark."""

_LONGEST_COMMENT = 1024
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
    attempt: int | None = None
    """Slurm's count of its restarts when it was signalled. A later attempt has had no signal."""

    def __str__(self) -> str:
        if not self.stage:
            return self.own
        cause = f" ({' '.join(self.cause.split())[:_LONGEST_CAUSE]})" if self.cause else ""
        has_attempt = self.stage is SteeringStage.SIGNALLED and self.attempt is not None
        attempt = [str(self.attempt)] * has_attempt
        return " ".join([f"{self.own};", self.stage, *attempt, *self.original]) + cause

    @property
    def fits(self) -> bool:
        return len(str(self).encode()) <= _LONGEST_COMMENT


class SubmittedComment(NamedTuple):
    """`shunter-run 7-1a2b3c4 standby afterok:1000:6-1a2b3c0`, which release.awk reads too."""

    origin: str
    run: str
    """The id of a run, or STANDBY."""
    terms: tuple[str, ...] = ()
    """For a hand-back: what it awaits, its array's throttle, ASIDE if it is not the job, or
    `unless:ID` if it is the job unless that one's command ends by itself."""

    def __str__(self) -> str:
        return " ".join((SUBMITTED, self.origin, self.run, *self.terms))

    @property
    def fits(self) -> bool:
        return len(str(self)) <= _LONGEST_COMMENT

    def is_for(self, job_id: str) -> bool:
        """Not by the whole origin, which changes if the service's clock is set."""
        return self.origin.rpartition("-")[0] == job_id.replace("_", "-")


class StopSignal(NamedTuple):
    """`[B:]NAME`, as in sbatch."""

    number: Signals
    is_for_shell: bool


def _signal(text: str) -> StopSignal:
    is_for_shell = text[:2].upper() == "B:"
    if (signal := parse_signal(text[2 * is_for_shell :])) is Signals.SIGKILL:
        raise ValueError("Slurm would take that for a cancellation")
    return StopSignal(signal, is_for_shell)


def _grace(text: str) -> float:
    if (seconds := parse_duration_with_unit(text)) > _LONGEST_GRACE_S:
        raise ValueError("is longer than 1h, and another job would wait for it")
    return seconds


class CommentOptions(NamedTuple):
    """What an owner may write after `shunter`, each with its parser."""

    preemptible: Annotated[bool, parse_truth] = False
    kinds: Annotated[frozenset[str], parse_kind_list] = frozenset()
    signal: Annotated[StopSignal | None, _signal] = None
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
    own, _, tail = text.partition(";")
    if not re.fullmatch(OPTED_IN, own):
        return None
    if note := re.fullmatch(NOTE, tail):
        attempt = int(note[2]) if note[2] else None
        return Comment(own, SteeringStage(note[1]), (*note[3].split(),), note[7] or "", attempt)
    if tail:
        return Comment(own, SteeringStage.LEFT, cause="its comment has a semicolon")
    return Comment(own)


def read_submitted(text: str) -> SubmittedComment | None:
    match text.split(" "):
        case [word, origin, run, *terms] if word == SUBMITTED:
            return SubmittedComment(origin, run, tuple(terms))
    return None


@lru_cache(maxsize=4096)
def read_options(own: str) -> CommentOptions:
    """Raises ValueError with the cause."""
    values: dict[str, Any] = {}
    if "\n" in own:
        # The watchdog would not find a note on a later line.
        raise ValueError("its comment has several lines")
    for word in own.split()[1:]:
        name, _, text = ("preemptible=true" if word == "preemptible" else word).partition("=")
        if name not in _PARSERS:
            raise ValueError(f"{quoted(name)} in its comment is none of {', '.join(_PARSERS)}")
        try:
            values[name.replace("-", "_")] = _PARSERS[name](text)
        except ValueError as error:
            raise ValueError(f"{quoted(word)} in its comment: {error}") from None
    return CommentOptions(**values)
