"""What a run keeps on disk, from before its start until its end is acknowledged.

`v1/RUN_ID/` holds `plan`, and for each node a record and a supervisor's socket. No job's user can
reach it, unless the scheduler is that user's own.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from shunter.backends.local.supervision.record import Record, parse_record
from shunter.model.errors import InputError

_VERSION = "v1"


class RunPlan(NamedTuple):
    """What the nodes of a run have in common, whichever scheduler starts them."""

    token: str
    port: int
    nodes: int
    files: list[str]
    """Those outside the folder that go with it."""


class RunFolder(NamedTuple):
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
            return parse_record(self.record_path(rank).read_bytes())
        except FileNotFoundError:
            return None

    @contextmanager
    def door(self, rank: int) -> Iterator[str]:
        """The address of a supervisor's socket, which is short however deep the folder lies."""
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
