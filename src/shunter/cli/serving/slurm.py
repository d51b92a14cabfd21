"""The part of `serve` that reaches a Slurm cluster."""

import atexit
from collections.abc import Callable
from functools import partial
from pathlib import Path

from shunter.backends.base import Backend
from shunter.backends.launch import Launches
from shunter.backends.slurm.backend import SlurmAccess, SlurmBackend, present_fleet
from shunter.backends.slurm.nodes import SlurmNodes
from shunter.backends.slurm.programs import SlurmError
from shunter.backends.slurm.steering_lock import take_steering_lock
from shunter.formats.config.service_options import ServiceConfig
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError, quoted


def reach_slurm(
    config: ServiceConfig, state: Path
) -> tuple[Cluster, Callable[[Launches], Backend]]:
    """It lists the nodes once, and changes nothing."""
    if config.cluster:
        raise InputError("--cluster: under Slurm the nodes are read from the controller")
    access = SlurmAccess(
        config.shadow is False, config.poll, config.start_timeout, config.partition
    )
    try:
        fleet = present_fleet()
    except SlurmError as error:
        raise InputError(f"cannot list Slurm's nodes: {error}") from None
    if config.partition is not None and config.partition not in fleet.partitions:
        names = ", ".join(fleet.partitions) or "none"
        raise InputError(f"--partition: {quoted(config.partition)} is not up; these are: {names}")
    return fleet.cluster, partial(_start, access, state, fleet)


def _start(access: SlurmAccess, state: Path, fleet: SlurmNodes, launches: Launches) -> SlurmBackend:
    if access.steers:
        try:
            atexit.register(take_steering_lock().close)
        except SlurmError as error:
            raise InputError(f"cannot read Slurm's configuration: {error}") from None
    return SlurmBackend(access, state, launches, fleet)
