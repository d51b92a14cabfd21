"""The part of `serve` that reaches a Slurm cluster."""

import atexit
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from shunter.backends.base import Backend
from shunter.backends.launch import Launches
from shunter.backends.local.supervision.run_folder import RunFolders
from shunter.backends.slurm.backend import SlurmAccess, SlurmBackend, survey
from shunter.backends.slurm.poller import SlurmState
from shunter.backends.slurm.programs import SlurmError
from shunter.backends.slurm.steering_lock import take_steering_lock
from shunter.formats.config.service_options import ServiceConfig
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError, quoted

_STEERING_POLL_S, _ADVISING_POLL_S = 5.0, 12.0


def reach_slurm(
    config: ServiceConfig, state: Path
) -> tuple[Cluster, Callable[[Launches], Backend]]:
    """It lists the nodes once, and changes nothing."""
    try:
        first = survey()
    except SlurmError as error:
        raise InputError(f"cannot list Slurm's nodes: {error}") from None
    if config.partition is not None and config.partition not in first.fleet.partitions:
        names = ", ".join(first.fleet.partitions) or "none"
        raise InputError(f"--partition: {quoted(config.partition)} is not up; these are: {names}")
    if cause := first.rules.config.unknown_version:
        print(f"shunter: {cause}, so it only advises", file=sys.stderr)
    steers = config.shadow is False and not cause
    access = SlurmAccess(
        steers,
        config.poll or (_STEERING_POLL_S if steers else _ADVISING_POLL_S),
        config.start_timeout,
        config.partition,
        config.hand_back_after,
        config.watchdog_options.split(),
        gives_turns=bool(config.cluster) and config.interleave is not False,
    )
    return first.fleet.cluster, partial(_start, access, state, first)


def _start(access: SlurmAccess, state: Path, first: SlurmState, launches: Launches) -> SlurmBackend:
    if (state / "runs").exists() and RunFolders(state / "runs").run_ids():
        cause = "a job of the local back end still runs, or its end is not stored"
        raise InputError(f"{cause}; serve with that back end, drained, until it has ended", state)
    if access.steers:
        atexit.register(take_steering_lock(first.rules.config.identity).close)
    return SlurmBackend(access, state, launches, first)
