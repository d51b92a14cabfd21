"""The sbatch call for one run of a job that was submitted to the service."""

import os
from math import ceil
from pathlib import Path
from zlib import crc32

from shunter.backends.launch import Launch
from shunter.backends.local.rendezvous import LOOPBACK, PORTS, Rendezvous, inheritable
from shunter.backends.slurm.batch_script import batch_script
from shunter.backends.slurm.comments import SUBMITTED
from shunter.backends.slurm.programs import Call
from shunter.backends.slurm.queue import PARKED_UNTIL
from shunter.formats.slurm.gres import UNTYPED
from shunter.model.commands import Start

_PASSED_ON = {"SBATCH_ACCOUNT": "--account", "SBATCH_QOS": "--qos"}


def log_path(start: Start, launch: Launch) -> Path:
    """In the job's own folder, as the state folder may be on no compute node."""
    if start.sample is not None:
        return launch.workdir / f"shunter-{start.job_id}-sample.out"
    return launch.workdir / (launch.log or f"shunter-{start.job_id}.out")


def sbatch(start: Start, launch: Launch, nodes: list[str], partition: str, run_name: str) -> Call:
    """The job is born parked, so a second copy after an unanswered call never runs."""
    config, words = start.config, launch.arguments(start.sample)
    env = _environment(start, launch, run_name)
    options: dict[str, object] = {
        "--job-name": f"shunter-{start.job_id}",
        "--comment": f"{SUBMITTED} {run_name}",
        "--begin": PARKED_UNTIL,
        "--partition": partition,
        "--nodes": len(nodes),
        "--nodelist": ",".join(nodes),
        "--cpus-per-task": max(ceil(config.cpu_milli / 1000), 1),
        "--mem": config.memory_mib and f"{config.memory_mib}M",
        "--chdir": launch.workdir,
        "--output": _literal(str(log_path(start, launch))),
        "--open-mode": "append",
        **{option: env.get(name) for name, option in _PASSED_ON.items()},
    }
    kind = "" if config.kind == UNTYPED else f"{config.kind}:"
    if len(set(config.parts)) > 1:
        options["--gpus"] = f"{kind}{config.devices}"
    elif config.devices:
        options["--gres"] = f"gpu:{kind}{config.parts[0]}"
    if (left_s := launch.time_left_s(start)) is not None:
        options["--time"] = max(ceil((left_s + launch.job.grace_s) / 60), 1)
    given = [f"{option}={value}" for option, value in options.items() if value]
    if launch.user and launch.user.uid != os.geteuid():
        given += [f"--uid={launch.user.uid}", f"--gid={launch.user.gid}"]
    script, variables = batch_script(words, launch, len(nodes), run_name)
    return Call(("sbatch", "--no-requeue", *given), script, env | variables)


def _environment(start: Start, launch: Launch, run_name: str) -> dict[str, str]:
    base = inheritable(launch.job.env)
    # A job that is submitted from within one of Slurm's must not take on its allocation.
    own = {name: text for name, text in base.items() if not name.startswith(("SLURM", "SRUN_"))}
    port = PORTS[crc32(run_name.encode()) % len(PORTS)]
    ranks = Rendezvous(LOOPBACK, port).variables(start, 0)
    ranks["PET_NPROC_PER_NODE"] = str(len(start.placement[0].devices) or 1)
    given = launch.variables(start) | {
        "PWD": launch.workdir,
        "SLURM_CONF": os.getenv("SLURM_CONF"),
    }
    env = {"PYTHONUNBUFFERED": "1", **own, **ranks, **launch.job.extra_env, **given}
    return {name: str(value) for name, value in env.items() if value is not None}


def _literal(path: str) -> str:
    """Slurm expands percent signs, unless the name has a backslash, which it then removes."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")
