"""How to start a job on one kind of device: the half of a job that the core never sees."""

import os
import pwd
import time
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from signal import Signals
from typing import NamedTuple
from zlib import crc32

from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.values import FRACTION, parse_signal
from shunter.model.commands import Start

_NO_GROUP = 65534


def fraction_text(sample: float) -> str:
    """Without the stray digits that arithmetic leaves."""
    return f"{sample:.6g}"


class User(NamedTuple):
    """Whom a run's processes belong to."""

    uid: int
    gid: int
    groups: tuple[int, ...] | None = None
    """None for those that the group database gives; an id without an entry has only `gid`."""


def user_of(uid: int) -> User | None:
    """None for the scheduler's own."""
    if uid == os.geteuid():
        return None
    try:
        return User(uid, pwd.getpwuid(uid).pw_gid)
    except KeyError:
        # The group with the same number could be somebody else's.
        return User(uid, _NO_GROUP)


class ArrayTask(NamedTuple):
    """A job's place in its array."""

    array_id: str
    task_id: int
    tasks: int


class KeptScript(NamedTuple):
    """A script as it was submitted."""

    position: int
    """Among the command's words."""
    original: Path
    base64: str

    def copy_name(self, run: str) -> str:
        """It is the same for each run of a job, as a script may name its output after itself."""
        return f".shunter-{crc32(run.encode()):08x}-{self.original.name}"


class Batch(NamedTuple):
    """The samples of one training step."""

    size: int
    """Over all devices and passes."""
    on_device: int
    passes: int = 1


def batch_of(job: JobDescription, start: Start) -> Batch | None:
    devices = start.config.devices or 1
    if (elastic := job.elastic) and start.batch_size:
        return Batch(start.batch_size, *elastic.split(devices, start.batch_size))
    size = job.batch_size or start.batch_size
    return Batch(size, ceil(size / devices)) if size else None


@dataclass(frozen=True, slots=True)
class Launch:
    """A job's description as it holds on the chosen kind, and what the service adds to it."""

    job: JobDescription
    user: User | None = None
    """None for the scheduler's own. Any other needs a scheduler that is root."""
    log: Path | None = None
    """Opened as the user. None for a file in the log folder."""
    array: ArrayTask | None = None
    restarts: int = 0
    """The job's earlier runs."""
    used_s: float = 0.0
    """What those took of the time limit."""
    error_log: Path | None = None
    input: Path | None = None
    may_begin: bool = True
    """If not, it is only adopted: after a restore, it may have run already."""

    @property
    def workdir(self) -> Path:
        return Path(self.job.workdir)

    @property
    def stop_signal(self) -> Signals:
        return parse_signal(self.job.signal)

    def log_new_since_s(self) -> float | None:
        """What its output files hold is this run's if it was written since then. None for never."""
        if self.restarts:
            return None
        if self.log or self.error_log:
            return time.time() if self.job.truncate else None
        return 0.0

    def arguments(self, sample: float | None) -> list[str]:
        if sample is None:
            return list(self.job.command)
        return [word.replace(FRACTION, fraction_text(sample)) for word in self.job.sample or ()]

    def script(self, sample: float | None) -> KeptScript | None:
        for position, word in enumerate(self.arguments(sample)):
            if word in self.job.scripts:
                return KeptScript(position, self.workdir / word, self.job.scripts[word])
        return None

    def defaults(self) -> dict[str, str]:
        """The variables that the job's own overrule."""
        # Rich draws no bar until its end, unless it takes its output for a terminal.
        draws = self.job.recognition and self.job.recognition.draws_with_rich
        return ({"TTY_COMPATIBLE": "1"} if draws else {}) | {
            # Python would otherwise hold back its output, and lose it if killed.
            "PYTHONUNBUFFERED": "1",
            # torchrun would otherwise kill its workers 30 s after it was told to stop.
            "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(max(ceil(self.job.effective_grace_s), 30)),
        }

    def slurm_variables(self) -> dict[str, object]:
        """For a Slurm script: those that do not depend on where it runs."""
        if self.job.slurm_env is None:
            return {}
        return self.job.slurm_env | {
            "SLURM_ARRAY_JOB_ID": self.array and self.array.array_id,
            "SLURM_ARRAY_TASK_COUNT": self.array and self.array.tasks,
            "SLURM_ARRAY_TASK_ID": self.array and self.array.task_id,
            "SLURM_JOB_NAME": self.job.shown_name,
            "SLURM_RESTART_COUNT": self.restarts or None,
        }

    def time_left_s(self, start: Start) -> float | None:
        """The limit is for all of the job's runs together, and for each sample by itself."""
        if self.job.time_limit_s is None:
            return None
        return max(self.job.time_limit_s - (0 if start.sample else self.used_s), 0.0)

    def variables(self, start: Start) -> dict[str, object]:
        """What a run is told on any back end. None stands for a variable that must not be set."""
        batch = batch_of(self.job, start)
        return {
            "SHUNTER_ARRAY_JOB_ID": self.array and self.array.array_id,
            "SHUNTER_ARRAY_TASK_COUNT": self.array and self.array.tasks,
            "SHUNTER_ARRAY_TASK_ID": self.array and self.array.task_id,
            "SHUNTER_BATCH_SIZE": batch and batch.size,
            "SHUNTER_DEVICES": start.config.devices,
            "SHUNTER_JOB_ID": start.job_id,
            "SHUNTER_JOB_NONCE": self.job.nonce or None,
            "SHUNTER_KIND": start.config.kind,
            "SHUNTER_PASSES": batch and batch.passes,
            "SHUNTER_RESTART_COUNT": self.restarts,
            "SHUNTER_SAMPLE": start.sample and fraction_text(start.sample),
            "SHUNTER_STOP_SIGNAL": int(self.stop_signal),
        }


Launches = Callable[[Start], Launch]
"""Made on demand, so that waiting jobs' environments take no memory."""
