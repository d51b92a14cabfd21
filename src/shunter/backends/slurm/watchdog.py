"""A waiting job that hands the others back, unless a service keeps putting it off.

Its comment names that service, so it is also the lease that keeps a second one from steering.
"""

import logging
import os
import re
import secrets
import shlex
import shutil
import socket
import time
from collections.abc import Iterable, Sequence
from math import ceil
from pathlib import Path
from typing import NamedTuple

from shunter.backends.site import LeadershipLost
from shunter.backends.slurm.changes import Series, cancel
from shunter.backends.slurm.comments import WATCHDOG
from shunter.backends.slurm.hand_back import script
from shunter.backends.slurm.poller import PendingChanges, SlurmState, carry_out
from shunter.backends.slurm.programs import Call, Programs, SlurmError
from shunter.backends.slurm.queue import SlurmJob
from shunter.model.errors import InputError

RENEWALS = 4
"""In the time after which it would run."""

_MINUTES = 5
_TRIAL_S = 5.0
"""By default Slurm looks at a new job within three seconds."""
_BARRED = re.compile(r"QOSMin|PerJob|Invalid|NotAllowed|Partition(Config|TimeLimit|NodeLimit)")
"""Of the reasons for which a job waits, those that do not pass."""
# Jobs may still opt in after the service has gone, so it comes round again and again.
_SCRIPT = """#!/bin/sh
timeout {seconds} sh -c {hand_back}
until scontrol requeue "$SLURM_JOB_ID"; do sleep 2; done
sleep 20
"""
_GUARD = """#!/bin/sh
form='--Format=State:0 ,RestartCnt:0 ,Comment:0'
until seen=$(squeue --noheader --states=all --jobs={job} "$form"); do sleep 2; done
case $seen in
    "COMPLETED {attempt} "*"; signalled {attempt}"* | "FAILED {attempt} "*"; signalled {attempt}"*)
        scontrol requeue {job} ;;
esac
"""

_log = logging.getLogger("shunter.decisions")


class _Lease(NamedTuple):
    """What a watchdog's comment says."""

    job: SlurmJob
    machine: str
    token: str
    until_s: int


class Watchdog:
    """Keeps one such job waiting for as long as the service reads Slurm."""

    def __init__(self, after_s: float, options: Sequence[str]) -> None:
        self._after_s, self._options, self._token = after_s, options, secrets.token_hex(4)
        # Within one network namespace the steering lock shows whether an earlier service lives.
        self._machine = f"{socket.gethostname()}/{Path('/proc/self/ns/net').stat().st_ino}"
        self._job, self._asked_s, self._tries = "", 0.0, 0
        self._partitions = ""

    def post(self, programs: Programs, polled: SlurmState) -> None:
        """Before anything is steered. Raises InputError."""
        if rival := self._rival(_leases(polled.entries.values()), None):
            raise InputError(f"{rival}; stop it, or leave out --no-shadow")
        cause = ""
        for partitions in _partition_choices(polled):
            try:
                if polled.rules.config.enforces_limits:
                    self._try_out(programs, partitions)
                programs.run(self._submission(partitions))
                return
            except SlurmError as error:
                cause = cause or str(error)
        raise InputError(
            f"Slurm refuses the job that would hand jobs back if the service died ({cause});"
            " give the options of sbatch that it needs with --watchdog-options"
        )

    def review(self, polled: SlurmState) -> Series:
        """Raises LeadershipLost."""
        leases = _leases(polled.entries.values())
        waiting = (it for it in leases if it.job.is_pending and not it.job.is_held)
        own = next((it for it in waiting if it.token == self._token), None)
        if rival := self._rival(leases, own):
            raise LeadershipLost(rival)
        self._job = own.job.id if own else ""
        self._partitions = own.job.request.partitions if own else self._partitions
        # Each request differs from the last, so nothing else would slow down one that fails.
        may_ask = time.monotonic() >= self._asked_s + self._after_s / RENEWALS / 2
        if not own:
            if not may_ask:
                return []
            _log.warning({"event": "watchdog_missing"})
            choices, self._tries = _partition_choices(polled), self._tries + 1
            return [self._submission(choices[(self._tries - 1) % len(choices)])]
        self._tries = 0
        others = [it.job.id for it in leases if it is not own and it.job.uid == os.geteuid()]
        series = [Call(("scancel", *others))] if others else []
        left_s = min(own.until_s, own.job.begin_s) - time.time()
        if may_ask and left_s < self._after_s * (1 - 1 / RENEWALS):
            self._asked_s = time.monotonic()
            begin = f"StartTime=now+{ceil(self._after_s)}"
            series.insert(0, self._update(f"Comment={self._comment(self._after_s)}", begin))
        return series

    def review_guards(
        self, polled: SlurmState, pending: PendingChanges, told: Iterable[SlurmJob]
    ) -> None:
        """A job that exits on its signal is soon forgotten, and the watchdog may find no core.

        So one more waits for that exit, and gets the cores that it frees.
        """
        own = (it for it in polled.entries.values() if it.uid == os.geteuid() and not it.ending)
        guards = {it.lease: it for it in own if it.lease.startswith("for ")}
        signalled = (it for it in polled.entries.values() if it.is_signalled and not it.is_pending)
        wanted = {f"for {it.id}#{it.restarts}": it for it in (*told, *signalled)}
        for name, entry in wanted.items():
            if name not in guards and entry.is_active:
                text = _GUARD.format(job=entry.id, attempt=entry.restarts)
                options = f"--dependency=afterany:{entry.id}", f"--comment={WATCHDOG} {name}"
                pending.want(name, [self._sbatch(self._partitions, text, *options)])
        for name, guard in guards.items():
            if name not in wanted and guard.is_pending:
                pending.want(guard.id, cancel(guard, even_if_begun=True))

    def resign(self) -> Series:
        """Another machine may then take over at once."""
        return [self._update(f"Comment={self._comment(-time.time())}")] if self._job else []

    def _rival(self, leases: list[_Lease], own: _Lease | None) -> str:
        """Root's service steers everybody's jobs. Of two alike, the first to come stays."""
        for each in leases:
            if each.until_s <= time.time() or each.token == self._token:
                continue
            is_first = not own or int(each.job.id) < int(own.job.id)
            if each.job.uid != os.geteuid() or (is_first and each.machine != self._machine):
                host, left_s = each.machine.rpartition("/")[0], each.until_s - time.time()
                return (
                    f"a service on {host} already steers these jobs"
                    f" (if it has died, that ends in {left_s:.0f} s)"
                )
        return ""

    def _try_out(self, programs: Programs, partitions: str) -> None:
        """Slurm accepts jobs that a limit bars for ever, and says so only once they are due."""
        job = (
            programs.run(self._sbatch(partitions, "#!/bin/sh\n", "--parsable"))
            .strip()
            .split(";")[0]
        )
        asking = "squeue", "--noheader", "--states=all", "--format=%T %r", f"--jobs={job}"
        until_s = time.monotonic() + _TRIAL_S
        try:
            while (
                reason := programs.read(*asking).strip()
            ) == "PENDING None" and time.monotonic() < until_s:
                time.sleep(0.5)
        finally:
            carry_out(programs, [Call(("scancel", job))])
        if _BARRED.search(reason):
            raise SlurmError(reason)

    def _submission(self, partitions: str) -> Call:
        self._asked_s, hand_back = time.monotonic(), shlex.quote(script(for_good=False))
        text = _SCRIPT.format(seconds=60 * _MINUTES - 60, hand_back=hand_back)
        own = f"--begin=now+{ceil(self._after_s)}", f"--comment={self._comment(self._after_s)}"
        return self._sbatch(partitions, text, *own)

    def _sbatch(self, partitions: str, text: str, *own: str) -> Call:
        options = (
            *(f"--job-name={WATCHDOG}", f"--time={_MINUTES}", "--mem=256M", "--requeue"),
            *("--chdir=/", "--output=/dev/null"),
            *([f"--partition={partitions}"] if partitions else []),
            *([] if os.geteuid() else ["--priority=TOP"]),
        )
        programs = Path(shutil.which("scontrol") or "/usr/bin/scontrol").absolute().parent
        env = {"PATH": f"{programs}:/usr/local/bin:/usr/bin:/bin"}
        return Call(("sbatch", *options, *self._options, *own), text, env)

    def _comment(self, for_s: float) -> str:
        return f"{WATCHDOG} {self._machine} {self._token} {max(round(time.time() + for_s), 0)}"

    def _update(self, *fields: str) -> Call:
        return Call(("scontrol", "update", f"JobId={self._job}", *fields))


def _partition_choices(polled: SlurmState) -> list[str]:
    """All in which it preempts nobody, and then each alone, as some sites refuse the list."""
    masks, rules = polled.fleet.partitions, polled.rules
    tiers = {name: rules.partition(name).number("PriorityTier") for name in masks}
    names = [
        name
        for name in masks
        if not rules.config.preempts_by_partition
        or not any(masks[name] & masks[other] and tiers[other] < tiers[name] for other in masks)
    ]
    return list(dict.fromkeys([",".join(names), *names]))


def _leases(jobs: Iterable[SlurmJob]) -> list[_Lease]:
    """Oldest first. Anyone can write any comment, so only root's and this user's count."""
    leases = []
    for job in jobs:
        if job.lease and job.uid in (0, os.geteuid()) and job.id.isdecimal() and not job.ending:
            match job.lease.split():
                case [machine, token, until] if until.isdecimal():
                    leases.append(_Lease(job, machine, token, int(until)))
    return sorted(leases, key=lambda each: int(each.job.id))
