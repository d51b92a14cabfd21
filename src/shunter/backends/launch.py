"""How to start a job on one kind of device: the half of a job that the core never sees."""

import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from shunter.backends.training import Training

FRACTION = "{fraction}"
DEFAULT_GRACE_S = 10.0

_STOP_SIGNALS = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "URG", "ALRM", "XCPU", "KILL")


def fraction_text(sample: float) -> str:
    """Without the stray digits that arithmetic leaves."""
    return f"{sample:.6g}"


def parse_signal(text: str) -> signal.Signals:
    """From `USR1`, `SIGUSR1` or a number. Raises ValueError."""
    name = text.strip().upper().removeprefix("SIG")
    for each in _STOP_SIGNALS:
        if name in (each, str(signal.Signals[f"SIG{each}"].value)):
            return signal.Signals[f"SIG{each}"]
    raise ValueError(f"the signal is one of {', '.join(_STOP_SIGNALS)}")


class Recipient(StrEnum):
    TREE = "tree"
    COMMAND = "command"
    """Only the process that was started, which then tells its own workers."""


class User(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...] | None = None
    """None for those that the group database gives; an id without an entry has only `gid`."""


class ArrayTask(NamedTuple):
    array_id: str
    task_id: int
    tasks: int


@dataclass(frozen=True, slots=True)
class Launch:
    command: tuple[str, ...]
    workdir: Path
    sample_command: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    time_limit_s: float | None = None
    """For all of the job's stays together, and for each sample by itself."""
    grace_s: float = DEFAULT_GRACE_S
    """From the stop signal to KILL."""
    training: Training = field(default_factory=Training)
    preemptible: bool = False
    stop_signal: int = signal.SIGTERM
    recipient: Recipient = Recipient.TREE
    user: User | None = None
    """None for the scheduler's own. Any other needs a scheduler that is root."""
    base_env: Mapping[str, str] | None = None
    """The submitter's whole environment, in place of the scheduler's. `env` goes on top."""
    log: Path | None = None
    """Opened as the user, and relative to `workdir`. None for a file in the log folder."""
    array: ArrayTask | None = None
    restarts: int = 0
    """The job's earlier stays. A service counts these, as its back end forgets ended runs."""
    used_s: float = 0.0
    """What those stays took of the time limit."""
    device_memory_mib: int | None = None
    image: str | None = None

    def arguments(self, sample: float | None) -> list[str]:
        if sample is None:
            return list(self.command)
        return [word.replace(FRACTION, fraction_text(sample)) for word in self.sample_command]


Launches = Mapping[tuple[str, str], Launch]
"""By job id and kind."""
