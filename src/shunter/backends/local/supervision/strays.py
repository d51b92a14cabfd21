"""Finds a run's processes when its supervisor is dead, and so no longer holds their tree."""

import re
import resource
from contextlib import suppress
from pathlib import Path
from zlib import crc32

import psutil

from shunter.backends.local.confinement.cgroups import members_of
from shunter.backends.local.supervision.run_folder import Record, fingerprint
from shunter.backends.local.supervision.shutdown import is_alive
from shunter.formats.jobs.values import RUN_TOKEN

_RLIMIT_LOCKS = 10
"""Linux has not enforced it since 2.4, yet every process inherits it, whatever it clears."""
_SHOWN_LIMIT = re.compile(rb"^Max file locks +(\d+)", re.MULTILINE)


def mark_process(token: str) -> None:
    """For the command's process, before it starts."""
    with suppress(OSError, ValueError):
        resource.setrlimit(_RLIMIT_LOCKS, (_mark(token), resource.getrlimit(_RLIMIT_LOCKS)[1]))


def kill_strays(record: Record, token: str) -> bool:
    """Says whether there were any."""
    found, confined = False, members_of(record["cgroup"]) if "cgroup" in record else set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if (process.pid in confined or _is_of_run(process, record, token)) and is_alive(
                process
            ):
                found = True
                for stray in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        stray.kill()
    return found


def _is_of_run(process: psutil.Process, record: Record, token: str) -> bool:
    pid, command = process.pid, record.get("command", "")
    limit = _SHOWN_LIMIT.search(Path(f"/proc/{pid}/limits").read_bytes())
    return bool(
        (limit and int(limit[1]) == _mark(token))
        or (command.startswith(f"{pid} ") and fingerprint(pid) == command)
        or process.environ().get(RUN_TOKEN) == token
    )


def _mark(token: str) -> int:
    return 1 << 62 | crc32(token[::-1].encode()) >> 2 << 32 | crc32(token.encode())
