"""A run's process tree on one node, as the back end sees it through its supervisor."""

import json
import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from shunter.backends.local.supervision.forker import Forker
from shunter.backends.local.supervision.record import ExitReport, Record, new_report, write_record
from shunter.backends.local.supervision.run_folder import RunFolder
from shunter.backends.local.supervision.spawn import LaunchOrder
from shunter.backends.local.supervision.strays import kill_strays


class Member:
    def __init__(self, folder: RunFolder, rank: int, token: str) -> None:
        self.rank = rank
        self.token = f"{token}-{rank}"
        self.channel: socket.socket | None = None
        """Open for as long as the supervisor is known to live."""
        self.record: Record | None = None
        """Once the supervisor is gone; None if it never started the command."""
        self._folder = folder
        self._received = b""
        self._last_seen_at = 0.0

    def find(self) -> bool:
        """Whether a supervisor lives, or has ever started the command. If not, none will.

        Raises OSError.
        """
        with suppress(FileNotFoundError, ConnectionRefusedError):
            self._call()
            return True
        self.record = self._folder.record(self.rank)
        if self.record:
            self._last_seen_at = self._folder.record_path(self.rank).stat().st_mtime
        return self.record is not None

    def start(self, order: LaunchOrder, forker: Forker) -> None:
        """The socket listens before its supervisor exists, so at no instant can `find` miss one.

        Raises OSError.
        """
        file = os.open(self._folder.record_path(self.rank), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            write_record(file, None)
            with socket.socket(socket.AF_UNIX) as door, self._folder.door(self.rank) as address:
                Path(address).unlink(missing_ok=True)
                door.bind(address)
                door.listen()
                self._call()
                forker.fork(order, door, file)
        except OSError:
            self.hang_up()
            raise
        finally:
            os.close(file)

    def tell(self, word: bytes) -> None:
        if self.channel:
            with suppress(OSError):
                self.channel.send(word, socket.MSG_DONTWAIT)

    def receive(self) -> bool:
        """Says whether more may come."""
        assert self.channel
        with suppress(ConnectionError):
            data = self.channel.recv(65_536)
            self._received += data
            if data and not data.endswith(b"\n"):
                return True
        self._last_seen_at = time.time()
        if self._received.endswith(b"\n"):
            self.record = Record(began_at=0.0, report=json.loads(self._received))
        else:
            try:
                self.record = self._folder.record(self.rank)
            except OSError:
                self.record = Record(began_at=0.0)
        return False

    def hang_up(self) -> None:
        if self.channel:
            self.channel.close()
            self.channel = None

    def has_strays(self) -> bool:
        """It kills those that it finds."""
        if not self.record or "report" in self.record:
            return False
        return kill_strays(self.token, self.record.get("command", ""))

    def last_known(self) -> ExitReport:
        """In place of the report that its supervisor did not live to make."""
        report = new_report(self._last_seen_at)
        if began_at := self.record and self.record["began_at"]:
            report["took_s"] = max(self._last_seen_at - began_at, 0.0)
        return report

    def _call(self) -> None:
        with self._folder.door(self.rank) as address:
            channel = socket.socket(socket.AF_UNIX)
            try:
                channel.connect(address)
            except OSError:
                channel.close()
                raise
        self.channel = channel
