"""The variables that tell a run what it has been given."""

from collections.abc import Mapping
from math import ceil

from shunter.backends.local.hardware.machine import Machine
from shunter.backends.local.rendezvous import Rendezvous
from shunter.backends.local.run import LocalRun
from shunter.backends.local.supervision.member import Member
from shunter.formats.jobs.values import RESERVED, RUN_TOKEN
from shunter.model.cluster import Slot

_OUTER_RANKS = frozenset({"RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"})
"""A job that is submitted from within another is no rank of that one."""

_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def pinned_cores(slot: Slot, machine: Machine) -> list[int]:
    """Empty for a run on GPUs, which is not pinned."""
    return sorted({core for each in machine.devices_at((slot,)) for core in each.cores})


def inheritable(base: Mapping[str, str]) -> dict[str, str]:
    dropped = _OUTER_RANKS | RESERVED
    return {name: value for name, value in base.items() if name not in dropped}


def environment(
    run: LocalRun,
    member: Member,
    machine: Machine,
    rendezvous: Rendezvous,
    inherited: Mapping[str, str],
) -> dict[str, str]:
    """For the run's command on one of its nodes."""
    start, launch, base = run.start, run.launch, {**inherited, **run.launch.job.env}
    slot = start.placement[member.rank]
    # Python would otherwise hold back its output until a block is full, and lose it if killed.
    env = {"PYTHONUNBUFFERED": "1", **inheritable(base), "PWD": str(launch.workdir)}
    if threads := len(pinned_cores(slot, machine)) or ceil(start.config.cpu_milli / 1000):
        env |= dict.fromkeys(_THREAD_COUNTS, str(threads))
    if slot_kind := machine.slot_kinds.get(start.config.kind):
        env |= slot_kind.env
    env |= rendezvous.variables(start, member.rank)
    env |= launch.job.extra_env
    devices = machine.devices_at((slot,))
    given = launch.variables(start) | {
        "CUDA_VISIBLE_DEVICES": ",".join(each.gpu_uuid for each in devices if each.gpu_uuid),
        "SHUNTER_CADENCE": run.channels.cadence,
        "SHUNTER_REPORTS": run.channels.reports,
        RUN_TOKEN: member.token,
    }
    return {name: value for name, value in env.items() if name not in RESERVED} | {
        name: str(value) for name, value in given.items() if value is not None
    }
