"""A network namespace with only loopback, which takes its processes with it. It needs root."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from tests.backends.processes import eventually

_CLONE_NEWNET = 0x40000000
_PR_SET_CHILD_SUBREAPER = 36
_OWN = Path("/proc/thread-self/ns/net")
_libc = ctypes.CDLL(None, use_errno=True)

ENDS_WITH_US = ("setpriv", "--pdeathsig", "KILL")
"""Before a command: it dies with the thread that started it, even if that is killed."""


def _check(result: int) -> None:
    if result:
        raise OSError(f"a network namespace needs root: {os.strerror(ctypes.get_errno())}")


def kill_all_within(namespace: Path) -> int:
    killed = 0
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            within = Path(f"/proc/{process.pid}/ns/net").readlink() == namespace
            if within and process.pid != os.getpid():
                process.kill()
                killed += 1
    return killed


@contextmanager
def own_network() -> Iterator[None]:
    """Moves this thread, and so the threads and processes that it starts, until the end.

    Whatever in the environment could lead a client to another cluster is removed meanwhile.
    """
    with _OWN.open("rb") as outside, patch.dict(os.environ):
        for name in list(os.environ):
            if name.startswith(("KUBE", "HELM_")) or name.lower().endswith("_proxy"):
                del os.environ[name]
        _check(_libc.unshare(_CLONE_NEWNET))
        namespace = _OWN.readlink()
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True, timeout=60)
            # Orphans come to us, as the machine's first process may never collect them.
            _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            yield
        finally:
            _libc.prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
            eventually(lambda: not kill_all_within(namespace))
            _check(_libc.setns(outside.fileno(), _CLONE_NEWNET))
