"""The commands that change a job. After any one of a series, the job's own fields say what is due.

None of them lays or lifts Slurm's hold.
"""

import os
from collections.abc import Mapping, Sequence

from shunter.backends.slurm.comments import (
    ASIDE,
    UNLESS,
    Comment,
    SteeringStage,
    StopSignal,
    SubmittedComment,
)
from shunter.backends.slurm.parking import PARKED_UNTIL
from shunter.backends.slurm.programs import Call
from shunter.backends.slurm.queue import SlurmJob

EXITS = ("COMPLETED", "FAILED")
"""The states of a job whose script has ended by itself."""

WHOLE_JOB, SCRIPT, STEPS = ("--full",), ("--batch",), ()
"""Who gets a signal."""

Series = list[Call]
"""After a failure, only the calls that are due anyway are made."""


def park(entry: SlurmJob) -> Series:
    """Keep a waiting job from starting, with its original request."""
    entry = entry._replace(id=entry.row)
    assert entry.comment
    comment = entry.comment
    series = [] if entry.is_parked else [_update(entry, f"StartTime={PARKED_UNTIL}")]
    if comment.original:
        series.append(_update(entry, *comment.original))
    return series + ([_note(entry, Comment(comment.own))] if comment.stage else [])


def place(entry: SlurmJob, nodes: Sequence[str], more: Mapping[str, tuple[str, str]]) -> Series:
    """For a job that is parked and untouched. `more` gives other fields' old and new values.

    Raises ValueError.
    """
    assert entry.comment
    fields = {"ReqNodeList": (entry.request.required, ",".join(nodes)), **more}
    original = tuple(f"{field}={before}" for field, (before, _) in fields.items())
    comment = Comment(entry.comment.own, SteeringStage.PLACED, original)
    if not comment._replace(stage=SteeringStage.SIGNALLED, attempt=entry.restarts).fits:
        raise ValueError("its comment has no room for its original request")
    chosen = (f"{field}={after}" for field, (_, after) in fields.items())
    return [_note(entry, comment), _update(entry, *chosen)]


def release(entry: SlurmJob) -> Series:
    return [_update(entry, "StartTime=now")]


def leave(entry: SlurmJob, cause: str) -> Series:
    """Give a job to Slurm for good. It is empty once that is done."""
    entry = entry._replace(id=entry.row)
    assert entry.comment
    left, series = entry.comment, []
    if left.stage is not SteeringStage.LEFT:
        left = left._replace(stage=SteeringStage.LEFT, cause=cause)
    if not left.fits:
        left = left._replace(cause="")
    if left != entry.comment and left.fits:
        # First, so that a service that still runs lets go of it.
        series.append(_note(entry, left))
    if entry.is_pending and left.original:
        series += [_update(entry, *left.original), _note(entry, left._replace(original=()))]
    # Slurm may refuse the original request for ever, as when it names a node that has gone.
    lifting = release(entry) if entry.is_parked or entry.has_opt_in_delay else []
    return series + [call._replace(is_due_anyway=True) for call in lifting]


def warn(entry: SlurmJob, signal: StopSignal, *, has_steps: bool) -> Series:
    """A note without its signal would have a job that then finishes run again."""
    assert entry.comment
    noted = entry.comment._replace(stage=SteeringStage.SIGNALLED, attempt=entry.restarts)
    scope = SCRIPT if signal.is_for_shell else STEPS if has_steps else WHOLE_JOB
    return [_note(entry, noted)._replace(then=send_signal(entry, signal.number, scope).words)]


def requeue(entry: SlurmJob) -> Series:
    """Slurm then keeps it from starting for a while, in which it is parked."""
    assert entry.comment
    if entry.is_signalled:
        return [Call(("scontrol", "requeue", entry.id))]
    placed = entry.comment._replace(stage=SteeringStage.PLACED)
    noted = [] if entry.comment.stage else [_note(entry, placed)]
    # A job that has just finished by itself must not run again.
    return [*noted, Call(("scontrol", "requeue", "Incomplete", entry.id))]


def awaits_requeue(entry: SlurmJob) -> bool:
    """It has exited on the signal, and so has not finished its work."""
    return entry.is_signalled and entry.state in EXITS


def conclude(entry: SlurmJob) -> Series:
    """End a preemption at once. With nobody watching, an exit would count as the job's end."""
    is_under_way = awaits_requeue(entry) or (entry.is_signalled and entry.is_active)
    return requeue(entry) if is_under_way else []


def set_time_limit(entry: SlurmJob, minutes: int | None) -> Series:
    """Not as the owner, who may only lower it."""
    return [
        Call(("scontrol", "update", f"JobId={entry.id}", f"TimeLimit={minutes or 'UNLIMITED'}"))
    ]


def send_signal(entry: SlurmJob, signal: int, scope: tuple[str, ...]) -> Call:
    return Call(("scancel", *scope, f"--signal={int(signal)}", entry.id))


def cancel(entry: SlurmJob, *, even_if_begun: bool = False) -> Series:
    only_pending = ("--state=PENDING",) if entry.is_pending and not even_if_begun else ()
    return [Call(("scancel", *only_pending, entry.id))]


def take_back(entry: SlurmJob) -> Series:
    """Of a standby. It fails if that has started."""
    return [_update(entry, f"StartTime={PARKED_UNTIL}", "Dependency=")]


def activate(entry: SlurmJob, unless: str) -> Series:
    """A standby that was set aside is the job from now on, `unless` that run ends by itself."""
    assert entry.submitted
    terms = tuple(it for it in entry.submitted.terms if it.partition(":")[0] not in (ASIDE, UNLESS))
    terms += (f"{UNLESS}:{unless}",) * bool(unless)
    return reword(entry, entry.submitted._replace(terms=terms))


def reword(entry: SlurmJob, comment: SubmittedComment) -> Series:
    return [] if comment == entry.submitted else [_note(entry, comment)]


def cancel_waiting(ids: Sequence[str]) -> Series:
    return [Call(("scancel", "--state=PENDING", *ids))] if ids else []


def _note(entry: SlurmJob, comment: Comment | SubmittedComment) -> Call:
    return _update(entry, f"Comment={comment}")


def _update(entry: SlurmJob, *fields: str) -> Call:
    # As the owner: an admin's update would exempt the job from limits, and the owner can write
    # the note from which these fields may come.
    owner = () if entry.uid == os.geteuid() else (f"--uid={entry.uid}",)
    return Call(("scontrol", *owner, "update", f"JobId={entry.id}", *fields))
