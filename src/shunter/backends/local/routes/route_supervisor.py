"""A small process that applies one run's routes, and withdraws them when its input ends.

It outlives a scheduler that is killed, and no Ctrl-C reaches it, so neither leaves a rule behind.
It reads an Order from standard input. It writes APPLIED once all is in force, and a Report last.
"""

import fcntl
import json
import os
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypedDict

APPLIED = b"applied\n"

_PATIENCE_S = 60
_PAUSES_BEFORE_WITHDRAWING_S = (0.0, 0.2, 1.0)
_QUOTED_BYTES = 300


class SwitchCommands(TypedDict):
    """An Edit, as whole commands."""

    clear: list[list[str]]
    apply: list[list[str]]
    withdraw: list[list[str]]


class RouteOrder(TypedDict):
    changes: list[SwitchCommands]
    workdir: str
    lock_folder: str


class RouteReport(TypedDict):
    error: str
    """Why the routes could not be applied."""
    left_behind: list[str]


def _failure_of(words: list[str], workdir: str) -> str:
    """Empty on success."""
    try:
        # A pipe would stay open for as long as a connection that `ssh` keeps for later.
        with tempfile.TemporaryFile() as output:
            status = subprocess.call(
                words,
                cwd=workdir,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=_PATIENCE_S,
            )
            output.seek(max(output.seek(0, os.SEEK_END) - _QUOTED_BYTES, 0))
            said = " ".join(output.read().decode(errors="replace").split())
    except subprocess.TimeoutExpired:
        return f"`{shlex.join(words)}` took over {_PATIENCE_S} s"
    except OSError as error:
        return f"cannot run {words[0]}: {error.strerror}"
    return f"`{shlex.join(words)}` failed: {said or f'exit status {status}'}" if status else ""


class _Routes:
    def __init__(self, order: RouteOrder) -> None:
        self.report = RouteReport(error="", left_behind=[])
        self._order = order
        self._workdir = order["workdir"]
        self._made: list[SwitchCommands] = []

    def apply(self) -> bool:
        """Whether all is in force. It gives up early if the run is no longer wanted."""
        with self._turn():
            for change in self._order["changes"]:
                if select.select([sys.stdin], [], [], 0)[0] or not self._make(change):
                    return False
        return True

    def withdraw(self) -> None:
        with self._turn():
            for change in reversed(self._made):
                if not self._unmake(change):
                    self.report["left_behind"] += map(shlex.join, change["withdraw"])

    def _make(self, change: SwitchCommands) -> bool:
        for words in change["clear"]:
            _failure_of(words, self._workdir)
        for words in change["apply"]:
            if error := _failure_of(words, self._workdir):
                self.report["error"] = error
                # It may have worked in part. If it did not, this fails too, and that is no news.
                for undo in change["withdraw"]:
                    _failure_of(undo, self._workdir)
                return False
        self._made.append(change)
        return True

    def _unmake(self, change: SwitchCommands) -> bool:
        for pause_s in _PAUSES_BEFORE_WITHDRAWING_S:
            time.sleep(pause_s)
            if not any(_failure_of(words, self._workdir) for words in change["withdraw"]):
                return True
        return False

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """One run at a time, or one's `nv config apply` could commit half of another's rules."""
        folder = None
        # A log folder that has been deleted is no reason to leave rules behind.
        with suppress(OSError):
            folder = os.open(self._order["lock_folder"], os.O_RDONLY)
            fcntl.flock(folder, fcntl.LOCK_EX)
        try:
            yield
        finally:
            if folder is not None:
                os.close(folder)


def _tell(data: bytes) -> None:
    with suppress(OSError), open(sys.stdout.fileno(), "wb", closefd=False) as output:
        output.write(data)


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    routes = _Routes(json.loads(sys.stdin.buffer.readline()))
    try:
        if routes.apply():
            _tell(APPLIED)
            with suppress(OSError):
                sys.stdin.buffer.read()
    finally:
        routes.withdraw()
    for command in routes.report["left_behind"]:
        with suppress(OSError):
            print(f"[shunter] a rule is left behind; to withdraw it: {command}", file=sys.stderr)
    _tell(json.dumps(routes.report).encode())


if __name__ == "__main__":
    main()
