"""Where each job's output goes."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from hashlib import sha256
from itertools import count
from pathlib import Path
from threading import Thread
from typing import BinaryIO

from shunter.backends.launch import Launch, User, fraction_text
from shunter.backends.local.identity import is_another, open_as, read_as
from shunter.backends.local.supervision.output import as_note
from shunter.model.commands import Start
from shunter.model.errors import InputError

_LONGEST_NAME_BYTES = 100


@dataclass(frozen=True, slots=True)
class LogFolder:
    """The folder of the jobs' logs, and of each run's report and cadence files."""

    path: Path
    limit_bytes: int | None = None
    """On each log. With one, logs also leave room on their disk."""

    def of_job(self, job_id: str) -> Path:
        return self.path / f"{_file_name(job_id)}.log"

    def of_run(self, start: Start) -> Path:
        if start.sample is None:
            return self.of_job(start.job_id)
        name = f"{_file_name(start.job_id)}@{_file_name(start.config.kind)}"
        return self.path / "samples" / f"{name}@{fraction_text(start.sample)}.log"

    def of_reports(self, start: Start) -> Path:
        return self.path / f"{_file_name(start.job_id)}@{start.run_id}.reports"

    def of_cadence(self, start: Start) -> Path:
        return self.of_reports(start).with_suffix(".cadence").absolute()

    def of_launch(self, start: Start, launch: Launch) -> Path:
        own = launch.log and start.sample is None and launch.workdir / launch.log
        return (own or self.of_run(start)).absolute()

    def prepare(self, start: Start, launch: Launch, *, private: bool) -> None:
        """Make the run's log, unless its user names one. Raises OSError."""
        log = self.of_run(start).absolute()
        for folder in {self.path, log.parent}:
            folder.mkdir(parents=True, exist_ok=True)
            if private:
                # Users reach their own files, and can put no link in the place of one.
                folder.chmod(0o711)
        if self.of_launch(start, launch) == log:
            os.close(open_for(launch.user, log, 0o600 if private else 0o666))

    def note(self, start: Start, launch: Launch, lines: Sequence[str]) -> None:
        """Add Shunter's own lines to a run's log, if it can be written."""
        if not lines:
            return
        notes = b"".join(map(as_note, lines))
        append = partial(_append, launch.user, self.of_launch(start, launch), notes)
        if is_another(launch.user):
            # That takes a process of the user's, who could suspend it to hold up the scheduler.
            Thread(target=append, daemon=True).start()
        else:
            append()

    def open(self, job_id: str, log: Path | None, user: User | None) -> BinaryIO:
        """For reading. Raises OSError."""
        if log:
            return read_as(user, log)
        return os.fdopen(os.open(self.of_job(job_id), os.O_RDONLY | os.O_NOFOLLOW), "rb")


def _append(user: User | None, path: Path, notes: bytes) -> None:
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    with suppress(OSError), os.fdopen(open_as(user, str(path), flags), "ab") as log:
        log.write(notes)


def open_for(user: User | None, path: Path, mode: int) -> int:
    """Open or make a file in the log folder, and give it to the user. Raises OSError."""
    file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, mode)
    try:
        if user and is_another(user):
            os.fchown(file, user.uid, user.gid)
    except OSError:
        os.close(file)
        raise
    return file


def new_log_folder(parent: Path) -> LogFolder:
    """A folder that no earlier or concurrent run uses."""
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = parent / (f"{stamp}-{number}" if number > 1 else stamp)
            with suppress(FileExistsError):
                path.mkdir()
                break
    except OSError as error:
        cause = f"cannot keep logs here ({error.strerror}); name another folder with --logs"
        raise InputError(cause, parent) from None
    return LogFolder(path)


def _file_name(name: str) -> str:
    """The name itself where that is safe. Otherwise a digest keeps unlike names apart."""
    safe = re.sub(r"[^\w.-]|^[.-]", "_", name)
    safe = safe.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    return name if safe == name else f"{safe}+{sha256(name.encode()).hexdigest()[:8]}"
