"""What a standby asks Slurm for: its job's request, with the choice of nodes left open."""

from collections.abc import Mapping
from dataclasses import replace

from shunter.backends.launch import Launches
from shunter.backends.site import QueuedJob
from shunter.backends.slurm.comments import ASIDE, STANDBY, SubmittedComment
from shunter.backends.slurm.poller import SlurmState
from shunter.backends.slurm.programs import Call
from shunter.backends.slurm.sbatch import sbatch
from shunter.formats.slurm.gres import UNTYPED
from shunter.model.commands import Start
from shunter.model.masks import members, union


def standby_comment(
    queued: QueuedJob, origins: Mapping[str, str], *, is_aside: bool
) -> SubmittedComment:
    terms = [ASIDE] * is_aside + ([f"throttle:{queued.throttle}"] if queued.throttle else [])
    for each in queued.awaits:
        origin = origins[next(iter(each.live))]
        if "-" in origin:
            stamp = origin.rpartition("-")[2]
            terms.append(f"{each.condition}:{each.uid}:{each.job_id.replace('_', '-')}-{stamp}")
        else:
            terms.append(f"{each.condition}::{origin}")
    return SubmittedComment(origins[queued.id], STANDBY, tuple(terms))


def standby_call(
    queued: QueuedJob,
    comment: SubmittedComment,
    launches: Launches,
    polled: SlurmState,
    partition: str,
    *,
    follows_a_run: bool,
) -> Call:
    """It takes any kind on which the job has the same shape and the same command."""
    job, fleet = queued.job, polled.fleet
    ordered = sorted(job.configs, key=lambda it: (not it.devices, len(it.parts)))
    starts = [
        Start(0, queued.id, it, (), job.batch_size)
        for it in ordered
        if it.parts == ordered[0].parts
    ]
    start, launch = starts[0], launches(starts[0])
    alike = [start.config, *(it.config for it in starts[1:] if launches(it) == launch)]
    kinds, excluded = {each.kind for each in alike}, list[str]()
    # A gang could otherwise get unlike GPUs.
    is_mixed = any(fleet.is_mixed(kind, fleet.kinds.get(kind, 0)) for kind in kinds)
    if alike[1:] and not (is_mixed or start.config.parts[1:]):
        others = union(mask for kind, mask in fleet.kinds.items() if kind not in kinds)
        excluded = [fleet.cluster.nodes[index].name for index in members(others)]
        config = start.config._replace(
            kind=UNTYPED,
            cpu_milli=min(each.cpu_milli for each in alike),
            memory_mib=min(each.memory_mib for each in alike),
        )
        start = replace(start, config=config)
    launch = replace(launch, restarts=launch.restarts + follows_a_run)
    most_s = polled.rules.partition(partition).longest_s
    return sbatch(start, launch, (), partition, comment, most_s, excluded)
