"""What a job of `shunter submit` will ask Slurm for, and on which nodes it may."""

from dataclasses import replace
from math import ceil, inf

from shunter.backends.binding import bind_to_hosts
from shunter.backends.slurm.admission import Admission
from shunter.backends.slurm.rules import Applicant
from shunter.formats.jobs.description import JobDescription
from shunter.model.job import Config, Eligibility, Job
from shunter.model.masks import members

_MIB_A_CORE = 1024
_MEMORY_FOR_GPUS = 0.9
"""The rest, and one core, are left to jobs without GPUs, such as the watchdog."""


def bind_command(
    job: Job,
    description: JobDescription,
    admission: Admission,
    partition: str,
    standing: tuple[str, str],
) -> Job:
    """`standing` is the account and the QOS that Slurm last gave its owner's jobs."""
    job = bind_to_hosts(job, description, admission.fleet.cluster)
    limit_s = job.time_limit_s and 60 * ceil(
        (job.time_limit_s + description.effective_grace_s) / 60
    )
    settings = admission.rules.partition(partition)

    def bound(config: Config) -> Config:
        applicant = Applicant(job.user, *standing, limit_s, len(config.parts))
        if cause := settings.limit_exceeded(applicant._replace(time_limit_s=job.time_limit_s)):
            return config._replace(eligible=Eligibility(0, f"partition {partition} {cause}"))
        inside = Eligibility(
            admission.fleet.partitions.get(partition, 0), f"only {partition} takes such jobs"
        )
        config = _with_defaults(config._replace(eligible=inside), admission, partition)
        return admission.narrowed(config, applicant, [partition], waits=True)

    return replace(job, configs=tuple(map(bound, job.configs)))


def _with_defaults(config: Config, admission: Admission, partition: str) -> Config:
    """Slurm confines a job to what it asks for, so each GPU brings its share of its node."""
    fleet, gpus, rules = admission.fleet, max(config.parts), admission.rules
    inside = members(config.eligible.nodes & fleet.kinds.get(config.kind, 0))
    hosts = [fleet.cluster.nodes[index] for index in inside]
    cores_each = rules.default_a_gpu(partition, "DefCpuPerGPU") or min(
        (int(it.cpu_milli / 1000 - 1) // len(it.devices) for it in hosts), default=0
    )
    cores = max(ceil(config.cpu_milli / 1000) or gpus * cores_each, 1)
    if any(node.memory_mib == inf for node in fleet.cluster.nodes):
        return config._replace(cpu_milli=cores * 1000)
    mib_each = rules.default_a_gpu(partition, "DefMemPerGPU") or min(
        (int(it.memory_mib * _MEMORY_FOR_GPUS / len(it.devices)) for it in hosts), default=0
    )
    # Slurm's own default may be a whole node.
    memory_mib = config.memory_mib or gpus * mib_each or cores * _MIB_A_CORE
    return config._replace(cpu_milli=cores * 1000, memory_mib=memory_mib)
