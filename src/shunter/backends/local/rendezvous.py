"""How the ranks of a run find each other, in the variables that PyTorch reads."""

import errno
import random
import socket
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import NamedTuple

from shunter.formats.jobs.slurm_variables import describes_a_job
from shunter.formats.jobs.values import RESERVED
from shunter.model.commands import Start

LOOPBACK = "127.0.0.1"

PORTS = range(20_000, 29_400)
"""Below torchrun's own defaults, and below the ports that Linux hands to outgoing connections."""
_TRIES = 100
_OUTER_RANKS = frozenset({"RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"})
"""A job that is submitted from within another is no rank of that one."""


class Rendezvous(NamedTuple):
    """Where a run's first rank listens for the others."""

    address: str
    port: int

    def variables(self, start: Start, node_rank: int) -> dict[str, str]:
        sizes = [len(devices) for _, devices in start.placement] or start.config.parts
        given: dict[str, object] = {
            "MASTER_ADDR": self.address,
            "MASTER_PORT": self.port,
            "PET_MASTER_ADDR": self.address,
            "PET_MASTER_PORT": self.port,
            "PET_NNODES": len(sizes),
            "PET_NODE_RANK": node_rank,
            "PET_NPROC_PER_NODE": sizes[node_rank] or 1,
        }
        if len(sizes) > 1:
            given |= {"NODE_RANK": node_rank, "WORLD_SIZE": sum(sizes)}
            if max(sizes) == 1:
                # Elsewhere these would tell a launcher that its workers are already started.
                given |= {"RANK": node_rank, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        if start.route and start.route.exclusive:
            # NCCL may otherwise choose a tree, which puts up to three flows on a link.
            given["NCCL_ALGO"] = "Ring"
        return {name: str(value) for name, value in given.items()}


def inheritable(base: Mapping[str, str]) -> dict[str, str]:
    dropped = _OUTER_RANKS | RESERVED
    return {
        name: value
        for name, value in base.items()
        if not (name in dropped or describes_a_job(name))
    }


def free_port(taken: Container[int]) -> int:
    """At random, so that two schedulers on one machine seldom want the same. Raises OSError."""
    for port in random.sample(PORTS, _TRIES):
        if port not in taken:
            with socket.socket() as probe, suppress(OSError):
                probe.bind((LOOPBACK, port))
                return port
    raise OSError(errno.EAGAIN, "no port is free")
