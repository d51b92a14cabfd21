"""The last resort for a run whose supervisor was killed, and so no longer holds its tree."""

from contextlib import suppress
from pathlib import Path

import psutil

from shunter.formats.jobs.values import RUN_TOKEN

_STATE, _START_TICKS = 0, 19
"""Among the fields of /proc/PID/stat that follow the name."""


def birthmark(pid: int) -> str:
    """What no other process has, even after a reboot. Empty for a zombie. Raises OSError."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes().decode().strip()
    return "" if fields[_STATE] == "Z" else f"{pid} {fields[_START_TICKS]} {boot}"


def kill_strays(token: str, command: str) -> bool:
    """Kill the command, by its birthmark, and whatever inherited the run's random token.

    Says whether there were any.
    """
    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_command = command.startswith(f"{process.pid} ") and birthmark(process.pid) == command
            if is_command or process.environ().get(RUN_TOKEN) == token:
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
                found = True
    return found
