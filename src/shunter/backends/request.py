"""A job as its owner asks for it, before it meets the kinds that a cluster has."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

from shunter.backends.launch import Launch
from shunter.model.cluster import Cluster
from shunter.model.job import NO_DEVICE, Config, Job

ANY_GPU = "gpu"
ANY_CPU = "cpu"
BEST_AVAILABLE = ""
"""Any GPU where the cluster has one, else any CPU slot."""


@dataclass(frozen=True, slots=True)
class Option:
    launch: Launch
    devices: int = 1
    cpu_milli: int = 0
    memory_mib: int = 0


@dataclass(frozen=True, slots=True)
class JobRequest:
    job: Job
    """Without configurations."""
    options: Mapping[str, Option]
    """By a kind in lower case, or by one of the names above, which a kind's own name overrides."""
    pack: bool = False


class BoundJob(NamedTuple):
    job: Job
    launches: dict[str, Launch]
    """By kind."""


def bind(request: JobRequest, cluster: Cluster, slot_cores: Mapping[str, int]) -> BoundJob:
    """`slot_cores` gives the size of each kind of CPU slot. Every other kind is a GPU."""
    default = ANY_GPU if cluster.devices.keys() - slot_cores.keys() else ANY_CPU
    options = {name or default: option for name, option in request.options.items()}
    job, configs, launches = request.job, [], {}
    too_small = kinds_too_small(job, cluster)
    for kind in (kind for kind in cluster.devices if kind not in too_small):
        family = ANY_CPU if kind in slot_cores else ANY_GPU
        if option := options.get(kind.lower()) or options.get(family):
            devices = option.devices
            if kind in slot_cores and not job.elastic:
                # A job is pinned to its slots, so they must hold the CPUs that it asks for.
                devices = max(devices, ceil(option.cpu_milli / 1000 / slot_cores[kind]))
            parts = cluster.spread(kind, devices)
            cpu_milli, memory_mib = (
                ceil(total / len(parts)) for total in (option.cpu_milli, option.memory_mib)
            )
            configs.append(Config(kind, parts, cpu_milli=cpu_milli, memory_mib=memory_mib))
            launches[kind] = replace(option.launch, device_memory_mib=job.device_memory_mib)
    sampled = frozenset(kind for kind, launch in launches.items() if launch.sample_command)
    packed = frozenset(each.kind for each in configs if request.pack and each.devices == 1)
    job = replace(job, configs=tuple(configs), sample_kinds=sampled, pack_kinds=packed)
    return BoundJob(job, launches)


def bind_to_hosts(request: JobRequest, cluster: Cluster) -> BoundJob:
    """A site has no CPU slots: the CPU form asks for cores, one for each slot by default."""
    options = dict(request.options)
    cpu = options.pop(ANY_CPU, None) or (None if cluster.devices else options.get(BEST_AVAILABLE))
    job, launches = bind(replace(request, options=options, pack=False), cluster, {})
    if cpu and not job.elastic:
        cores = cpu.cpu_milli or cpu.devices * 1000
        config = Config(NO_DEVICE, (0,), cpu_milli=cores, memory_mib=cpu.memory_mib)
        launches[NO_DEVICE] = cpu.launch
        sampled = frozenset(kind for kind, launch in launches.items() if launch.sample_command)
        job = replace(job, configs=(*job.configs, config), sample_kinds=sampled)
    return BoundJob(job, launches)


def kinds_too_small(job: Job, cluster: Cluster) -> dict[str, int]:
    """The kinds that hold less than the job's declared device memory, with what they hold."""
    needed_mib = job.device_memory_mib or 0
    return {kind: mib for kind, mib in cluster.device_memory_mib.items() if mib < needed_mib}
