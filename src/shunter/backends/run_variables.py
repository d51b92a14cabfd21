"""The variables that tell a run what it has been given, on any back end."""

from shunter.backends.launch import Launch, fraction_text
from shunter.model.commands import Start


def run_variables(start: Start, launch: Launch) -> dict[str, object]:
    """None stands for a variable that must not be set."""
    batch = launch.training.batch(start)
    return {
        "SHUNTER_ARRAY_JOB_ID": launch.array and launch.array.array_id,
        "SHUNTER_ARRAY_TASK_COUNT": launch.array and launch.array.tasks,
        "SHUNTER_ARRAY_TASK_ID": launch.array and launch.array.task_id,
        "SHUNTER_BATCH_SIZE": batch and batch.size,
        "SHUNTER_DEVICES": start.config.devices,
        "SHUNTER_JOB_ID": start.job_id,
        "SHUNTER_KIND": start.config.kind,
        "SHUNTER_PASSES": batch and batch.passes,
        "SHUNTER_RESTART_COUNT": launch.restarts,
        "SHUNTER_SAMPLE": start.sample and fraction_text(start.sample),
        "SHUNTER_STOP_SIGNAL": int(launch.stop_signal),
    }
