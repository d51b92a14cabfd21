"""How a supervisor starts its command. Nothing that the job chose takes effect before `become`."""

import json
import os
import select
import signal
import warnings  # noqa: F401 (execvpe wants it, and the job's user may be unable to read it)
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, NoReturn, TypedDict

from shunter.backends.local.identity import become, is_another

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOCTTY | os.O_NONBLOCK
_HANDLED = frozenset(
    {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ}
)
"""Caught by the supervisor, or ignored by Python."""
_NOTE_PATIENCE_S = 1.0
_NOT_FOUND, _CANNOT_RUN = 127, 126


class LaunchOrder(TypedDict):
    """All that a supervisor needs to start, limit and stop its command."""

    arguments: list[str]
    workdir: str
    env: dict[str, str]
    cores: list[int]
    user: tuple[int, int, tuple[int, ...] | None] | None
    log: str
    heading: str
    time_limit_s: float | None
    grace_s: float
    stop_signal: int
    whole_tree: bool
    folder: str | None
    """The run's, if it is to outlive the scheduler."""


class CommandProcess(NamedTuple):
    """A command that has been forked, with the pipe on which it says why it could not start."""

    pid: int
    error_pipe: int

    def why_not_started(self) -> tuple[str, int]:
        """With the errno. Ask once it has exited."""
        with suppress(OSError, ValueError):
            text, number = json.loads(os.read(self.error_pipe, 65_536))
            return text, number
        return "", 0


def start_command(order: LaunchOrder, record: int) -> CommandProcess:
    """It does not wait, so a folder that hangs holds up only this job. Raises OSError."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    # A stop that comes at once must not meet the supervisor's handlers in the child.
    signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
    try:
        if not (pid := os.fork()):
            _execute(order, record, writer)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.close(writer)
    return CommandProcess(pid, reader)


def _execute(order: LaunchOrder, record: int, error_pipe: int) -> NoReturn:
    program, status = order["arguments"][0], _CANNOT_RUN
    doing = "cannot start"
    try:
        os.close(record)
        signal.set_wakeup_fd(-1)
        for number in {*_HANDLED, order["stop_signal"]} - {signal.SIGKILL}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        # A script that signals its own process group must not hit its supervisor.
        os.setsid()
        if order["cores"]:
            os.sched_setaffinity(0, order["cores"])
        doing = "cannot run as its user"
        become(order["user"])
        doing = f"cannot enter {order['workdir']}"
        os.chdir(order["workdir"])
        doing = f"cannot write its log {order['log']}"
        log = os.open(order["log"], _APPEND, 0o666)
        os.set_blocking(log, True)
        with suppress(OSError):
            os.write(log, as_notes([order["heading"]]))
        os.dup2(log, 1)
        os.dup2(log, 2)
        doing = ""
        os.execvpe(program, order["arguments"], order["env"])
    except (OSError, ValueError) as error:
        text = f"{doing or f'cannot run {program}'}: {getattr(error, 'strerror', error)}"
        if not doing and isinstance(error, FileNotFoundError):
            text, status = f"command not found: {program}", _NOT_FOUND
        os.write(error_pipe, json.dumps([text[:4096], getattr(error, "errno", 0)]).encode())
    finally:
        os._exit(status)


def as_notes(lines: Iterable[str]) -> bytes:
    return "".join(f"[shunter] {line}\n" for line in lines).encode(errors="replace")


def note(order: LaunchOrder, text: str) -> None:
    """Add a line to the log. A full disk must not keep the tree from being ended."""
    with suppress(OSError):
        if not is_another(order["user"]):
            _append(order["log"], text)
        elif pid := os.fork():
            _await_briefly(pid)
        else:
            try:
                signal.set_wakeup_fd(-1)
                os.closerange(3, os.sysconf("SC_OPEN_MAX"))
                become(order["user"])
                _append(order["log"], text)
            finally:
                os._exit(0)


def _append(path: str, text: str) -> None:
    log = os.open(path, _APPEND, 0o666)
    try:
        os.write(log, as_notes([text]))
    finally:
        os.close(log)


def _await_briefly(pid: int) -> None:
    """Its user can suspend it."""
    for _ in range(int(_NOTE_PATIENCE_S * 1000)):
        if os.waitpid(pid, os.WNOHANG)[0]:
            return
        select.select([], [], [], 0.001)
    os.kill(pid, signal.SIGKILL)
