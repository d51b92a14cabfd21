"""What a Slurm script finds around it on a machine without Slurm."""

import os
import time
from importlib.resources import files
from pathlib import Path

from shunter.backends.launch import Launch
from shunter.formats.config.users import name_of
from shunter.model.commands import Start

ON_PATH = "on-path.bash"

_PROGRAMS = ("srun", "scontrol", "scancel")
_PUT_ON_PATH = b"""[[ :$PATH: == *":${BASH_SOURCE%/*}:"* ]] || PATH=${BASH_SOURCE%/*}:$PATH\n"""


def slurm_variables(
    start: Start, launch: Launch, rank: int, cpus: int, gpus: list[int]
) -> dict[str, object]:
    """None stands for one that is not set."""
    host, now_s, left_s = short_host_name(), int(time.time()), launch.time_left_s(start)
    # Scripts do sums with it, and each task of an array has its own.
    number = f"{launch.array.array_id}{launch.array.task_id:07}" if launch.array else start.job_id
    uid = launch.user.uid if launch.user else os.geteuid()
    return launch.slurm_variables() | {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), number),
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURMD_NODENAME"), host),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(start.placement)),
        **dict.fromkeys(("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"), cpus or 1),
        **dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID"), rank),
        "SLURM_LOCALID": 0,
        "SLURM_GPUS_ON_NODE": len(gpus) or None,
        "SLURM_JOB_GPUS": ",".join(map(str, gpus)) or None,
        "SLURM_JOB_START_TIME": now_s,
        "SLURM_JOB_END_TIME": None if left_s is None else now_s + int(left_s),
        "SLURM_JOB_UID": uid,
        "SLURM_JOB_USER": name_of(uid),
    }


def short_host_name() -> str:
    return os.uname().nodename.partition(".")[0]


def install_programs(folder: Path) -> Path:
    """Where every user can run them, which the package's own folder may not be. Raises OSError."""
    program = files(__package__).joinpath("slurm_programs.sh").read_bytes()
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    for name, text in {ON_PATH: _PUT_ON_PATH, **dict.fromkeys(_PROGRAMS, program)}.items():
        if not (path := folder / name).exists() or path.read_bytes() != text:
            (draft := folder / "draft").write_bytes(text)
            draft.chmod(0o755)
            draft.replace(path)
    return folder.absolute()
