"""Why a job waits or can never run, in plain words."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import assert_never

from shunter.backends.binding import kinds_too_small
from shunter.formats.jobs.values import ANY_GPU
from shunter.model import reasons
from shunter.model.cluster import Cluster
from shunter.model.gpu_names import closest_name
from shunter.model.job import Config, Job

_AWAITED = {
    "singleton": "end, as it has the same name",
    "afterok": "succeed",
    "afternotok": "fail",
    "afterany": "end",
}


def describe(reason: reasons.Reason, now_s: float) -> str:
    match reason:
        case reasons.NoFreeDevices(kind, needed, free):
            return f"needs {needed} {kind}, {free or 'none'} free"
        case reasons.Fragmented(kind, parts, free, preemptible):
            nodes = "one node" if len(parts) == 1 else f"{len(parts)} nodes"
            offer = f"{free + preemptible} free{' or preemptible' if preemptible else ''}"
            return f"needs {sum(parts)} {kind} on {nodes}; the {offer} are scattered"
        case reasons.NoHostRoom(cpu_milli, memory_mib):
            return f"needs {_host(cpu_milli, memory_mib) or 'a node'}, not free now"
        case reasons.NoIsolatedPath():
            return "the devices are free, but other jobs are on the links between them"
        case reasons.Behind(job_id):
            return f"behind {job_id}"
        case reasons.BehindReservation(job_id, start_s):
            due = f", due in {duration(start_s - now_s)}" if now_s < start_s < inf else ""
            return f"would delay {job_id}{due}"
        case reasons.WaitingForFaster(kind):
            return f"should finish sooner by waiting for {kind}"
        case reasons.Outbid():
            return "the devices are worth more to other jobs for now"
        case reasons.OverShare(kind, share):
            return f"its user already has a full share of {kind} ({share:.3g})"
        case reasons.WaitingForExit(job_id):
            return f"starts once {job_id} has exited"
        case reasons.BackingOff(error, retry_s):
            return f"{error or 'did not start'}; next try in {duration(max(retry_s - now_s, 0))}"
        case reasons.NoEligibleNode(cause):
            return f"no node will take it: {cause}"
        case reasons.OverLimit(team, kind, needed, held, limit):
            holds = f" and holds {held:g}" if held else ""
            return f"needs {needed:g} {kind or 'devices'}; {team} is limited to {limit}{holds}"
        case reasons.OverCap((holder, resource, most), needed, held):
            return (
                f"needs {needed:g} {resource}; {holder} is limited to {most:g} and holds {held:g}"
            )
        case reasons.GuaranteedToOthers(kind, needed, allowed):
            return (
                f"needs {needed:g} {kind} and is not preemptible; "
                f"other teams' guarantees leave it {allowed:g}"
            )
        case reasons.WaitingForMinRun(until_s):
            return f"can preempt in {duration(max(until_s - now_s, 0))}, after a minimum run time"
        case reasons.Held(cause):
            return f"held: {cause}" if cause else "held until it is released"
        case reasons.AwaitsJob(job_id, condition):
            return f"waits for {job_id} to {_AWAITED[condition]}"
        case reasons.Throttled(limit):
            return f"its array runs at most {limit} at once"
        case _:
            assert_never(reason)


def describe_refusal(
    cluster: Cluster, job: Job, kinds: Sequence[str], quota: reasons.QuotaReason | None = None
) -> str:
    """Why a job that asked for these kinds can never run."""
    if quota:
        return describe(quota, 0.0)
    too_small = [
        f"{kind} has {mib:,}"
        for kind, mib in kinds_too_small(job, cluster).items()
        if not kinds or ANY_GPU in kinds or closest_name(kinds, kind)
    ]
    if too_small and not job.configs:
        return f"needs {job.device_memory_mib:,} MiB on a device; {', '.join(too_small)}"
    return describe_misfit(job.configs, kinds, cluster)


def describe_misfit(configs: Iterable[Config], kinds: Iterable[str], cluster: Cluster) -> str:
    """`kinds` are those that the job asked for, and `configs` what they came to here."""
    if causes := [_misfit(config, cluster) for config in configs]:
        return "; ".join(causes)
    offer = ", ".join(f"{count} {kind}" for kind, count in cluster.devices.items())
    return f"needs {' or '.join(kinds) or 'a device'}; here: {offer or 'none'}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def _misfit(config: Config, cluster: Cluster) -> str:
    present = cluster.devices.get(config.kind, 0)
    if config.devices > present:
        return f"needs {config.devices} {config.kind}; here: {present}"
    if cluster.can_host(config):
        return f"needs {config.size:g} {config.kind}, more than its team's quotas ever allow"
    host = _host(config.cpu_milli, config.memory_mib)
    return f"no node has {config.parts[0]} {config.kind}" + (f" with {host}" if host else "")


def _host(cpu_milli: int, memory_mib: int) -> str:
    cpus = f"{cpu_milli / 1000:g} CPU{'' if cpu_milli == 1000 else 's'}" if cpu_milli else ""
    memory = f"{memory_mib / 1024:g} GiB" if memory_mib % 512 == 0 else f"{memory_mib} MiB"
    return " and ".join(filter(None, [cpus, f"{memory} of memory" if memory_mib else ""]))
