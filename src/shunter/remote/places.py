"""Where a service keeps its state, and so where clients look for its socket."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SYSTEM_STATE = Path("/var/lib/shunter")
SOCKET_NAME = "socket"


def default_state() -> Path:
    """The folder of a service that this user starts without naming one."""
    if named := os.environ.get("SHUNTER_STATE"):
        return Path(named)
    if os.geteuid() == 0:
        return SYSTEM_STATE
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home, "shunter")


def states_to_try() -> list[Path]:
    """A user's own service comes before the machine's, and a named one has no fallback."""
    if os.environ.get("SHUNTER_STATE"):
        return [default_state()]
    return list(dict.fromkeys([default_state(), SYSTEM_STATE]))


@contextmanager
def socket_address(state: Path) -> Iterator[str]:
    """An address holds only 107 bytes, so the folder is reached through a descriptor."""
    folder = os.open(state, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET_NAME}"
    finally:
        os.close(folder)
