"""Keeps a second service on this machine from steering the same jobs.

The lock is a socket with an abstract name: it needs no file, and ends with its process.
"""

import errno
import os
import socket
from zlib import crc32

from shunter.backends.peers import peer_of
from shunter.model.errors import InputError


def take_steering_lock(cluster: str) -> socket.socket:
    """It is held until the socket is closed. Raises InputError."""
    site, uid = crc32(cluster.encode()), os.geteuid()
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(_name(site, uid))
        lock.listen()
        # Root's service steers everybody's jobs.
        rival = _holder(site, 0) if uid else None
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        rival = _holder(site, uid)
    if rival is not None:
        lock.close()
        cause = f"process {rival} already steers these jobs"
        raise InputError(f"{cause}; stop it, or leave out --no-shadow")
    return lock


def _name(site: int, uid: int) -> str:
    return f"\0shunter-steers-slurm-{site:x}-{uid}"


def _holder(site: int, uid: int) -> int | None:
    """Its process id. Anyone can take any name, so another user's process does not count."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(_name(site, uid)):
            return None
        peer = peer_of(probe)
    return peer.pid if peer.uid == uid else None
