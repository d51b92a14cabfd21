"""Notices the stop signal, saves all or nothing, and tells the scheduler."""

from __future__ import annotations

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

        self._path = os.path.abspath(path)  # noqa: PTH100
        self._every_s = float("inf") if every_s is None else every_s
        self._saved_s = monotonic()
        self._signalled = self._stopping = False
        self._signal = stop_signal()
        if self._signal != signal.SIGKILL:
            signal.signal(self._signal, self._notice)

    @property
    def path(self) -> str:
        """The file to load. Of a sharded model, it is this rank's own."""
        if not self.exists():
            return self._path
        from shunter.client._shards import own_file

        return own_file(self._path, *rank_and_size())

    def exists(self) -> bool:
        """Whether there is something to resume from."""
        return os.path.exists(self._path)  # noqa: PTH110

    def due(self) -> bool:
        """Whether to save now. Call it on every rank after each step; all get the same answer."""
        wishes = [self._signalled, monotonic() - self._saved_s >= self._every_s]
        if is_distributed():
            from shunter.client._ranks import on_any_rank

            wishes = on_any_rank(wishes)
        self._stopping = wishes[0]
        return any(wishes)

    def save(self, write: Callable[[BinaryIO], object], *, sharded: bool | None = None) -> None:
        """Call on every rank. After a stop signal it exits.

        If all ranks hold the same parameters, only the first is given a file to write.
        `sharded` says outright whether each rank has its own file.
        """
        from shunter.client._files import replace

        if is_distributed():
            from shunter.client._ranks import save_together

            save_together(self._path, write, sharded)
        elif IS_FIRST_RANK:
            replace(self._path, write)
        if IS_FIRST_RANK:
            this_process.checkpointed(is_stopping=self._stopping)
        self._saved_s = monotonic()
        if self._stopping:
            # Not 0, or a script that goes on after this one would take the training for done.
            sys.exit(128 + self._signal)

    def _notice(self, *_: object) -> None:
        self._signalled = True


def stop_signal() -> int:
    return int(os.environ.get("SHUNTER_STOP_SIGNAL") or _TERM)


def is_distributed() -> bool:
    module = sys.modules.get("torch.distributed")
    return bool(module and module.is_available() and module.is_initialized())


def rank_and_size() -> tuple[int, int]:
    if is_distributed():
        module = sys.modules["torch.distributed"]
        return module.get_rank(), module.get_world_size()
    return int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 0)
