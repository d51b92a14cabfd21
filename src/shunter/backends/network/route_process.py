"""The scheduler's side of the route supervisor."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Condition, Thread
from typing import NamedTuple

from shunter.backends.network import route_supervisor
from shunter.backends.network.route_supervisor import SwitchCommands, withdrawals

_NO_RUN = 0
_LONGEST_CLOSE_S = 20.0
_AGAIN_S = 30.0


class Settled(NamedTuple):
    """What came of a run's last wish."""

    error: str = ""
    left_behind: tuple[str, ...] = ()
    """Commands that would withdraw what could not be withdrawn."""


class RouteProcess:
    """Takes each run's latest wish to the supervisor in turn, on a thread of its own."""

    def __init__(self, journal: Path, workdir: Path, hear: Callable[[int, Settled], None]) -> None:
        self._words = [sys.executable, "-P", route_supervisor.__file__, str(journal), str(workdir)]
        self._hear, self._news = hear, Condition()
        self._wanted: dict[int, list[SwitchCommands]] = {}
        self._due: dict[int, None] = {_NO_RUN: None} if journal.exists() else {}
        """In the order of the wishes, so that a NIC's old rule goes before its new one comes."""
        self._sent: dict[int, list[SwitchCommands]] = {}
        self._again_s: dict[int, float] = {}
        """When to try again for those whose rules were refused."""
        self._process: subprocess.Popen[bytes] | None = None
        self._channel: socket.socket | None = None
        self._is_closed = False
        self._thread = Thread(target=self._work, name="routes", daemon=True)
        self._thread.start()

    def want(self, run_id: int, changes: list[SwitchCommands]) -> None:
        with self._news:
            self._wanted[run_id], self._due[run_id] = changes, None
            self._news.notify()

    def is_settled(self, run_id: int) -> bool:
        with self._news:
            return run_id not in self._due

    def close(self) -> None:
        """It waits a while for the rules to go, as a container ends with the scheduler."""
        with self._news:
            self._is_closed = True
            self._news.notify()
        self._thread.join(_LONGEST_CLOSE_S)

    def _work(self) -> None:
        while True:
            with self._news:
                if (run_id := self._next_due()) is None:
                    break
                changes = self._wanted.setdefault(run_id, [])
            settled = self._ask(run_id, changes) or self._ask(run_id, changes)
            lost = withdrawals(self._sent.pop(run_id, []))
            with self._news:
                if settled and changes and not settled.error:
                    self._sent[run_id] = changes
                elif changes:
                    self._again_s[run_id] = time.monotonic() + _AGAIN_S
                if self._wanted[run_id] is changes:
                    del self._due[run_id]
                    if not changes:
                        del self._wanted[run_id]
                self._hear(
                    run_id, settled or Settled("the process that applies them died", (*lost,))
                )
        if self._sent and not self._ask(_NO_RUN, []):
            # It has died, so another must withdraw what it had applied.
            self._ask(_NO_RUN, [])
        self._hang_up()

    def _next_due(self) -> int | None:
        """None once it is closed."""
        while not (self._due or self._is_closed):
            now_s = time.monotonic()
            self._due |= {run_id: None for run_id, at_s in self._again_s.items() if at_s <= now_s}
            if not self._due:
                self._news.wait(min(self._again_s.values()) - now_s if self._again_s else None)
        if self._is_closed:
            return None
        self._again_s.pop(run_id := next(iter(self._due)), None)
        return run_id

    def _ask(self, run_id: int, changes: list[SwitchCommands]) -> Settled | None:
        """None if the process has died. The next begins by withdrawing all, so all is due again."""
        with suppress(OSError, ValueError):
            channel = self._channel or self._start()
            channel.sendall(json.dumps([run_id, changes]).encode() + b"\n")
            with channel.makefile("rb") as answers:
                error, left_behind = json.loads(answers.readline())
            return Settled(error, tuple(left_behind))
        self._hang_up()
        with self._news:
            self._due |= dict.fromkeys(self._sent)
        return None

    def _start(self) -> socket.socket:
        self._channel, theirs = socket.socketpair()
        with theirs:
            # Its own session keeps the terminal's Ctrl-C and hang-up for us to pass on.
            self._process = subprocess.Popen(
                self._words, stdin=theirs.fileno(), stdout=theirs.fileno(), start_new_session=True
            )
        return self._channel

    def _hang_up(self) -> None:
        if self._channel:
            self._channel.close()
        if self._process:
            self._process.wait()
        self._channel = self._process = None
