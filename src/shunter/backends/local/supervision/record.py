"""The file in which a supervisor says that it has begun, and later how its command ended.

It is filled with blanks before the run starts and only ever overwritten, so a full disk has room.
Later releases must still read it, as supervisors outlive an upgrade.
"""

import errno
import json
import os
from typing import NotRequired, TypedDict

_BYTES = 4096
LONGEST_ERROR = 250
"""Characters, so that a record fits whatever JSON makes of them."""


class ExitReport(TypedDict):
    error: str
    """Empty if the command exited with status 0 within its time limit."""
    errno: int
    """Why the command could not be started, if so."""
    code: int | None
    stopped: bool
    told: bool
    """Whether the stop was the scheduler's."""
    timed_out: bool
    took_s: float
    """Until the command itself exited."""
    ended_at: float


class Record(TypedDict):
    began_at: float
    command: NotRequired[str]
    """Its process, as `strays.birthmark` names it."""
    report: NotRequired[ExitReport]


def new_report(ended_at: float, error: str = "") -> ExitReport:
    return ExitReport(
        error=error,
        errno=0,
        code=None,
        stopped=False,
        told=False,
        timed_out=False,
        took_s=0.0,
        ended_at=ended_at,
    )


def write_record(file: int, record: Record | None) -> None:
    """Raises OSError."""
    text = json.dumps(record) if record else ""
    if os.pwrite(file, text.encode().ljust(_BYTES), 0) < _BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def parse_record(data: bytes) -> Record | None:
    """None if the command was never started."""
    if not data.strip(b" \0"):
        return None
    try:
        record: Record = json.loads(data)
    except ValueError:
        # Torn by a power cut, so something was being written.
        return Record(began_at=0.0)
    return record
