"""The steps by which a run's processes are ended: a warning, then TERM, and at last KILL."""

import ctypes
import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf
from pathlib import Path

import psutil

from shunter.backends.local.supervision.recipients import Ancestor, catches, find_recipients
from shunter.backends.local.supervision.run_folder import age_s
from shunter.backends.progress import STOPPING, says_finished

_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None, use_errno=True).prctl
_FLUSH_S = 0.5
"""For a program such as tee to write out the last words of those that were warned."""


def adopt_orphans() -> None:
    """Workers that detach then stay among this process's descendants. Raises OSError."""
    if _prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "this kernel cannot track detached processes")


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def warn_ahead(number: int, only: psutil.Process | None) -> None:
    """A warning after which the run goes on."""
    warned = find_recipients(descendants(), number).warned
    chosen = [only] if only else [process for process in warned if catches(process, number)]
    _each(lambda process: process.send_signal(number), chosen)


class Shutdown:
    """One that has begun. Call `advance` often, until no process is left."""

    def __init__(self, grace_s: float, reports: str | None) -> None:
        self.kill_at_s = time.monotonic() + grace_s
        self._reports = reports
        self._number: int = signal.SIGTERM
        self._awaited: list[psutil.Process] = []
        self._ancestors: list[Ancestor] = []
        self._term_at_s = 0.0
        self._signalled: set[psutil.Process] = set()

    def warn(self, number: int, command: psutil.Process, *, whole_tree: bool) -> bool:
        """False if the command has exited first, and so keeps its result."""
        self._number, self._awaited = number, [command]
        tree = descendants() if whole_tree else [command]
        if whole_tree and (found := find_recipients(tree, number)).warned:
            self._awaited, self._ancestors = found.warned, found.ancestors
            # A shell comes before its commands, or it might go on before its trap is due.
            tree = found.warned[::-1]
            _each(psutil.Process.suspend, [it.process for it in self._ancestors if it.is_shell])
            self._doubt_reported_end(found.programs)
        is_in_time = is_alive(command)
        self._signal(number, tree)
        self._term_at_s = inf
        return is_in_time

    def end_leftovers(self) -> None:
        """In place of a warning, once the command has exited by itself."""
        self._signal(signal.SIGTERM, descendants())

    def advance(self) -> None:
        if (now_s := time.monotonic()) >= self.kill_at_s:
            _each(psutil.Process.kill, descendants())
            return
        if self._awaited and not any(map(is_alive, self._awaited)):
            self._awaited = []
            self._term_at_s = inf if says_finished(self._reports) else now_s + _FLUSH_S
        for ancestor in [it for it in self._ancestors if not any(map(is_alive, it.warned))]:
            self._ancestors.remove(ancestor)
            if says_finished(self._reports):
                _each(psutil.Process.resume, [ancestor.process])
            else:
                has_trap = ancestor.is_shell and catches(ancestor.process, self._number)
                self._signal(self._number if has_trap else signal.SIGTERM, [ancestor.process])
        if now_s >= self._term_at_s:
            # Not their children, which may be doing what a trap asks for.
            self._signal(signal.SIGTERM, psutil.Process().children())

    def note_exit(self) -> None:
        """Of the command. Once the warned have gone too, nothing is left to wait for."""
        if not self._awaited:
            self._term_at_s = min(self._term_at_s, time.monotonic() + _FLUSH_S)

    def _doubt_reported_end(self, programs: list[psutil.Process]) -> None:
        """It does not stand if a program has begun since, or is about to die of the signal."""
        if self._reports and says_finished(self._reports):
            with suppress(OSError), Path(self._reports).open("a") as file:
                said_s = time.time() - os.fstat(file.fileno()).st_mtime
                if not all(catches(it, self._number) and age_s(it.pid) > said_s for it in programs):
                    file.write(f"\n{STOPPING}\n")

    def _signal(self, number: int, processes: Iterable[psutil.Process]) -> None:
        """Each process gets one: many programs take a second as an order not to save."""
        new = [process for process in processes if process not in self._signalled]
        self._signalled.update(new)
        _each(lambda process: process.send_signal(number), new)
        _each(psutil.Process.resume, new)


def is_alive(process: psutil.Process) -> bool:
    """A process shows as a zombie once its first thread has ended, though others may run."""
    with suppress(psutil.Error):
        is_zombie = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return bool(process.is_running()) and not is_zombie
    return False


def _each(action: Callable[[psutil.Process], object], processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            action(process)
