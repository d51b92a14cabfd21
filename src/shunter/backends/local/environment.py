"""The variables that tell a run what it has been given."""

import os
from collections.abc import Mapping
from math import ceil
from pathlib import Path
from typing import NamedTuple

from shunter.backends.launch import Launch
from shunter.backends.local.machine import Machine
from shunter.backends.local.rendezvous import Rendezvous
from shunter.backends.local.strays import RUN_TOKEN
from shunter.backends.run_variables import run_variables
from shunter.model.cluster import Slot
from shunter.model.commands import Start

RESERVED = frozenset(
    {
        "CUDA_VISIBLE_DEVICES",
        "SHUNTER_ARRAY_JOB_ID",
        "SHUNTER_ARRAY_TASK_COUNT",
        "SHUNTER_ARRAY_TASK_ID",
        "SHUNTER_BATCH_SIZE",
        "SHUNTER_CADENCE",
        "SHUNTER_DEVICES",
        "SHUNTER_JOB_ID",
        "SHUNTER_KIND",
        "SHUNTER_PASSES",
        "SHUNTER_REPORTS",
        "SHUNTER_RESTART_COUNT",
        "SHUNTER_SAMPLE",
        "SHUNTER_STOP_SIGNAL",
        RUN_TOKEN,
    }
)
"""Set only from the Start, never inherited or taken from a job."""

_OUTER_RANKS = frozenset({"RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"})
"""A job that is submitted from within another is no rank of that one."""

_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


class Channels(NamedTuple):
    """The files through which a run and Shunter talk."""

    reports: Path | None = None
    cadence: Path | None = None


def pinned_cores(slot: Slot, machine: Machine) -> list[int]:
    """Empty for a run on GPUs, which is not pinned."""
    return sorted({core for each in machine.devices_at((slot,)) for core in each.cores})


def inheritable(base: Mapping[str, str]) -> dict[str, str]:
    dropped = _OUTER_RANKS | RESERVED
    return {name: value for name, value in base.items() if name not in dropped}


def environment(
    start: Start,
    node_rank: int,
    launch: Launch,
    machine: Machine,
    rendezvous: Rendezvous,
    channels: Channels,
    token: str,
) -> dict[str, str]:
    """For the run's command on one of its nodes."""
    slot = start.placement[node_rank]
    base = os.environ if launch.base_env is None else launch.base_env
    # Python would otherwise hold back its output until a block is full, and lose it if killed.
    env = {"PYTHONUNBUFFERED": "1", **inheritable(base), "PWD": str(launch.workdir.absolute())}
    if threads := len(pinned_cores(slot, machine)) or ceil(start.config.cpu_milli / 1000):
        env |= dict.fromkeys(_THREAD_COUNTS, str(threads))
    if slot_kind := machine.slot_kinds.get(start.config.kind):
        env |= slot_kind.env
    env |= rendezvous.variables(start, node_rank)
    env |= launch.env
    devices = machine.devices_at((slot,))
    given = run_variables(start, launch) | {
        "CUDA_VISIBLE_DEVICES": ",".join(each.gpu_uuid for each in devices if each.gpu_uuid),
        "SHUNTER_CADENCE": channels.cadence,
        "SHUNTER_REPORTS": channels.reports,
        RUN_TOKEN: token,
    }
    return {name: value for name, value in env.items() if name not in RESERVED} | {
        name: str(value) for name, value in given.items() if value is not None
    }
