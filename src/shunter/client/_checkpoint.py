"""Notices the stop signal, saves all or nothing, and tells the scheduler."""

import os
import sys
from time import monotonic

from shunter.client._reporter import IS_FIRST_RANK, this_process

TYPE_CHECKING = False
"""Importing `typing` for it would take longer than all the rest of this package."""
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import BinaryIO

_TERM = 15


class Checkpoint:
    """The file to which a job saves its state, when it is told to stop and at intervals.

    Make one on every rank, on the main thread. From then on the stop signal waits for `save`.
    """

    def __init__(self, path: str | os.PathLike[str], every_s: float | None = None) -> None:
        """`every_s` asks for a save that often too, against a crash or a reboot."""
        import signal

        self.path = os.path.abspath(path)  # noqa: PTH100
        self._every_s = float("inf") if every_s is None else every_s
        self._saved_s = monotonic()
        self._signalled = self._stopping = False
        self._signal = int(os.environ.get("SHUNTER_STOP_SIGNAL") or _TERM)
        if self._signal != signal.SIGKILL:
            signal.signal(self._signal, self._notice)

    def exists(self) -> bool:
        """Whether there is something to resume from."""
        return os.path.exists(self.path)  # noqa: PTH110

    def due(self) -> bool:
        """Whether to save now. Call it on every rank after each step; all get the same answer."""
        wishes = [self._signalled, monotonic() - self._saved_s >= self._every_s]
        if _is_distributed():
            from shunter.client._ranks import on_any_rank

            wishes = on_any_rank(wishes)
        self._stopping = wishes[0]
        return any(wishes)

    def save(self, write: "Callable[[BinaryIO], object]") -> None:
        """Call on every rank; the first is given a file to write. After a stop signal it exits."""
        if _is_distributed():
            from shunter.client._ranks import is_first, on_any_rank

            if is_first():
                self._replace(write)
            # A launcher ends all ranks once one has exited.
            on_any_rank([False])
        elif IS_FIRST_RANK:
            self._replace(write)
        self._saved_s = monotonic()
        if self._stopping:
            # Not 0, or a script that goes on after this one would take the training for done.
            sys.exit(128 + self._signal)

    def _notice(self, *_: object) -> None:
        self._signalled = True

    def _replace(self, write: "Callable[[BinaryIO], object]") -> None:
        from pathlib import Path

        draft = Path(f"{self.path}.draft")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                write(file)
            _sync(str(draft))
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)
        _sync(str(draft.parent))
        this_process.checkpointed()


def _is_distributed() -> bool:
    module = sys.modules.get("torch.distributed")
    return bool(module and module.is_available() and module.is_initialized())


def _sync(path: str) -> None:
    file = os.open(path, os.O_RDONLY)
    try:
        os.fsync(file)
    finally:
        os.close(file)
