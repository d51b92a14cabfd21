"""A small process that starts one run on one node, and lives until every process of it is gone.

As a subreaper it adopts workers that detach, so having no children proves that the tree is gone.
It holds a listening socket for as long as it lives, so a scheduler needs no process id to find it.
It takes STOP and HURRY there, and answers with one line, its ExitReport. Unless the run is to
outlive the scheduler, a hang-up means stop too. Later releases must keep to this exchange.
"""

import ctypes
import json
import os
import select
import signal
import socket
import time
from contextlib import suppress
from math import inf

import psutil

from shunter.backends.local.supervision import run_folder
from shunter.backends.local.supervision.spawn import (
    CommandProcess,
    LaunchOrder,
    note,
    start_command,
)

STOP, HURRY = b"s", b"k"
"""HURRY skips the grace period."""

_PR_SET_CHILD_SUBREAPER = 36
_HEARTBEAT_S = 60.0
_KILL_AGAIN_S = 0.1
_WRITE_AGAIN_S = 1.0
_LEFT_BEHIND = "the command has exited; ending the processes that it left behind"
_prctl = ctypes.CDLL(None, use_errno=True).prctl


class Supervisor:
    """Starts a run's command on one node, stops it when due, and reports how it ended."""

    def __init__(self, order: LaunchOrder, listener: socket.socket, record_file: int) -> None:
        self._order = order
        self._listener = listener
        self._clients: list[socket.socket] = []
        self._signals = _catch_signals()
        self._file = record_file
        self._record = run_folder.Record(began_at=time.time())
        self._report = run_folder.new_report(0.0)
        self._started_s = time.monotonic()
        self._kill_at_s = inf
        self._warned: set[int] = set()

    def run(self) -> None:
        report = self._report
        try:
            command = self._begin()
        except OSError as error:
            report["error"], report["errno"] = f"cannot start: {error.strerror}", error.errno or 0
        else:
            self._watch(command)
        note(self._order, "stopped" if report["stopped"] else report["error"] or "finished")
        report["error"] = report["error"][: run_folder.LONGEST_ERROR]
        report["ended_at"] = time.time()
        self._record["report"] = report
        self._hand_over()

    def _begin(self) -> CommandProcess:
        if _prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
            raise OSError(ctypes.get_errno(), "this kernel cannot track detached processes")
        # From here on, no scheduler will start this run again, even after a power cut.
        self._store()
        if folder := self._order["folder"]:
            _sync_folder(folder)
            _sync_folder(f"{folder}/..")
        self._started_s = time.monotonic()
        command = start_command(self._order, self._file)
        with suppress(OSError):
            self._record["command"] = run_folder.fingerprint(command.pid)
            run_folder.write_record(self._file, self._record)
        return command

    def _store(self) -> None:
        run_folder.write_record(self._file, self._record)
        if self._order["folder"]:
            os.fsync(self._file)

    def _watch(self, command: CommandProcess) -> None:
        limit_s, report = self._order["time_limit_s"], self._report
        limit_at_s = inf if limit_s is None else self._started_s + limit_s
        while self._reap(command):
            now_s, has_exited = time.monotonic(), report["code"] is not None
            if now_s >= self._kill_at_s:
                for process in _descendants():
                    with suppress(psutil.Error):
                        process.kill()
            elif self._kill_at_s < inf:
                if has_exited:
                    # These were not among the recipients, or were just detaching.
                    self._warn(signal.SIGTERM, psutil.Process().children())
            elif has_exited:
                self._kill_at_s = now_s + self._order["grace_s"]
                self._warn(signal.SIGTERM, _descendants())
                note(self._order, _LEFT_BEHIND)
            elif now_s >= limit_at_s:
                report["error"], report["timed_out"] = "exceeded its time limit", True
                self._begin_grace(command)
            due_s = limit_at_s if self._kill_at_s == inf else self._kill_at_s
            timeout_s = min(due_s - now_s, _HEARTBEAT_S) if due_s > now_s else _KILL_AGAIN_S
            self._obey(command, timeout_s)
            with suppress(OSError):
                # After a reboot, this is how long the run is known to have lasted.
                os.utime(self._file)

    def _reap(self, command: CommandProcess) -> bool:
        """Collect the children that have exited, and say whether any is left."""
        report = self._report
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                self._warned.discard(child[0])
                if child[0] == command.pid and report["code"] is None:
                    status = os.waitstatus_to_exitcode(child[1])
                    report["code"] = status if status >= 0 else 128 - status
                    report["took_s"] = time.monotonic() - self._started_s
                    cause, report["errno"] = command.why_not_started()
                    report["error"] = report["error"] or cause or _error_of(status)
        except ChildProcessError:
            return False
        return True

    def _obey(self, command: CommandProcess, timeout_s: float) -> None:
        told, signalled = self._listen(timeout_s)
        # A command that has just ended keeps its result, unless a shutdown signalled it with us.
        if signalled or (told and self._reap(command)):
            if self._kill_at_s == inf and (signalled or self._report["code"] is None):
                self._report["stopped"], self._report["told"] = True, bool(told)
                self._begin_grace(command)
            if HURRY in told:
                self._kill_at_s = 0.0

    def _listen(self, timeout_s: float) -> tuple[bytes, bool]:
        """What a scheduler said, and whether someone sent TERM or INT."""
        told, signalled = b"", False
        watched: list[int | socket.socket] = [self._signals, self._listener, *self._clients]
        for ready in select.select(watched, [], [], timeout_s)[0]:
            if isinstance(ready, int):
                signalled = set(os.read(ready, 4096)) != {signal.SIGCHLD}
            elif ready is self._listener:
                with suppress(OSError):
                    self._clients.append(self._listener.accept()[0])
            else:
                told += self._hear(ready)
        return told, signalled

    def _hear(self, client: socket.socket) -> bytes:
        with suppress(OSError):
            if said := client.recv(4096):
                return said
        self._clients.remove(client)
        client.close()
        return b"" if self._order["folder"] else STOP

    def _begin_grace(self, command: CommandProcess) -> None:
        self._kill_at_s = time.monotonic() + self._order["grace_s"]
        if self._order["whole_tree"]:
            self._warn(self._order["stop_signal"], _descendants())
        elif self._report["code"] is None:
            self._warn(self._order["stop_signal"], [psutil.Process(command.pid)])

    def _warn(self, number: int, processes: list[psutil.Process]) -> None:
        """Send each process one signal: many programs take a second as an order not to save."""
        for process in processes:
            if process.pid not in self._warned:
                self._warned.add(process.pid)
                with suppress(psutil.Error):
                    process.send_signal(number)
                    process.resume()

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


def _descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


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
