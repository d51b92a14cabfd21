"""The jobs of `shunter submit`. They wait in the service, and each run is one job of Slurm's."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import BinaryIO

from shunter.backends.launch import Launch, User
from shunter.backends.local.identity import read_as, remove_as
from shunter.backends.local.logs import LogFolder
from shunter.backends.slurm import changes
from shunter.backends.slurm.admission import Admission
from shunter.backends.slurm.poller import PendingChanges, SlurmState
from shunter.backends.slurm.queue import Ending, SlurmJob
from shunter.backends.slurm.runs import FORGOTTEN, TIMED_OUT, SlurmRun, SlurmRuns, verdict
from shunter.backends.slurm.sbatch import (
    NOT_FOUND,
    log_path,
    sbatch,
    script_copy,
    starts_on_each_node,
)
from shunter.backends.slurm.supervisor import STOP
from shunter.formats.jobs.description import Recipient
from shunter.model.events import Outcome

_MISSING = 127
_SIGNAL_TRIES = 3
_REMEMBERED_S = 60.0
"""Slurm lists an ended job for longer, so one that vanishes sooner was lost by its controller."""


@dataclass(eq=False, slots=True, kw_only=True)
class SubmittedRun(SlurmRun):
    """A run for which the service calls sbatch itself."""

    launch: Launch
    seen_s: float = -inf
    """When Slurm last listed it."""
    is_warned: bool = False
    """Whether its signal has been asked for."""

    @property
    def name(self) -> str:
        return f"{self.origin} {self.start.run_id}"


class SubmittedJobs:
    """Submits, releases and stops each SubmittedRun, and keeps its Slurm id and its log's path."""

    def __init__(
        self, runs: SlurmRuns, pending: PendingChanges, state: Path, start_timeout_s: float
    ) -> None:
        self.origins: set[str] = set()
        self.entries: dict[str, SlurmJob] = {}
        """By origin, those of the live runs."""
        self.standing: dict[str, tuple[str, str]] = {}
        """By user, the account and the QOS that Slurm last gave such a run."""
        self._runs, self._pending, self._start_timeout_s = runs, pending, start_timeout_s
        self._ids, self._logs = state / "slurm-runs", state / "slurm-logs"

    def recover(self, run: SlurmRun) -> None:
        with suppress(OSError):
            record = (self._ids / str(run.start.run_id)).read_text()
            run.slurm_id, _, run.error = record.partition(" ")

    def acknowledge(self, run_id: int) -> None:
        with suppress(OSError):
            (self._ids / str(run_id)).unlink()

    def review(self, polled: SlurmState, admission: Admission, partition: str) -> None:
        named, self.entries = defaultdict[str, list[SlurmJob]](list), {}
        for entry in polled.entries.values():
            if entry.run_name:
                named[entry.run_name].append(entry)
        for run in [each for each in self._runs.live.values() if isinstance(each, SubmittedRun)]:
            uid = run.launch.user.uid if run.launch.user else os.geteuid()
            own = (each for each in named[run.name] if each.uid == uid)
            if found := next((each for each in own if run.slurm_id in ("", each.id)), None):
                self.entries[run.origin], run.seen_s = found, time.monotonic()
                self.standing[found.user] = found.account, found.qos
                if found.is_pending and not run.error:
                    nodes = polled.fleet.mask(",".join(run.assigned))
                    run.error = admission.admit(found, run.start.config, nodes)
                self._review_listed(run, found, polled)
            else:
                self._review_unlisted(run, polled, partition)
        for name, entries in named.items():
            origin = name.partition(" ")[0]
            for entry in entries if origin in self.origins else ():
                if entry.is_parked and entry is not self.entries.get(origin):
                    self._pending.want(entry.id, changes.cancel(entry))

    def open_log(self, job_id: str, log: Path | None, user: User | None) -> BinaryIO:
        """From any thread."""
        if (link := self._logs / job_id).is_symlink():
            return read_as(user, link.readlink())
        # It may have run on one server, before this state folder served a cluster.
        return LogFolder(self._logs.with_name("logs")).open(job_id, log, user)

    def _review_unlisted(self, run: SubmittedRun, polled: SlurmState, partition: str) -> None:
        name, runs = run.name, self._runs
        is_dropped = time.monotonic() < run.seen_s + _REMEMBERED_S
        if ending := polled.endings.get(run.slurm_id):
            self._end(run, ending)
        elif run.was_told:
            runs.finish(run, Outcome.STOPPED)
        elif (run.slurm_id and (run.began_s or not is_dropped)) or not run.launch.may_begin:
            runs.finish(run, Outcome.LOST, FORGOTTEN)
        elif run.slurm_id or run.is_recovered:
            runs.finish(run, Outcome.NOT_STARTED, "the service or Slurm was restarted")
        else:
            most_s = polled.rules.partition(partition).longest_s
            series = [sbatch(run.start, run.launch, list(run.assigned), partition, name, most_s)]
            if self._pending.tries(name, series):
                cause = self._pending.failure(name) or "Slurm does not list it"
                runs.finish(run, Outcome.NOT_STARTED, cause)
            else:
                self._pending.want(name, series)

    def _review_listed(self, run: SubmittedRun, entry: SlurmJob, polled: SlurmState) -> None:
        if not run.slurm_id:
            self._record(run, entry)
        if entry.ending:
            self._end(run, entry.ending)
        elif entry.is_active:
            self._runs.note_running(run, entry)
            if entry.state != "COMPLETING":
                self._pending.want(entry.id, self._next_while_running(run, entry, polled))
        elif run.was_told or run.error:
            self._withdraw(run, entry)
        elif entry.is_parked:
            self._pending.want(entry.id, changes.release(entry))
        elif not entry.is_held:
            # To cancel a held one, and submit it again, would lift the hold.
            run.error = run.why_not_started(entry, polled, self._start_timeout_s)
            if run.error:
                self._withdraw(run, entry)

    def _withdraw(self, run: SlurmRun, entry: SlurmJob) -> None:
        """The record lets a later service tell this cancellation from an owner's."""
        with suppress(OSError):
            self._write(run.start.run_id, f"{entry.id} {run.error}")
        self._pending.want(entry.id, changes.cancel(entry))

    def _next_while_running(
        self, run: SubmittedRun, entry: SlurmJob, polled: SlurmState
    ) -> changes.Series:
        assert run.began_s
        job, left_s = run.launch.job, run.launch.time_left_s(run.start)
        # Slurm's limit is in whole minutes, and its start is cut to a whole second.
        is_over = left_s is not None and time.time() > run.began_s + 1 + left_s
        run.timed_out |= is_over and not run.was_told
        if not (run.was_told or run.timed_out) or entry.id not in polled.has_steps:
            return []
        is_sent = self._pending.has_worked(entry.id, run.warning)
        is_sent |= self._pending.tries(entry.id, run.warning) >= _SIGNAL_TRIES
        if (run.signalled_s or is_sent) and run.has_had_grace(job.effective_grace_s):
            return changes.cancel(entry)
        has_steps, run.is_warned = polled.has_steps[entry.id], True
        has_ranks = starts_on_each_node(run.start, run.launch)
        if has_steps and not has_ranks and job.recipient is Recipient.TREE:
            # They are the job's own. Its srun would answer a TERM by killing them.
            run.warning = [changes.send_signal(entry, run.launch.stop_signal, changes.STEPS)]
            return [] if run.signalled_s else run.warning
        # It is sent again and again, as a supervisor that is still starting ignores it.
        scopes = [changes.WHOLE_JOB] + [changes.STEPS] * (has_steps and has_ranks)
        calls = (changes.send_signal(entry, STOP, scope) for scope in scopes)
        run.warning = [call._replace(is_repeated=True) for call in calls]
        return run.warning

    def _end(self, run: SubmittedRun, ending: Ending) -> None:
        outcome, error = verdict(ending)
        is_cancelled = ending.state == "CANCELLED"
        if run.timed_out:
            outcome, error = Outcome.FAILED, TIMED_OUT
        elif run.was_told and (run.is_warned or run.is_recovered or is_cancelled):
            outcome, error = Outcome.STOPPED, ""
        elif is_cancelled and run.error:
            outcome, error = Outcome.NOT_STARTED, run.error
        elif ending.code == _MISSING and _says_not_found(run):
            error = f"command not found: {run.launch.arguments(run.start.sample)[0]}"
        elif ending.state == "FAILED" and _has_no_log(run):
            error += f", and left no log here; is {run.launch.workdir} shared with its node?"
        if copy := script_copy(run.start, run.launch, run.name):
            remove_as(run.launch.user, copy)
        self._runs.finish(run, outcome, error, ending)

    def _record(self, run: SubmittedRun, entry: SlurmJob) -> None:
        """Before its release: a run without this record has never begun, and can be tried again."""
        run.slurm_id = entry.id
        try:
            for folder in (self._ids, self._logs):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            self._write(run.start.run_id, entry.id)
            if run.start.sample is None:
                with suppress(FileExistsError):
                    (self._logs / run.start.job_id).symlink_to(log_path(run.start, run.launch))
        except OSError as error:
            run.error = f"cannot note its id in {self._ids}: {error.strerror}"

    def _write(self, run_id: int, record: str) -> None:
        with (self._ids / str(run_id)).open("w") as file:
            print(record, end="", file=file, flush=True)
            os.fsync(file.fileno())


def _has_no_log(run: SubmittedRun) -> bool:
    try:
        read_as(run.launch.user, log_path(run.start, run.launch)).close()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _says_not_found(run: SubmittedRun) -> bool:
    line = f"{NOT_FOUND}\n".encode()
    with suppress(OSError), read_as(run.launch.user, log_path(run.start, run.launch)) as file:
        file.seek(-len(line), os.SEEK_END)
        return file.read() == line
    return False
