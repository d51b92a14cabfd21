"""How a supervisor starts its command. Nothing that the job chose takes effect before `become`."""

import json
import os
import select
import signal
import warnings  # noqa: F401 (execvpe wants it, and the job's user may be unable to read it)
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn, TypedDict

from shunter.backends.containers import with_wrappers
from shunter.backends.local.confinement.cgroups import join
from shunter.backends.local.identity import become, is_another
from shunter.backends.local.supervision.output import LogPipe, LogRoom, as_note
from shunter.backends.local.supervision.script_copy import ScriptOrder, place_script
from shunter.backends.local.supervision.strays import mark_process
from shunter.terminal import relay

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOCTTY | os.O_NONBLOCK
_HANDLED = frozenset(
    {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ}
)
"""Caught by the supervisor, or ignored by Python or by the shell that started the scheduler."""
_PATIENCE_S = 1.0
_NOT_FOUND, _CANNOT_RUN = 127, 126


class LaunchOrder(TypedDict):
    """All that a supervisor needs to start, limit and stop its command."""

    arguments: list[str]
    terminal: bool
    """Whether a `shunter shell` waits for the command."""
    workdir: str
    env: dict[str, str]
    script: ScriptOrder | None
    cores: list[int]
    cgroup: str | None
    token: str
    user: tuple[int, int, tuple[int, ...] | None] | None
    umask: int | None
    log: str
    is_state_log: bool
    """Any other is the job's own file, which only its user opens."""
    log_room: LogRoom | None
    error_log: str | None
    input: str | None
    truncate: bool
    heading: str
    reports: str | None
    time_limit_s: float | None
    warn_ahead_s: float | None
    """How long before its time limit it gets its signal, if not at the limit."""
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


def log_pipes(order: LaunchOrder) -> list[LogPipe]:
    """For its output, and for its errors if they go apart. Raises OSError."""
    if not (room := order["log_room"]):
        return []
    owner = order["user"][0] if order["user"] else None
    output = LogPipe(room, owner, order["log"] if order["is_state_log"] else None)
    return [output, LogPipe(room, owner, None)] if order["error_log"] else [output]


def start_command(order: LaunchOrder, record: int, pipes: Sequence[LogPipe]) -> CommandProcess:
    """It does not wait, so a folder that hangs holds up only this job. Raises OSError."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    # A stop that comes at once must not meet the supervisor's handlers in the child.
    signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
    try:
        if not (pid := os.fork()):
            _execute(order, record, pipes, writer)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.close(writer)
    return CommandProcess(pid, reader)


def start_beside(order: LaunchOrder, arguments: list[str], env: dict[str, str], record: int) -> int:
    """Another command, with the run's user, folder and limits but none of its files."""
    guest = order.copy()
    guest["arguments"], guest["env"], guest["log"] = arguments, env, os.devnull
    guest["terminal"] = relay.VARIABLE in env
    guest["script"] = guest["error_log"] = guest["input"] = None
    pid, error_pipe = start_command(guest, record, ())
    os.close(error_pipe)
    return pid


def _execute(
    order: LaunchOrder, record: int, pipes: Sequence[LogPipe], error_pipe: int
) -> NoReturn:
    arguments, status = order["arguments"], _CANNOT_RUN
    program, doing = arguments[0], "cannot start"
    try:
        os.close(record)
        signal.set_wakeup_fd(-1)
        for number in {*_HANDLED, order["stop_signal"]} - {signal.SIGKILL}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        # A script that signals its own process group must not hit its supervisor.
        os.setsid()
        mark_process(order["token"])
        if order["cgroup"]:
            join(order["cgroup"])
        if order["cores"]:
            os.sched_setaffinity(0, order["cores"])
        doing = "cannot run as its user"
        become(order["user"])
        if order["umask"] is not None:
            os.umask(order["umask"])
        doing = f"cannot enter {order['workdir']}"
        os.chdir(order["workdir"])
        doing = f"cannot write its log {order['log']}"
        is_open = pipes and order["is_state_log"]
        os.dup2(pipes[0].writer if is_open else _output(order, order["log"], pipes[:1]), 1)
        with suppress(OSError):
            os.write(1, as_note(order["heading"]))
        doing = f"cannot write its errors to {order['error_log']}"
        os.dup2(_output(order, order["error_log"], pipes[1:]) if order["error_log"] else 1, 2)
        if order["input"]:
            doing = f"cannot read its input {order['input']}"
            os.dup2(_open(order["input"], os.O_RDONLY | os.O_NOCTTY), 0)
        if script := order["script"]:
            doing = "cannot make a copy of its script"
            arguments[script["position"]] = place_script(script)
        doing = ""
        env = with_wrappers(order["env"])
        if order["terminal"]:
            # In this process, as the job's user may be unable to start this interpreter.
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))
            os._exit(relay.main(arguments, env))
        os.execvpe(arguments[0], arguments, env)
    except (OSError, ValueError) as error:
        text = f"{doing or f'cannot run {program}'}: {getattr(error, 'strerror', error)}"
        if not doing and isinstance(error, FileNotFoundError):
            text, status = f"command not found: {program}", _NOT_FOUND
        os.write(error_pipe, json.dumps([text[:4096], getattr(error, "errno", 0)]).encode())
    finally:
        os._exit(status)


def _output(order: LaunchOrder, path: str, pipes: Sequence[LogPipe]) -> int:
    file = _open(path, _APPEND | os.O_TRUNC * order["truncate"])
    return pipes[0].offer(file) if pipes else file


def _open(path: str, flags: int) -> int:
    file = os.open(path, flags, 0o666)
    os.set_blocking(file, True)
    return file


def append_note(order: LaunchOrder, text: str) -> None:
    """To a log that is the job's own file. Raises OSError."""
    log = os.open(order["log"], _APPEND & ~os.O_CREAT)
    try:
        os.write(log, as_note(text))
    finally:
        os.close(log)


def as_user(order: LaunchOrder, action: Callable[[], None]) -> None:
    """Its failure is passed over: a full disk must not keep the tree from being ended."""
    with suppress(OSError):
        if not is_another(order["user"]):
            action()
        elif pid := os.fork():
            await_child(pid, _PATIENCE_S)
        else:
            try:
                signal.set_wakeup_fd(-1)
                os.closerange(3, os.sysconf("SC_OPEN_MAX"))
                become(order["user"])
                action()
            finally:
                os._exit(0)


def await_child(pid: int, patience_s: float) -> None:
    """Its user can suspend it."""
    for _ in range(int(patience_s * 1000)):
        if os.waitpid(pid, os.WNOHANG)[0]:
            return
        select.select([], [], [], 0.001)
    os.kill(pid, signal.SIGKILL)
