"""What a run keeps on disk, from before its start until its end is acknowledged.

`v1/RUN_ID/` holds `plan`, and for each node a record and a supervisor's socket. No job's user can
reach it, unless the scheduler is that user's own. Later releases must still read all of it, as
supervisors outlive an upgrade.
"""

import errno
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

from shunter.model.errors import InputError

LONGEST_ERROR = 250
"""Characters, so that a record fits whatever JSON makes of them."""

_VERSION = "v1"
_RECORD_BYTES = 4096
_STATE, _START_TICKS = 0, 19
"""Among the fields of /proc/PID/stat that follow the name."""


class ExitReport(TypedDict):
    """How a run's command ended on one node."""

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
    held_s: NotRequired[float]
    """Until its last process did."""
    is_log_cut: NotRequired[bool]
    ended_at: float


class Record(TypedDict):
    """The file in which a supervisor says that it has begun, and later how its command ended."""

    began_at: float
    since_boot_s: NotRequired[float]
    """The same instant, by a clock that nobody can set."""
    command: NotRequired[str]
    """Its process, as `fingerprint` names it."""
    cgroup: NotRequired[str]
    takes_requests: NotRequired[bool]
    report: NotRequired[ExitReport]


class RunPlan(NamedTuple):
    """What the nodes of a run have in common, whichever scheduler starts them."""

    token: str
    port: int
    nodes: int
    files: list[str]
    """Those outside the folder that go with it."""


class RunFolder(NamedTuple):
    """One run's folder."""

    path: Path

    def plan(self) -> RunPlan | None:
        """Raises OSError."""
        try:
            return RunPlan(*json.loads((self.path / "plan").read_bytes()))
        except (FileNotFoundError, ValueError):
            # No supervisor comes before a whole plan, or outlives the power cut that tore one.
            return None

    def create(self, plan: RunPlan) -> None:
        self.path.mkdir(exist_ok=True)
        (self.path / "plan").write_text(json.dumps(plan))

    def record_path(self, rank: int) -> Path:
        return self.path / f"{rank}.record"

    def record(self, rank: int) -> Record | None:
        """None if the command was never started. Raises OSError."""
        try:
            data = self.record_path(rank).read_bytes()
            return json.loads(data) if data.strip(b" \0") else None
        except FileNotFoundError:
            return None
        except ValueError:
            # Torn by a power cut, so something was being written.
            return Record(began_at=0.0)

    @contextmanager
    def socket_address(self, rank: int) -> Iterator[str]:
        """That of a supervisor. It is short however deep the folder lies."""
        folder = os.open(self.path, os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/{rank}.socket"
        finally:
            os.close(folder)

    def remove(self) -> None:
        plan = self.plan()
        for file in plan.files if plan else ():
            Path(file).unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)


class RunFolders:
    """The folders of all runs, in this release's format."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute() / _VERSION
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            path.chmod(0o700)
            others = [each for each in path.glob("v*/*") if each.parent.name != _VERSION]
        except OSError as error:
            raise InputError(f"cannot keep runs here ({error.strerror})", path) from None
        if others:
            cause = "holds runs of a later release of Shunter; use that one until they have ended"
            raise InputError(cause, others[0].parent)

    def of(self, run_id: int) -> RunFolder:
        return RunFolder(self._path / str(run_id))

    def run_ids(self) -> set[int]:
        return {int(each.name) for each in self._path.iterdir() if each.name.isdecimal()}


def new_report(ended_at: float) -> ExitReport:
    return ExitReport(
        error="",
        errno=0,
        code=None,
        stopped=False,
        told=False,
        timed_out=False,
        took_s=0.0,
        ended_at=ended_at,
    )


def write_record(file: int, record: Record | None) -> None:
    """It is blank before the run starts and only ever overwritten, so a full disk has room.

    Raises OSError.
    """
    text = json.dumps(record) if record else ""
    if os.pwrite(file, text.encode().ljust(_RECORD_BYTES), 0) < _RECORD_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def fingerprint(pid: int) -> str:
    """What no other process has, even after a reboot. Empty for a zombie. Raises OSError."""
    fields, boot = _status(pid), Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return "" if fields[_STATE] == "Z" else f"{pid} {fields[_START_TICKS]} {boot}"


def age_s(pid: int) -> float:
    """Raises OSError."""
    began_s = int(_status(pid)[_START_TICKS]) / os.sysconf("SC_CLK_TCK")
    return since_boot_s() - began_s


def since_boot_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _status(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
