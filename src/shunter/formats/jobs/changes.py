"""What `update` and `rerun` change in a job's description."""

from shunter.formats.jobs.slurm_variables import overruled
from shunter.formats.jobs.values import ANY_CPU, ANY_GPU, Fields

WHILE_RUNNING = frozenset({"time_limit_s", "throttle", "retries", "notify", "notify_on"})
UPDATABLE = WHILE_RUNNING | {
    *("kinds", "devices", "max_devices", "cpus", "memory_mib", "device_memory_mib", "pack"),
    *("endless", "dependencies", "singleton", "priority", "team", "name"),
    *("preemptible", "signal", "recipient", "grace_s"),
    *("model", "batch_size", "max_batch_size", "max_batch_per_device", "steps"),
    *("progress_pattern", "iteration_ms", "comm_ms", "collective"),
}
"""The rest is what the job runs, and where."""


def changed(fields: Fields, changes: Fields) -> Fields:
    """A kind that is asked for again keeps its own command, and a bare count keeps such kinds."""
    before = {kind.lower(): own for kind, own in fields.get("kinds", {}).items()}
    asked = dict(changes.get("kinds", {}))
    gpus = [kind for kind in before if kind != ANY_CPU]
    with_variables = {name.rpartition(":")[0].lower() for name in fields.get("env_names", ())}
    if ANY_GPU in asked and any(
        it in with_variables or before[it].keys() - {"devices"} for it in gpus
    ):
        asked = dict.fromkeys(gpus, asked.pop(ANY_GPU)) | asked
    kinds = {
        kind: before.get(kind.lower(), {}) | {"devices": None} | own for kind, own in asked.items()
    }
    new = fields | changes | ({"kinds": kinds} if kinds else {})
    if "slurm_env" in fields:
        new["slurm_env"] = overruled(fields["slurm_env"], changes)
    return new
