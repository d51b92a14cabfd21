"""Runs a submitted job's command on a node, and stops it as the service would on one server.

Slurm can only signal all of a job's processes alike. So they get one that programs ignore, and
this process passes the job's own signal to the program that can save.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from math import inf

import psutil

from shunter.backends.containers import command_to_end, with_wrappers
from shunter.backends.local.supervision.shutdown import Shutdown, adopt_orphans, warn_ahead
from shunter.backends.slurm import gpu_use

STOP = signal.SIGWINCH
STOPPED_STATUS = 128 + signal.SIGTERM
"""Many programs exit 0 once they have saved, so their own status would pass for the job's end."""

_OUTLIVED = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU")
"""Whoever sends one of these to the whole job has reached the command too."""
_AWAITED = (signal.SIGCHLD, STOP, signal.SIGTERM)
_STEP_S, _IDLE_S = 0.05, 0.5
_BEFORE_SLURM_KILLS_S = 20.0
"""Slurm's KILL follows its TERM by 30 s by default, and ends this process but no container."""


def supervise(
    number: int, grace_s: float, warn_s: float, *, whole_tree: bool, words: list[str]
) -> int:
    """Gives the command's exit status, as a shell would, once no process is left.

    It gives STOPPED_STATUS instead if the command was still running when it was told to stop,
    here or by TERM from outside.
    After `warn_s`, unless that is zero, the job gets its signal and runs on.
    """
    adopt_orphans()
    for name in _OUTLIVED:
        signal.signal(signal.Signals[f"SIG{name}"], lambda *_: None)
    told: list[bool] = []
    was_stopped = False
    signal.signal(STOP, lambda *_: told.append(True))
    arguments = ["/bin/sh", "-c", 'exec "$@"', "sh", *words]
    command = subprocess.Popen(arguments, env=with_wrappers(os.environ), close_fds=False)
    process, shutdown, code = psutil.Process(command.pid), None, 0
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    warn_at_s = time.monotonic() + (warn_s or inf)
    containers_end_s = inf
    with gpu_use.reporting(), suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == command.pid:
                code = command.returncode = os.waitstatus_to_exitcode(status)
                was_stopped |= not shutdown and _is_from_outside(
                    signal.sigtimedwait([signal.SIGTERM], 0)
                )
                if shutdown:
                    shutdown.note_exit()
                else:
                    (shutdown := Shutdown(grace_s, None)).end_leftovers()
            elif told and not shutdown:
                shutdown = Shutdown(grace_s, None)
                was_stopped |= shutdown.warn(number, process, whole_tree=whole_tree)
            elif not pid:
                if shutdown:
                    shutdown.advance()
                elif time.monotonic() >= warn_at_s:
                    warn_ahead(number, None if whole_tree else process)
                    # A second one might be taken as an order not to save.
                    warn_at_s, number = inf, signal.SIGTERM
                got = signal.sigtimedwait(_AWAITED, _STEP_S if shutdown else _IDLE_S)
                if got and got.si_signo == STOP:
                    told.append(True)
                if _is_from_outside(got):
                    was_stopped |= not shutdown
                    due_s = time.monotonic() + min(grace_s, _BEFORE_SLURM_KILLS_S)
                    containers_end_s = min(containers_end_s, due_s)
                if time.monotonic() >= containers_end_s:
                    _end_containers()
    _end_containers()
    if was_stopped:
        return STOPPED_STATUS
    return code if code >= 0 else 128 - code


def _end_containers() -> None:
    if ending := command_to_end(os.environ):
        subprocess.run(ending, check=False)


def _is_from_outside(got: signal.struct_siginfo | None) -> bool:
    """Whether it is TERM from Slurm or from init, and not from a script's `kill 0`."""
    if not got or got.si_signo != signal.SIGTERM:
        return False
    return any(got.si_pid == each.pid for each in psutil.Process().parents())


if __name__ == "__main__":
    _, signal_number, grace, warning, recipient, *command_words = sys.argv
    is_tree = recipient == "tree"
    sys.exit(
        supervise(
            int(signal_number),
            float(grace),
            float(warning),
            whole_tree=is_tree,
            words=command_words,
        )
    )
