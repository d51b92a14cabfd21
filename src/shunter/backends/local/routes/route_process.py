"""The scheduler's side of a route supervisor."""

import json
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from shunter.backends.local.logs import LogFolder
from shunter.backends.local.routes import route_supervisor
from shunter.backends.local.routes.route_supervisor import APPLIED, RouteOrder, SwitchCommands
from shunter.backends.network.switches import Switches
from shunter.model.commands import Start


class RouteProcess:
    """The route supervisor of one run: an order goes in, and a report comes out."""

    def __init__(self, start: Start, switches: Switches, logs: LogFolder, run_folder: Path) -> None:
        """Raises OSError."""
        self._switches, self._received, access = switches, b"", switches.access
        self._changes = [
            SwitchCommands(
                clear=[access.on_switch(edit.switch, words) for words in edit.clear],
                apply=[access.on_switch(edit.switch, words) for words in edit.apply],
                withdraw=[access.on_switch(edit.switch, words) for words in edit.withdraw],
            )
            for edit in switches.edits(start)
        ]
        self.channel, theirs = socket.socketpair()
        try:
            with theirs, logs.of_run(start).open("ab", buffering=0) as errors:
                # Its own session keeps the terminal's Ctrl-C and hang-up for us to pass on.
                self._process = subprocess.Popen(
                    [sys.executable, "-P", route_supervisor.__file__],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=errors,
                    start_new_session=True,
                )
        except OSError:
            self.channel.close()
            raise
        order = RouteOrder(self._changes, str(access.folder), str(logs.path), str(run_folder))
        # One that is already dead shows as the end of its channel, like any other.
        with suppress(OSError):
            self.channel.sendall(json.dumps(order).encode() + b"\n")

    @property
    def has_applied(self) -> bool:
        return self._received.startswith(APPLIED)

    def withdraw(self) -> None:
        with suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)

    def receive(self) -> bool:
        """Says whether more may come."""
        with suppress(ConnectionError):
            if data := self.channel.recv(4096):
                self._received += data
                return True
        return False

    def close(self) -> str:
        """Once no more may come. Gives why the routes could not be applied, if so."""
        self.channel.close()
        self._process.wait()
        try:
            error, left_behind = json.loads(self._received.removeprefix(APPLIED))
        except ValueError:
            error = "the process that applied them died"
            left_behind = route_supervisor.withdrawals(self._changes)
        self._switches.left_behind += left_behind
        return str(error)
