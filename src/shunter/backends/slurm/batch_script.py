"""The script that Slurm insists on, around the command of a job that the service submits."""

from math import ceil

from shunter.backends.launch import Launch
from shunter.formats.jobs.description import Recipient
from shunter.formats.jobs.values import RUN_TOKEN

NOT_FOUND = "shunter: command not found"

_HEAD = f"""#!/bin/sh
command -v -- "$SHUNTER_WORD_0" >/dev/null || {{ echo '{NOT_FOUND}' >&2; exit 127; }}
"""

_ON_EACH_NODE = """export MASTER_ADDR="$SLURMD_NODENAME" PET_MASTER_ADDR="$SLURMD_NODENAME"
exec srun --ntasks-per-node=1 --kill-on-bad-exit --export=ALL /bin/sh -c '
export NODE_RANK="$SLURM_NODEID" PET_NODE_RANK="$SLURM_NODEID"
[ -z "$RANK" ] || export RANK="$SLURM_NODEID"
export PET_NPROC_PER_NODE="${{SLURM_GPUS_ON_NODE:-$PET_NPROC_PER_NODE}}"
exec "$@"' rank {command}
"""

# Unless Slurm tracks processes by cgroup, it loses those that detach, and they keep their GPUs.
_THEN_SWEEP = """trap : TERM INT HUP QUIT USR1 USR2 ALRM XCPU
({token}="$SHUNTER_RUN_NAME"; export {token}; exec {command})
code=$? tenths={tenths} PATH=/usr/bin:/bin
strays() {{ grep -lsxzF "{token}=$SHUNTER_RUN_NAME" /proc/[0-9]*/environ | cut -d/ -f3; }}
left=$(strays)
[ -z "$left" ] || kill -s TERM $left 2>/dev/null
while [ -n "$left" ]; do
    [ $((tenths -= 1)) -gt 0 ] || kill -s KILL $left 2>/dev/null
    sleep 0.1
    left=$(strays)
done
exit $code
"""


def batch_script(
    words: list[str], launch: Launch, nodes: int, run_name: str
) -> tuple[str, dict[str, str]]:
    """With the variables that it reads. The words travel in those, so no shell parses one."""
    variables = {f"SHUNTER_WORD_{at}": word for at, word in enumerate(words)}
    command = " ".join(f'"${name}"' for name in variables)
    if nodes > 1:
        body = _ON_EACH_NODE.format(command=command)
    elif launch.job.recipient is Recipient.COMMAND:
        body = f"exec {command}\n"
    else:
        body = _THEN_SWEEP.format(
            token=RUN_TOKEN, command=command, tenths=ceil(launch.job.grace_s * 10)
        )
    return _HEAD + body, variables | {"SHUNTER_RUN_NAME": run_name}
