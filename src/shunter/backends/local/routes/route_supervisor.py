"""A small process that applies one run's routes, and withdraws them when its input ends.

It outlives a scheduler that is killed, and no Ctrl-C reaches it, so neither leaves a rule behind.
It reads a RouteOrder from standard input, and writes APPLIED once all is in force. Last it writes
why the routes could not be applied, if so, and the commands for the rules that it has left behind.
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
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, TypedDict

from shunter.model.logs import NOTE_MARK

APPLIED = b"applied\n"

_PATIENCE_S = 60
_PAUSES_BEFORE_WITHDRAWING_S = (0.0, 0.2, 1.0)
_QUOTED_BYTES = 300


class SwitchCommands(TypedDict):
    """An Edit, as whole commands."""

    clear: list[list[str]]
    apply: list[list[str]]
    withdraw: list[list[str]]


class RouteOrder(NamedTuple):
    """What to apply, where to run the commands, and two folders to lock."""

    changes: list[SwitchCommands]
    workdir: str
    shared_folder: str
    """One run at a time, or one's `nv config apply` could commit half of another's rules."""
    run_folder: str
    """For life, so that what the next scheduler applies is not withdrawn by this process."""


def withdrawals(changes: Iterable[SwitchCommands]) -> list[str]:
    """For a person to run."""
    return [shlex.join(words) for change in changes for words in change["withdraw"]]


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


def _apply(change: SwitchCommands, workdir: str) -> str:
    """Gives the failure, if any."""
    for words in change["clear"]:
        _failure_of(words, workdir)
    for words in change["apply"]:
        if error := _failure_of(words, workdir):
            # It may have worked in part. If it did not, this fails too, and that is no news.
            for undo in change["withdraw"]:
                _failure_of(undo, workdir)
            return error
    return ""


def _withdraw(change: SwitchCommands, workdir: str) -> bool:
    for pause_s in _PAUSES_BEFORE_WITHDRAWING_S:
        time.sleep(pause_s)
        if not any(_failure_of(words, workdir) for words in change["withdraw"]):
            return True
    return False


@contextmanager
def _locked(path: str) -> Iterator[None]:
    with ExitStack() as stack:
        # A folder that has been deleted is no reason to leave rules behind.
        with suppress(OSError):
            stack.callback(os.close, folder := os.open(path, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def _tell(data: bytes) -> None:
    with suppress(OSError), open(sys.stdout.fileno(), "wb", closefd=False) as output:
        output.write(data)


def _carry_out(order: RouteOrder) -> None:
    changes, workdir = order.changes, order.workdir
    applied, error = [], ""
    try:
        with _locked(order.shared_folder):
            for change in changes:
                # The input ends as soon as the run is no longer wanted.
                if select.select([sys.stdin], [], [], 0)[0] or (error := _apply(change, workdir)):
                    break
                applied.append(change)
        if applied == changes:
            _tell(APPLIED)
            with suppress(OSError):
                sys.stdin.buffer.read()
    finally:
        with _locked(order.shared_folder):
            left = withdrawals(each for each in reversed(applied) if not _withdraw(each, workdir))
    for command in left:
        with suppress(OSError):
            print(f"{NOTE_MARK}a rule is left behind; to withdraw it: {command}", file=sys.stderr)
    _tell(json.dumps([error, left]).encode())


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    order = RouteOrder(*json.loads(sys.stdin.buffer.readline()))
    with _locked(order.run_folder):
        _carry_out(order)


if __name__ == "__main__":
    main()
