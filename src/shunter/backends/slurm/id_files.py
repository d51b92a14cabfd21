"""Files in which sbatch itself notes a job's id, so that the note outlives the service."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class NotedId(NamedTuple):
    """What one file says."""

    slurm_id: str = ""
    """Empty if sbatch has given none."""
    cause: str | None = None
    """None until the service has set out to end that job."""


class IdFiles:
    """A folder of them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        return [each.name for each in self.folder.glob("*")]

    def read(self, name: object) -> NotedId:
        with suppress(OSError):
            text = (self.folder / str(name)).read_text()
            slurm_id, _, cause = text.partition(" ")
            # sbatch prints a whole line, on which a cluster's name may follow a semicolon.
            if (slurm_id := slurm_id.partition(";")[0].strip()).isdecimal():
                return NotedId(slurm_id, None if text.endswith("\n") else cause)
        return NotedId()

    def write(self, name: object, noted: NotedId) -> None:
        """Raises OSError."""
        rest = "\n" if noted.cause is None else f" {noted.cause.strip()}"
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(self.folder / str(name), os.O_WRONLY | os.O_CREAT, 0o600)
        # It is not emptied first, as a crash would then lose the id.
        with os.fdopen(descriptor, "w") as file:
            print(noted.slurm_id + rest, end="", file=file, flush=True)
            file.truncate()
            os.fsync(descriptor)

    def remove(self, name: object) -> None:
        with suppress(OSError):
            (self.folder / str(name)).unlink()
