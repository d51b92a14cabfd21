"""What a run's supervisor on one node is told: the command, its limits and its environment."""

import os
import shlex
from datetime import datetime
from math import ceil

from shunter.backends.local.hardware.machine import Machine
from shunter.backends.local.logs import LogFolder
from shunter.backends.local.rendezvous import LOOPBACK, Rendezvous, inheritable
from shunter.backends.local.run import LocalRun
from shunter.backends.local.supervision.member import Member
from shunter.backends.local.supervision.spawn import LaunchOrder
from shunter.formats.config.network_access import NetworkAccess
from shunter.formats.jobs.description import Recipient
from shunter.formats.jobs.values import RESERVED, RUN_TOKEN

_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def launch_order(
    run: LocalRun, member: Member, machine: Machine, access: NetworkAccess, logs: LogFolder
) -> LaunchOrder:
    start, launch, rank = run.start, run.launch, member.rank
    names = [machine.cluster.nodes[node].name for node, _ in start.placement]
    address = access.address(names[0], next(iter(start.placement[0].devices), 0))
    arguments = access.on_node(names[rank], launch.arguments(start.sample))
    where = f"{start.config.kind} of {names[rank]}" if names[1:] else start.config.kind
    devices = machine.devices_at(start.placement[rank])
    # A run on GPUs has none, and so is not pinned.
    cores = sorted({core for each in devices for core in each.cores})

    base = inheritable({**({} if run.lasting else os.environ), **launch.job.env})
    # Python would otherwise hold back its output until a block is full, and lose it if killed.
    env = {"PYTHONUNBUFFERED": "1", **base, "PWD": str(launch.workdir)}
    if threads := len(cores) or ceil(start.config.cpu_milli / 1000):
        env |= dict.fromkeys(_THREAD_COUNTS, str(threads))
    if slot_kind := machine.slot_kinds.get(start.config.kind):
        env |= slot_kind.env
    env |= Rendezvous(address or LOOPBACK, run.plan.port).variables(start, rank)
    env |= launch.job.extra_env
    env = {name: value for name, value in env.items() if name not in RESERVED}
    given = launch.variables(start) | {
        "CUDA_VISIBLE_DEVICES": ",".join(each.gpu_uuid for each in devices if each.gpu_uuid),
        "SHUNTER_CADENCE": run.cadence,
        "SHUNTER_REPORTS": run.reports,
        RUN_TOKEN: member.token,
    }
    return LaunchOrder(
        arguments=arguments,
        workdir=str(launch.workdir),
        env=env | {name: str(value) for name, value in given.items() if value is not None},
        cores=cores,
        user=launch.user,
        log=str(logs.of_launch(start, launch)),
        heading=f"{datetime.now():%F %T} on {where}: {shlex.join(arguments)}",
        time_limit_s=launch.time_left_s(start),
        grace_s=launch.job.grace_s,
        stop_signal=launch.stop_signal,
        whole_tree=launch.job.recipient == Recipient.TREE,
        folder=str(member.folder.path) if run.lasting else None,
    )
