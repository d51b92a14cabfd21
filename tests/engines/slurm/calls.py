"""Stands between Shunter and Slurm's commands, to list its calls and to stop it at any change."""

import os
import re
import shlex
import signal
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

# Whatever is not known to be a read counts as a change.
_WRAPPER = """#!/bin/sh
folder={folder}
call="${{0##*/}} $*"
case "$call" in
    squeue* | sinfo* | "sacct "* | "sacctmgr -n -P show "* | \\
        "scontrol show "* | "scontrol -"*" show "*)
        exec {real} "$@" ;;
    *-watchdog*)
        printf '%s\\0' "${{call%% *}} watchdog" >>"$folder/changes"
        exec {real} "$@" ;;
esac
pause() {{
    [ -e "$folder/pausing" ] || return 0
    printf %s "$call" >"$folder/new.$$"
    mv "$folder/new.$$" "$folder/$$.$1"
    while [ -e "$folder/$$.$1" ]; do sleep 0.02; done
}}
printf '%s\\0' "$call" >>"$folder/changes"
pause before
{real} "$@"
status=$?
pause after
exit $status
"""


class Step(NamedTuple):
    side: str
    """Whether the change is yet to be made, `before`, or its answer yet to be given, `after`."""
    call: str
    wrapper: int

    @property
    def job(self) -> str:
        return re.search(r"(?<=JobId=)\d+|\d*$", self.call)[0]

    def abandon(self) -> None:
        os.kill(self.wrapper, signal.SIGKILL)


class Calls:
    def __init__(self, folder: Path, programs: Path) -> None:
        self._folder = folder
        self._at_step: Callable[[Step], None] | None = None
        folder.mkdir()
        folder.chmod(0o777)
        (folder / "changes").touch()
        (folder / "changes").chmod(0o666)
        for real in programs.iterdir():
            paths = {"folder": shlex.quote(str(folder)), "real": shlex.quote(str(real))}
            (folder / real.name).write_text(_WRAPPER.format(**paths))
            (folder / real.name).chmod(0o755)
        self.path = f"{folder}:{os.environ['PATH']}"

    def changes(self) -> list[str]:
        return (self._folder / "changes").read_text().split("\0")[:-1]

    def pause_for(self, at_step: Callable[[Step], None]) -> None:
        """From now on each step waits until `tend` has shown it to this function."""
        self._at_step = at_step
        (self._folder / "pausing").touch()

    def stop_pausing(self) -> None:
        (self._folder / "pausing").unlink(missing_ok=True)
        self._at_step = lambda step: None
        self.tend()

    def tend(self) -> None:
        for paused in self._folder.glob("[0-9]*.*"):
            self._at_step(Step(paused.suffix[1:], paused.read_text(), int(paused.stem)))
            paused.unlink()
