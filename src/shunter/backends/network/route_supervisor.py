"""A small process that keeps runs' rules on the switches, and withdraws them when its input ends.

It outlives a scheduler that is killed, and no Ctrl-C reaches it. If it is killed too, the next one
withdraws what its journal lists. Each line of input is a run's id and all the changes that it
should now have. Each answer is why they could not be applied, if so, and the commands for the
rules that were left behind.
"""

import fcntl
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

_PATIENCE_S = 60
_PAUSES_BEFORE_WITHDRAWING_S = (0.0, 0.2, 1.0)
_QUOTED_BYTES = 300


class SwitchCommands(TypedDict):
    """An Edit, as whole commands."""

    clear: list[list[str]]
    apply: list[list[str]]
    withdraw: list[list[str]]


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


class _Supervisor:
    """One change at a time, or one run's `nv config apply` could commit half of another's rules."""

    def __init__(self, journal: Path, workdir: str) -> None:
        self._journal, self._workdir = journal, workdir
        self._kept: dict[int, list[SwitchCommands]] = {}
        self._stuck: list[SwitchCommands] = []
        """These stay in the journal, for the next supervisor to try once more."""

    def withdraw_journal(self) -> list[str]:
        with suppress(OSError, ValueError):
            self._kept = {0: json.loads(self._journal.read_text())}
        left, self._stuck = self.withdraw_all(), []
        self._write_journal()
        return left

    def withdraw_all(self) -> list[str]:
        return [left for run_id in list(self._kept) for left in self.keep(run_id, [])[1]]

    def keep(self, run_id: int, changes: list[SwitchCommands]) -> tuple[str, list[str]]:
        """All of them, or else none."""
        before = self._kept.get(run_id, [])
        stale = [each for each in reversed(before) if each not in changes]
        stuck = [each for each in stale if not _withdraw(each, self._workdir)]
        self._stuck += stuck
        left = withdrawals(stuck)
        self._kept[run_id] = changes
        self._write_journal()
        applied = [each for each in before if each in changes]
        for change in (each for each in changes if each not in before):
            if error := _apply(change, self._workdir):
                self._kept[run_id] = applied
                return error, left + self.keep(run_id, [])[1]
            applied.append(change)
        if not changes:
            del self._kept[run_id]
        return "", left

    def _write_journal(self) -> None:
        # A full disk, or a folder that has been deleted, is no reason to leave rules as they are.
        with suppress(OSError):
            draft = self._journal.with_suffix(".draft")
            with draft.open("w") as file:
                json.dump([it for own in (self._stuck, *self._kept.values()) for it in own], file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._journal)


def _say(left: list[str]) -> None:
    for command in left:
        with suppress(OSError):
            print(f"shunter: a rule is left behind; to withdraw it: {command}", file=sys.stderr)


def main(journal: Path, workdir: str) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    # For life, so that what the next one applies is not withdrawn by this one.
    fcntl.flock(os.open(journal.with_suffix(".lock"), os.O_CREAT, 0o600), fcntl.LOCK_EX)
    supervisor = _Supervisor(journal, workdir)
    _say(supervisor.withdraw_journal())
    try:
        with suppress(OSError, ValueError):
            for line in sys.stdin.buffer:
                answer = json.dumps(supervisor.keep(*json.loads(line)))
                with open(sys.stdout.fileno(), "w", closefd=False) as output:
                    print(answer, file=output)
    finally:
        _say(supervisor.withdraw_all())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
