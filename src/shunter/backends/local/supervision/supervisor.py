"""A small process that starts one run on one node, and lives until every process of it is gone.

As a subreaper it adopts workers that detach, so having no children proves that the tree is gone.
It holds a listening socket for as long as it lives, so a scheduler needs no process id to find it.
It takes STOP, HURRY and lines with a Request there, and answers with one line, its ExitReport.
Unless the run is to outlive the scheduler, a hang-up means stop too. Later releases must keep to
this exchange.
"""

import json
import os
import re
import select
import signal
import socket
import time
from contextlib import suppress
from functools import partial
from math import inf
from typing import TypedDict

import psutil

from shunter.backends.containers import command_to_end
from shunter.backends.containers.wrapper import PATIENCE_S
from shunter.backends.local.confinement.cgroups import has_run_out_of_memory, remove_cgroup
from shunter.backends.local.supervision import run_folder
from shunter.backends.local.supervision.output import LogPipe, as_note
from shunter.backends.local.supervision.script_copy import remove_script
from shunter.backends.local.supervision.shutdown import Shutdown, adopt_orphans, warn_ahead
from shunter.backends.local.supervision.spawn import (
    CommandProcess,
    LaunchOrder,
    append_note,
    as_user,
    await_child,
    log_pipes,
    start_beside,
    start_command,
)
from shunter.backends.progress import says_finished
from shunter.terminal import relay

STOP, HURRY = b"s", b"k"
"""HURRY skips the grace period."""

_HEARTBEAT_S = 60.0
_LOOK_AGAIN_S = 0.02
_TIMED_OUT = "exceeded its time limit"
_WRITE_AGAIN_S = 1.0
_LEFT_BEHIND = "the command has exited; ending the processes that it left behind"
_REQUEST = re.compile(rb"(\{[^\n]*\n?)")
_THE_JOBS_ALONE = ("SHUNTER_REPORTS", "SHUNTER_CADENCE", "SHUNTER_JOB_NONCE")


class Request(TypedDict, total=False):
    """Either a new time limit, or a command to run beside the job's and where its terminal is."""

    time_limit_s: float | None
    join: list[str]
    terminal: str


class Supervisor:
    """Starts a run's command on one node, stops it when due, and reports how it ended."""

    def __init__(self, order: LaunchOrder, listener: socket.socket, record_file: int) -> None:
        self._order = order
        self._listener = listener
        self._clients: list[socket.socket] = []
        self._signals = _catch_signals()
        self._file = record_file
        self._record = run_folder.Record(
            began_at=time.time(), since_boot_s=run_folder.since_boot_s(), takes_requests=True
        )
        self._report = run_folder.new_report(0.0)
        self._started_s = time.monotonic()
        self._pipes: list[LogPipe] = []
        self._shutdown: Shutdown | None = None
        self._is_warned_ahead = False
        self._unread = b""
        self._joined: set[int] = set()

    def run(self) -> None:
        report, order = self._report, self._order
        try:
            command = self._begin()
        except OSError as error:
            report["error"], report["errno"] = f"cannot start: {error.strerror}", error.errno or 0
        else:
            self._watch(command)
            self._end_containers()
        report["held_s"] = time.monotonic() - self._started_s
        self._tidy_up()
        has_finished = report["code"] == 0 and says_finished(order["reports"])
        ending = "stopped" if report["stopped"] else report["error"]
        self._note("finished" if has_finished or not ending else ending)
        if cuts := [pipe.finish() for pipe in self._pipes if pipe.has_log()]:
            report["is_log_cut"] = any(cuts)
        report["error"] = report["error"][: run_folder.LONGEST_ERROR]
        report["ended_at"] = time.time()
        self._record["report"] = report
        self._hand_over()

    def _begin(self) -> CommandProcess:
        order = self._order
        adopt_orphans()
        if order["cgroup"]:
            self._record["cgroup"] = order["cgroup"]
        # From here on, no scheduler will start this run again, even after a power cut.
        self._store()
        if folder := order["folder"]:
            _sync_folder(folder)
            _sync_folder(f"{folder}/..")
        self._pipes = log_pipes(order)
        self._started_s = time.monotonic()
        command = start_command(order, self._file, self._pipes)
        with suppress(OSError):
            self._record["command"] = run_folder.fingerprint(command.pid)
            run_folder.write_record(self._file, self._record)
        return command

    def _store(self) -> None:
        run_folder.write_record(self._file, self._record)
        if self._order["folder"]:
            os.fsync(self._file)

    def _watch(self, command: CommandProcess) -> None:
        while self._reap(command):
            if self._shutdown:
                self._shutdown.advance()
                if self._report["code"] is not None:
                    self._shutdown.note_exit()
            elif self._report["code"] is not None:
                self._new_shutdown().end_leftovers()
                self._note(_LEFT_BEHIND)
            timeout_s = _LOOK_AGAIN_S if self._shutdown else self._keep_time_limit(command)
            self._obey(command, min(timeout_s, _HEARTBEAT_S))
            with suppress(OSError):
                # After a reboot, this is how long the run is known to have lasted.
                beat_at = self._record["began_at"] + time.monotonic() - self._started_s
                os.utime(self._file, (beat_at, beat_at))

    def _keep_time_limit(self, command: CommandProcess) -> float:
        """Says when to look again."""
        order, report = self._order, self._report
        if order["time_limit_s"] is None:
            return inf
        left_s = self._started_s + order["time_limit_s"] - time.monotonic()
        if left_s <= 0:
            report["error"], report["timed_out"] = _TIMED_OUT, True
            self._stop(command, signal.SIGTERM if self._is_warned_ahead else order["stop_signal"])
            return 0.0
        if self._is_warned_ahead or not (ahead_s := order["warn_ahead_s"]):
            return left_s
        if left_s <= ahead_s:
            self._is_warned_ahead = True
            only = None if order["whole_tree"] else psutil.Process(command.pid)
            warn_ahead(order["stop_signal"], only)
        return max(left_s - ahead_s, 0.0)

    def _reap(self, command: CommandProcess) -> bool:
        """Collect the children that have exited, and say whether any is left."""
        report = self._report
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                self._joined.discard(child[0])
                if child[0] == command.pid and report["code"] is None:
                    status = os.waitstatus_to_exitcode(child[1])
                    report["code"] = status if status >= 0 else 128 - status
                    report["took_s"] = time.monotonic() - self._started_s
                    cause, report["errno"] = command.why_not_started()
                    is_unfinished = status or says_finished(self._order["reports"]) is False
                    if is_unfinished and self._is_warned_ahead and not report["stopped"]:
                        cause, report["timed_out"] = _TIMED_OUT, True
                    report["error"] = report["error"] or cause or _error_of(status)
        except ChildProcessError:
            return False
        return True

    def _obey(self, command: CommandProcess, timeout_s: float) -> None:
        told, signalled = self._listen(timeout_s)
        # A command that has just ended keeps its result, unless a shutdown signalled it with us.
        if signalled or (told and self._reap(command)):
            is_due = not self._shutdown and (signalled or self._report["code"] is None)
            if is_due and (self._stop(command, self._order["stop_signal"]) or signalled):
                self._report["stopped"], self._report["told"] = True, bool(told)
            if HURRY in told:
                (self._shutdown or self._new_shutdown()).kill_at_s = 0.0

    def _listen(self, timeout_s: float) -> tuple[bytes, bool]:
        """What a scheduler said, and whether someone sent TERM or INT."""
        told, signalled = b"", False
        watched: list[int | socket.socket | LogPipe] = [self._signals, self._listener]
        watched += [*self._clients, *self._pipes]
        for ready in select.select(watched, [], [], timeout_s)[0]:
            if isinstance(ready, int):
                signalled = set(os.read(ready, 4096)) != {signal.SIGCHLD}
            elif isinstance(ready, LogPipe):
                ready.copy()
            elif ready is self._listener:
                with suppress(OSError):
                    self._clients.append(self._listener.accept()[0])
            else:
                told += self._hear(ready)
        return told, signalled

    def _hear(self, client: socket.socket) -> bytes:
        with suppress(OSError):
            if said := client.recv(4096):
                return self._take_requests(said)
        self._unread = b""
        self._clients.remove(client)
        client.close()
        return b"" if self._order["folder"] else STOP

    def _take_requests(self, said: bytes) -> bytes:
        """Gives what else was said."""
        parts, self._unread = _REQUEST.split(self._unread + said), b""
        for line in parts[1::2]:
            if not line.endswith(b"\n"):
                self._unread = line
            elif not (self._shutdown or self._report["code"] is not None):
                with suppress(OSError, ValueError):
                    self._follow(json.loads(line))
        return b"".join(parts[::2])

    def _follow(self, request: Request) -> None:
        order = self._order
        if "join" in request:
            env = {name: text for name, text in order["env"].items() if name not in _THE_JOBS_ALONE}
            guest = start_beside(
                order, request["join"], env | {relay.VARIABLE: request["terminal"]}, self._file
            )
            self._joined.add(guest)
        elif request["time_limit_s"] != order["time_limit_s"]:
            order["time_limit_s"], self._is_warned_ahead = request["time_limit_s"], False

    def _stop(self, command: CommandProcess, number: int) -> bool:
        """The command has not been reaped, so its id is still its own."""
        process, whole_tree = psutil.Process(command.pid), self._order["whole_tree"]
        return self._new_shutdown().warn(number, process, whole_tree=whole_tree)

    def _new_shutdown(self) -> Shutdown:
        # A shell that has joined would sit out the grace period.
        for pid in self._joined:
            os.kill(pid, signal.SIGHUP)
        self._shutdown = Shutdown(self._order["grace_s"], self._order["reports"])
        return self._shutdown

    def _end_containers(self) -> None:
        env = {name: text for name, text in self._order["env"].items() if name != relay.VARIABLE}
        if words := command_to_end(env):
            with suppress(OSError):
                await_child(start_beside(self._order, words, env, self._file), PATIENCE_S)

    def _tidy_up(self) -> None:
        order, report = self._order, self._report
        if script := order["script"]:
            as_user(order, partial(remove_script, script))
        if cgroup := order["cgroup"]:
            if report["error"] and has_run_out_of_memory(cgroup):
                report["error"] += ", after it ran out of memory"
            remove_cgroup(cgroup)

    def _note(self, text: str) -> None:
        if self._pipes and self._pipes[0].has_log():
            self._pipes[0].copy(as_note(text))
        else:
            as_user(self._order, partial(append_note, self._order, text))

    def _hand_over(self) -> None:
        """The scheduler need not wait for the disk. If that refuses, the report stays on offer."""
        while True:
            for client in self._clients:
                with suppress(OSError), client:
                    client.sendall(json.dumps(self._report).encode() + b"\n")
            self._clients = []
            with suppress(OSError):
                if os.fstat(self._file).st_nlink:
                    self._store()
                return
            self._listen(_WRITE_AGAIN_S)


def _error_of(status: int) -> str:
    if status < 0:
        return f"killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exit status {status}" if status else ""


def _sync_folder(path: str) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _catch_signals() -> int:
    """Return a descriptor from which the numbers of caught signals can be read."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    return reader
