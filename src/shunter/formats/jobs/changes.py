"""What `update` and `rerun` change in a job's description."""

from shunter.formats.jobs.values import Fields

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
    """A kind that is asked for again keeps its own command."""
    before = {kind.lower(): own for kind, own in fields.get("kinds", {}).items()}
    kinds = {
        kind: before.get(kind.lower(), {}) | {"devices": None} | own
        for kind, own in changes.get("kinds", {}).items()
    }
    return fields | changes | ({"kinds": kinds} if kinds else {})
