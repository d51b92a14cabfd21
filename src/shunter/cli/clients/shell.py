"""`shunter shell`: a terminal, or one command in the foreground, on GPUs that the queue gives."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Annotated, Any, NoReturn

import typer

from shunter.backends.containers import with_wrappers
from shunter.cli.clients.connection import service, warn
from shunter.cli.clients.job_flags import Variables, read_job_flags, with_job_flags
from shunter.cli.clients.submit import assemble
from shunter.cli.options import require_linux
from shunter.formats.jobs.values import Fields
from shunter.formats.text.durations import brief
from shunter.model.errors import InputError
from shunter.remote import Client, ServiceError, Unreachable
from shunter.remote.client import Answer
from shunter.report.queue_tables import why_lines
from shunter.report.text import as_text
from shunter.terminal import JOINING_STEP, relay
from shunter.terminal.console import Console, converse, has_terminal

_ASK_EVERY_S, _WATCH_EVERY_S = 0.5, 5.0
_NOT_FOUND = 127
_JOINING_S = 10.0
_LEAVING_S = 15.0
_LAST_S = 300.0
"""So long before its time limit, a shell's user is told."""
_NOT_FOR_SHELLS = (
    *("image", "array", "throttle", "hold", "retries", "preemptible", "pack", "sample", "output"),
    *("key", "progress_pattern", "max_batch_per_device", "iteration_ms", "comm_ms", "collective"),
)


@with_job_flags(but=_NOT_FOR_SHELLS)
def shell(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[COMMAND...]", help="By default, your shell.")
    ] = None,
    join: Annotated[
        str | None, typer.Option("--join", metavar="JOB", help="Enter a running job of yours.")
    ] = None,
    env: Variables = None,
    **given: Any,
) -> None:
    """Open a shell on GPUs, or run one command there. They are given back when it ends."""
    require_linux("shell")
    # A closed standard stream would give its number to the next socket.
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(null)
    flags, words = read_job_flags(given), list(command or [os.environ.get("SHELL") or "/bin/sh"])
    if join == "":
        raise InputError("--join needs a job's id")
    if join and (flags or env):
        raise InputError("--join enters a job as it is, and takes no other option")
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    if not command:
        # An interactive shell ignores TERM.
        flags = {"name": "shell", "signal": "HUP"} | flags
    # The command itself will soon say whatever is wrong with it.
    fields = (
        {} if join else assemble(words, flags | {"terminal": True}, [], env or [], lambda _: None)
    )
    with service() as client:
        sys.exit(_join(client, join, words) if join else _open(client, fields))


def _open(client: Client, fields: Fields) -> int:
    backend = client.site()["backend"]
    if backend == "kubernetes":
        raise InputError("under Kubernetes, use `kubectl run -it` with Shunter's schedulerName")
    console = Console(from_other_nodes=backend == "slurm")
    fields["env"][relay.VARIABLE] = console.place
    # Slurm would leave an empty file for each shell.
    job = client.submit(**fields | {"output": os.devnull})["id"]
    try:
        if not (channel := _await_start(client, job, console)):
            return _outcome(client.status(job), has_begun=False)
        with _watching(job):
            code = converse(channel)
        channel.close()
        with suppress(ServiceError, TimeoutError):
            return _outcome(client.wait(job, _LEAVING_S), code)
        return 1 if code is None else code
    except BaseException:
        with suppress(ServiceError):
            client.cancel(job)
        raise


def _await_start(client: Client, job: str, console: Console) -> relay.Channel | None:
    """None if the job has ended without calling."""
    said = None
    while not (channel := console.answer(_ASK_EVERY_S)):
        with suppress(Unreachable):
            status = client.status(job)
            if status["exit_code"] is not None:
                return None
            if status["reason_type"] and status["reason_type"] != said:
                said = status["reason_type"]
                Thread(target=_say_why, args=(job,), daemon=True).start()
    return channel


def _say_why(job: str) -> None:
    """Its forecast may take seconds, in which the job may start."""
    with suppress(ServiceError), Client() as client:
        if (why := client.why(job))["reason"]:
            _tell(f"{why_lines(why)}\nCtrl-C gives up.")


@contextmanager
def _watching(job: str) -> Iterator[None]:
    """Tells the user where the shell is, and warns before it is ended."""
    is_over = Event()

    def news(status: Answer) -> dict[str, str]:
        left_s = (status["time_limit_s"] or float("inf")) - status["ran_s"]
        found = {"idle": status["warning"]}
        if left_s < min(_LAST_S, status["ran_s"]):
            advice = f"`shunter update {job} --time` gives it more"
            found[f"limit {status['time_limit_s']}"] = f"it has {brief(left_s)} left; {advice}"
        return {subject: words for subject, words in found.items() if words}

    def watch() -> None:
        told: dict[str, str] = {}
        with Client() as client:
            while not is_over.wait(_WATCH_EVERY_S):
                with suppress(ServiceError):
                    before, told = told, news(client.status(job))
                    for subject in told.keys() - before.keys():
                        _tell(f"\nshunter: job {job}: {as_text(told[subject])}")

    if has_terminal():
        _tell(f"shunter: this is job {job}; it gives its GPUs back when it ends")
    Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


def _tell(text: str) -> None:
    """The terminal may be raw."""
    with suppress(OSError):
        os.write(2, f"{text}\n".replace("\n", "\r\n" if os.isatty(2) else "\n").encode())


def _outcome(status: Answer, code: int | None = None, *, has_begun: bool = True) -> int:
    cause = status["error"]
    if not has_begun and status["exit_code"] == relay.UNREACHED:
        cause = "its node cannot reach this terminal; run `shell` on a machine of the cluster"
    elif not has_begun and status["exit_code"] == _NOT_FOUND:
        cause = "its node has neither Shunter nor python3, one of which a shell needs"
    if cause and (code is None or not cause.startswith("exit status")):
        warn(f"job {status['id']}: {cause}")
    return int(status["exit_code"])


def _join(client: Client, job: str, words: list[str]) -> int:
    console = Console(from_other_nodes=False)
    if (joined := client.join(job, words, console.place))["site_id"]:
        _become_srun(joined, words)
    end_s = time.monotonic() + _JOINING_S
    while not (channel := console.answer(_ASK_EVERY_S)):
        if time.monotonic() > end_s:
            raise InputError(f"job {job} does not reach this terminal; is it on this machine?")
    if (code := converse(channel)) is None:
        warn(f"job {job} is ending")
    return 128 + signal.SIGHUP if code is None else code


def _become_srun(joined: Answer, words: list[str]) -> NoReturn:
    """A job of `sbatch` has no known folder or variables, and gets the caller's."""
    if not (srun := shutil.which("srun")):
        raise InputError("joining takes Slurm's srun; use a machine of the cluster")
    step = [f"--jobid={joined['site_id']}", f"--job-name={JOINING_STEP}", "--overlap"]
    step += ["--nodes=1", "--ntasks=1", *["--pty"] * has_terminal()]
    env = dict(os.environ)
    if joined["env"]:
        step.append(f"--chdir={joined['workdir']}")
        own = {name: env[name] for name in ("TERM", "SLURM_CONF") if name in env}
        env = with_wrappers(joined["env"] | own)
    os.execve(srun, ["srun", *step, "--", *words], env)
