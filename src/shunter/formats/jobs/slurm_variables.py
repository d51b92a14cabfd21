"""The variables that sbatch(1) gives a script. None is set unless it is true of the job."""

import re
from collections.abc import Mapping
from itertools import pairwise

from shunter.formats.jobs.values import Fields

AT_LAUNCH = frozenset(
    f"SLURM{name}"
    for name in """
    _ARRAY_JOB_ID _ARRAY_TASK_COUNT _ARRAY_TASK_ID _CPUS_ON_NODE _GPUS_ON_NODE _JOBID
    _JOB_CPUS_PER_NODE _JOB_END_TIME _JOB_GPUS _JOB_ID _JOB_NAME _JOB_NODELIST _JOB_NUM_NODES
    _JOB_START_TIME _JOB_UID _JOB_USER _LOCALID _NNODES _NODEID _NODELIST _PROCID _RESTART_COUNT
    D_NODENAME
    """.split()  # noqa: SIM905
)
"""Those that the back end adds."""

_SETTINGS = ("SLURM_CONF", "SLURM_TIME_FORMAT")
_BY_OPTION = {
    "cpus_per_gpu": "SLURM_CPUS_PER_GPU",
    "cpus_per_task": "SLURM_CPUS_PER_TASK",
    "mib_per_cpu": "SLURM_MEM_PER_CPU",
    "mib_per_gpu": "SLURM_MEM_PER_GPU",
    "mib_per_node": "SLURM_MEM_PER_NODE",
    "SLURM_GPUS": "SLURM_GPUS",
    "SLURM_GPUS_PER_NODE": "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_TASK": "SLURM_GPUS_PER_TASK",
}


def describes_a_job(name: str) -> bool:
    """A job that is submitted from within another must not inherit such a variable."""
    return name.startswith(("SLURM_", "SLURMD_")) and name not in _SETTINGS


def from_options(given: Fields, tasks: int | None, flags: Fields) -> dict[str, str]:
    """`given` has what each option said, and `flags` what has overruled them."""
    variables = {name: given[key] for key, name in _BY_OPTION.items() if key in given}
    if tasks:
        variables |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), tasks)
    if "tasks_per_node" in given:
        variables["SLURM_NTASKS_PER_NODE"] = tasks
    variables["SLURM_TASKS_PER_NODE"] = tasks or 1
    return overruled(variables, {"array": given.get("array")} | flags)


def overruled(variables: Fields, flags: Fields) -> dict[str, str]:
    """A script's variables, once `flags` have changed what it asked for."""
    stale = {"cpus": "SLURM_CPUS", "memory_mib": "SLURM_MEM", "devices": "SLURM_GPUS"}
    prefixes = tuple(prefix for field, prefix in stale.items() if field in flags)
    variables = {name: it for name, it in variables.items() if not name.startswith(prefixes)}
    if flags.get("cpus"):
        variables["SLURM_CPUS_PER_TASK"] = max(int(flags["cpus"]) // tasks_in(variables), 1)
    if flags.get("memory_mib"):
        variables["SLURM_MEM_PER_NODE"] = flags["memory_mib"]
    if indexes := sorted(flags.get("array") or ()):
        steps = {after - before for before, after in pairwise(indexes)}
        variables["SLURM_ARRAY_TASK_STEP"] = steps.pop() if len(steps) == 1 else 1
        variables |= {"SLURM_ARRAY_TASK_MIN": indexes[0], "SLURM_ARRAY_TASK_MAX": indexes[-1]}
    return {name: str(value) for name, value in variables.items()}


def tasks_in(variables: Fields) -> int:
    tasks = str(variables.get("SLURM_NTASKS"))
    return int(tasks) if re.fullmatch(r"[1-9][0-9]{0,8}", tasks) else 1


def read_in(text: str) -> list[str]:
    """Those that a script reads without a default, and does not set itself."""
    read = set(re.findall(r"\$\{?(SLURMD?_\w+)\b(?!:?[-=+])", text))
    return sorted(read - set(re.findall(r"\b(SLURMD?_\w+)=", text)))


def unset_in(text: str, variables: Mapping[str, str], *, is_array: bool) -> list[str]:
    later = {name for name in AT_LAUNCH if is_array or "ARRAY" not in name}
    return [name for name in read_in(text) if name not in later and name not in variables]
