"""The sbatch call, and its script, for one run of a job that was submitted to the service."""

import inspect
import os
import re
import shlex
import sys
from base64 import b64decode
from collections.abc import Mapping, Sequence
from math import ceil, inf
from pathlib import Path
from zlib import crc32

from shunter.backends.launch import Launch
from shunter.backends.local.identity import is_another
from shunter.backends.local.rendezvous import LOOPBACK, PORTS, Rendezvous, inheritable
from shunter.backends.slurm import gpu_use, supervisor
from shunter.backends.slurm.comments import SubmittedComment
from shunter.backends.slurm.parking import PARKED_UNTIL
from shunter.backends.slurm.programs import Call
from shunter.backends.slurm.supervisor import STOPPED_STATUS
from shunter.backends.slurm.use_reader import use_file
from shunter.formats.jobs.description import Recipient
from shunter.formats.jobs.values import RUN_TOKEN
from shunter.formats.slurm.gres import UNTYPED
from shunter.model.commands import Start
from shunter.terminal import relay

NOT_FOUND = "shunter: command not found"

_WOULD_DIRECT_SBATCH = re.compile(r"(SBATCH|LD)_[A-Za-z0-9_]+")
_SRUN = re.compile(rb"(?m)^[^#\n]*\bsrun\b")
_BEYOND_SLURMS_IDS = 10**9
_NOT_SLURMS_TO_SET = re.compile(r"SLURM_(ARRAY_[A-Z_]+|SUBMIT_(DIR|HOST)|JOB_NAME|RESTART_COUNT)")

# The copy lies beside the original, so that it finds its neighbours. The service removes it.
_COPY_SCRIPT = """\
(umask 077; base64 -d >"$SHUNTER_COPY" && chmod 700 "$SHUNTER_COPY") 2>/dev/null <<. &&
{base64}
.
SHUNTER_WORD_{position}=$SHUNTER_COPY
"""

_FIND_COMMAND = f"""\
command -v -- "$SHUNTER_WORD_0" >/dev/null || {{ echo '{NOT_FOUND}' >&2; exit 127; }}
"""

_RELAY = """\
"$([ -x "$SHUNTER_PYTHON" ] && echo "$SHUNTER_PYTHON" || echo python3)" -ISc \\
'import os; exec(os.environ.pop("SHUNTER_RELAY"))'"""

_FIRST_NODE = 'export MASTER_ADDR="$SLURMD_NODENAME" PET_MASTER_ADDR="$SLURMD_NODENAME"\n'

_ON_EACH_NODE = """trap 'exit {stopped}' WINCH
srun --ntasks-per-node=1 --kill-on-bad-exit --export=ALL /bin/sh -c {as_rank} rank {script} "$@"
"""

# A rank that fails has srun end the others, which must not happen while they save.
# srun then gives the highest status, which should be that of the rank that failed.
_AS_RANK = """export NODE_RANK="$SLURM_NODEID" PET_NODE_RANK="$SLURM_NODEID"
[ -z "$RANK" ] || export RANK="$SLURM_NODEID"
export PET_NPROC_PER_NODE="${SLURM_GPUS_ON_NODE:-$PET_NPROC_PER_NODE}"
trap 'exit 0' WINCH
trap 'exit 1' TERM
script=$1
shift
/bin/sh -c "$script" rank "$@"
"""

_SUPERVISED = """if "$SHUNTER_PYTHON" -Ic 'from {module} import STOPPED_STATUS' 2>/dev/null; then
    exec "$SHUNTER_PYTHON" -Im {module} {signal} {grace_s} {warn_s} {recipient} "$@"
fi
"""

# For a node without Shunter. Unless Slurm tracks processes by cgroup, it loses those that
# detach, and they keep their GPUs.
_UNSUPERVISED = """trap : TERM INT HUP QUIT USR1 USR2 ALRM XCPU
stopped=
trap 'stopped={stopped}' WINCH
all() {{
    PATH=/usr/bin:/bin
    grep -lsxzF "{token}=$SHUNTER_RUN_NAME $$" /proc/[0-9]*/environ | cut -d/ -f3
}}
topmost() {{
    for each in $(all); do /bin/grep -qsx "PPid:.$$" /proc/$each/status && echo $each; done
}}
(trap 'kill -{signal} $({chosen}); exit' WINCH
while kill -0 $$; do /bin/sleep 1 & wait; done) >/dev/null 2>&1 &
listener=$!
[ {warn_s} = 0 ] || {{
    (/bin/sleep {warn_s}; kill -{signal} $({chosen})) >/dev/null 2>&1 &
    listener="$listener $!"
}}
({token}="$SHUNTER_RUN_NAME $$"; export {token}; exec "$@")
code=${{stopped:-$?}} tenths={tenths} left=$(all) PATH=/usr/bin:/bin
kill -s TERM $listener $left 2>/dev/null
while [ -n "$left" ]; do
    [ $((tenths -= 1)) -gt 0 ] || kill -s KILL $left 2>/dev/null
    sleep 0.1
    left=$(all)
done
exit $code
"""


def log_path(start: Start, launch: Launch) -> Path:
    """In the job's own folder, as the state folder may be on no compute node."""
    if start.sample is not None:
        return launch.workdir / f"shunter-{start.job_id}-sample.out"
    return launch.workdir / (launch.log or f"shunter-{start.job_id}.out")


def sbatch(
    start: Start,
    launch: Launch,
    nodes: Sequence[str],
    partition: str,
    comment: SubmittedComment,
    most_s: float = inf,
    excluded: Sequence[str] = (),
    variables: Mapping[str, str] = {},
) -> Call:
    """The job is submitted parked, so a second copy after an unanswered call never runs.

    Without `nodes`, Slurm chooses them.
    """
    run_name, hosts = f"{comment.origin} {comment.run}", len(start.config.parts)
    config, env = start.config, environment(start, launch, run_name)
    is_whole = start.sample is None
    tasks = 1 if starts_on_each_node(start, launch) else max(launch.job.slurm_tasks, hosts)
    truncates = launch.job.truncate and is_whole and not launch.restarts
    options: dict[str, object] = {
        "--job-name": f"shunter-{start.job_id}",
        "--comment": comment,
        "--begin": PARKED_UNTIL,
        "--partition": partition,
        "--nodes": hosts,
        "--nodelist": ",".join(nodes),
        "--exclude": ",".join(excluded),
        "--ntasks": tasks > 1 and tasks,
        "--cpus-per-task": max(ceil(config.cpu_milli / 1000) // ceil(tasks / hosts), 1),
        "--mem": config.memory_mib and f"{config.memory_mib}M",
        "--chdir": launch.workdir,
        "--output": _literal(str(log_path(start, launch))),
        "--error": is_whole and launch.error_log and _literal(str(launch.error_log)),
        "--input": launch.input and _literal(str(launch.input)),
        "--open-mode": "truncate" if truncates else "append",
        "--account": env.get("SBATCH_ACCOUNT"),
        "--qos": env.get("SBATCH_QOS"),
    }
    kind = "" if config.kind == UNTYPED else f"{config.kind}:"
    if len(set(config.parts)) > 1:
        options["--gpus"] = f"{kind}{config.devices}"
    elif config.devices:
        options["--gres"] = f"gpu:{kind}{config.parts[0]}"
    options["--time"] = limit_minutes(start, launch, most_s)
    given = [f"{option}={value}" for option, value in options.items() if value]
    user = launch.user if is_another(launch.user) else None
    # The command's words travel in variables, so no shell parses one.
    words = {f"SHUNTER_WORD_{at}": word for at, word in enumerate(launch.arguments(start.sample))}
    late = {name: env.pop(name) for name in list(env) if _WOULD_DIRECT_SBATCH.fullmatch(name)}
    head, own = _head(start, launch, run_name, late)
    command = " ".join(f'"${name}"' for name in words)
    if launch.job.terminal:
        own["SHUNTER_RELAY"], command = inspect.getsource(relay), f"{_RELAY} {command}"
    script = head + _FIND_COMMAND * (not launch.job.terminal) + _body(command, start, launch)
    return Call(
        ("sbatch", "--parsable", "--no-requeue", "--kill-on-invalid-dep=yes", *given),
        script,
        env | dict(variables) | words | own,
        user=user,
    )


def limit_minutes(start: Start, launch: Launch, most_s: float) -> int | None:
    if (left_s := launch.time_left_s(start)) is None:
        return None
    return max(ceil(min(left_s + launch.job.effective_grace_s, most_s) / 60), 1)


def script_copy(start: Start, launch: Launch, run_name: str) -> Path | None:
    script = launch.script(start.sample)
    job = run_name.partition(" ")[0]
    return script and script.original.with_name(script.copy_name(job))


def _head(
    start: Start, launch: Launch, run_name: str, late: dict[str, str]
) -> tuple[str, dict[str, str]]:
    """It sets the `late` variables. With those that it reads."""
    head, variables = "#!/bin/sh\n", {}
    if launch.job.umask is not None:
        head += f"umask {launch.job.umask:03o}\n"
    # Slurm sees each task as a job by itself, and would overwrite these.
    for name, value in launch.slurm_variables().items():
        if value is not None and _NOT_SLURMS_TO_SET.fullmatch(name):
            late = late | {name: str(value)}
    if launch.array and "SLURM_ARRAY_JOB_ID" in late:
        # Given to the real scancel, the array's own number would name some other job.
        late["SLURM_ARRAY_JOB_ID"] = str(_BEYOND_SLURMS_IDS + int(launch.array.array_id))
    for name, text in late.items():
        head += f'export {name}="$SHUNTER_{name}"\n'
        variables[f"SHUNTER_{name}"] = text
    if script := launch.script(start.sample):
        head += _COPY_SCRIPT.format(base64=script.base64, position=script.position)
        variables["SHUNTER_COPY"] = str(script_copy(start, launch, run_name))
    return head, variables


def starts_on_each_node(start: Start, launch: Launch) -> bool:
    """A script that calls srun starts its ranks itself."""
    script = launch.script(start.sample)
    return len(start.config.parts) > 1 and not (script and _SRUN.search(b64decode(script.base64)))


def _body(command: str, start: Start, launch: Launch) -> str:
    ahead_s = launch.job.warn_ahead_s or inf
    grace_s, recipient = launch.job.effective_grace_s, launch.job.recipient
    script = (_SUPERVISED + _UNSUPERVISED).format(
        module=supervisor.__name__,
        signal=int(launch.stop_signal),
        grace_s=grace_s,
        warn_s=round(max((launch.time_left_s(start) or 0) - ahead_s, 0), 3) or 0,
        tenths=ceil(grace_s * 10),
        recipient=recipient,
        chosen="all" if recipient is Recipient.TREE else "topmost",
        token=RUN_TOKEN,
        stopped=STOPPED_STATUS,
    )
    if launch.job.slurm_env is None:
        # Lightning would take its ranks to have been started already.
        script = f"unset SLURM_NTASKS\n{script}"
    if starts_on_each_node(start, launch):
        script = _ON_EACH_NODE.format(
            as_rank=shlex.quote(_AS_RANK), script=shlex.quote(script), stopped=STOPPED_STATUS
        )
    return f"set -- {command}\n{_FIRST_NODE * (len(start.config.parts) > 1)}{script}"


def environment(start: Start, launch: Launch, run_name: str) -> dict[str, str]:
    base = inheritable(launch.job.env)
    # A job that is submitted from within one of Slurm's must not take on its allocation.
    own = {name: text for name, text in base.items() if not name.startswith(("SLURM", "SRUN_"))}
    port = PORTS[crc32(run_name.encode()) % len(PORTS)]
    ranks = Rendezvous(LOOPBACK, port).variables(start, 0)
    given = launch.variables(start) | {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "PWD": launch.workdir,
        gpu_use.VARIABLE: use_file(launch, run_name.partition(" ")[0]),
        "SHUNTER_PYTHON": sys.executable,
        "SHUNTER_RUN_NAME": run_name,
        "SLURM_CONF": os.getenv("SLURM_CONF"),
    }
    env = {**launch.defaults(), **own, **ranks, **launch.job.extra_env, **given}
    return {name: str(value) for name, value in env.items() if value is not None}


def _literal(path: str) -> str:
    """Slurm expands percent signs, unless the name has a backslash, which it then removes."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")
