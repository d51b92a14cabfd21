"""The jobs of `shunter submit`. They wait in the service, and each run is one job of Slurm's."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from math import inf
from pathlib import Path
from typing import BinaryIO

from shunter.backends.launch import User
from shunter.backends.local.identity import read_as, remove_as
from shunter.backends.local.logs import LogFolder
from shunter.backends.slurm import changes
from shunter.backends.slurm.admission import Admission
from shunter.backends.slurm.comments import ASIDE, SUBMITTED, SubmittedComment
from shunter.backends.slurm.hand_back import script
from shunter.backends.slurm.id_files import IdFiles, NotedId
from shunter.backends.slurm.poller import PendingChanges, SlurmState
from shunter.backends.slurm.programs import Call
from shunter.backends.slurm.queue import Ending, SlurmJob
from shunter.backends.slurm.runs import (
    FORGOTTEN,
    REMEMBERED_S,
    TIMED_OUT,
    SlurmRuns,
    SubmittedRun,
    verdict,
)
from shunter.backends.slurm.sbatch import (
    NOT_FOUND,
    limit_minutes,
    log_path,
    sbatch,
    script_copy,
    starts_on_each_node,
)
from shunter.backends.slurm.standbys import Standbys
from shunter.backends.slurm.supervisor import STOP, STOPPED_STATUS
from shunter.backends.slurm.use_reader import use_file
from shunter.formats.jobs.description import Recipient
from shunter.model.events import Outcome

_MISSING = 127
_SIGNAL_TRIES = 3
_TOLD, _SIGNALLED = ".told", ".signalled"
"""Notes that are made just as a run's supervisor is told to stop it, or its steps are signalled."""
_DELISTED_S = 300.0
"""An sbatch that was under way when its job ended has arrived by then."""


class SubmittedJobs:
    """Submits, releases and stops each SubmittedRun, and keeps its Slurm id and its log's path."""

    def __init__(
        self,
        runs: SlurmRuns,
        pending: PendingChanges,
        standbys: Standbys,
        state: Path,
        start_timeout_s: float,
    ) -> None:
        self.origins: set[str] = set()
        self.entries: dict[str, SlurmJob] = {}
        """By origin, those of the live runs."""
        self.standing: dict[str, tuple[str, str]] = {}
        """By user, the account and the QOS that Slurm last gave such a run."""
        self._runs, self._pending, self._start_timeout_s = runs, pending, start_timeout_s
        self._standbys = standbys
        self._ids, self._logs = IdFiles(state / "slurm-runs"), state / "slurm-logs"
        self._delisted_s: dict[str, float] = {}

    @property
    def slurm_ids(self) -> set[str]:
        return self._standbys.slurm_ids | {entry.id for entry in self.entries.values()}

    def recover(self, run: SubmittedRun) -> None:
        run.slurm_id, cause = self._ids.read(run.start.run_id)
        run.error, run.is_warned = cause or "", run.was_told and cause is not None
        is_limited = run.launch.time_left_s(run.start) is not None
        has_note = any(self._note(run, each).exists() for each in (_TOLD, _SIGNALLED))
        # It may have been updated just before the last service ended.
        run.has_new_limit = is_limited
        run.timed_out = is_limited and has_note and not run.was_told

    def acknowledge(self, run_id: int) -> None:
        for note in ("", _TOLD, _SIGNALLED):
            self._ids.remove(f"{run_id}{note}")

    def delist(self, origin: str) -> None:
        if origin in self.origins:
            self.origins.remove(origin)
            self._delisted_s[origin] = time.monotonic()

    def review(self, polled: SlurmState, admission: Admission, partition: str) -> None:
        named, self.entries = defaultdict[str, list[SlurmJob]](list), {}
        for entry in polled.entries.values():
            if entry.submitted:
                named[f"{entry.submitted.origin} {entry.submitted.run}"].append(entry)
        # A run that ends now stays in this, as the service has yet to say what becomes of its job.
        live = {
            it.start.job_id: it for it in self._runs.live.values() if isinstance(it, SubmittedRun)
        }
        for job_id, run in live.items():
            if run.was_told:
                self._note_warning(run, polled)
            if run.slurm_id and not run.is_recorded:
                self._record(run)
            if run.is_recorded and self._standbys.is_now(job_id, run):
                self._standbys.forget(job_id)
        self._standbys.review(polled, live)
        for job_id, run in live.items():
            if job_id in self._standbys.departed and not (run.began_s or run.error):
                run.error = "Slurm has started it meanwhile"
            if found := _listed(run, polled, named):
                self.entries[run.origin], run.seen_s = found, time.monotonic()
                self.standing[found.user] = found.account, found.qos
                if found.is_pending and not run.error:
                    nodes = polled.fleet.mask(",".join(run.assigned))
                    run.error = admission.admit(found, run.start.config, nodes)
                self._review_listed(run, found, polled)
            else:
                self._review_unlisted(run, polled, partition)
        self._standbys.replenish(polled, live, partition)
        self._review_strays(chain.from_iterable(named.values()))

    def open_log(self, job_id: str, log: Path | None, user: User | None) -> BinaryIO:
        """From any thread."""
        if (link := self._logs / job_id).is_symlink():
            return read_as(user, link.readlink())
        # It may have run on one server, before this state folder served a cluster.
        return LogFolder(self._logs.with_name("logs")).open(job_id, log, user)

    def _review_strays(self, entries: Iterable[SlurmJob]) -> None:
        """Second copies are cancelled. What a service with another store has left is Slurm's."""
        since_s = time.monotonic() - _DELISTED_S
        self._delisted_s = {key: at_s for key, at_s in self._delisted_s.items() if at_s > since_s}
        known, orphans = self.slurm_ids, []
        for entry in entries:
            if entry.submitted and entry.is_parked and entry.id not in known:
                if (origin := entry.submitted.origin) in self.origins or origin in self._delisted_s:
                    self._pending.want(entry.id, changes.cancel(entry))
                else:
                    orphans.append(entry.id)
        if orphans:
            self._pending.want(
                SUBMITTED, [Call(("sh", "-s"), script(for_good=False, only=orphans))]
            )

    def _review_unlisted(self, run: SubmittedRun, polled: SlurmState, partition: str) -> None:
        name, runs, start = run.name, self._runs, run.start
        is_dropped = time.monotonic() < run.seen_s + REMEMBERED_S
        if ending := polled.endings.get(run.slurm_id):
            self._end(run, ending)
        elif run.was_told:
            runs.finish(run, Outcome.STOPPED)
        elif run.error:
            runs.finish(run, Outcome.NOT_STARTED, run.error)
        elif (run.slurm_id and (run.began_s or not is_dropped)) or not run.launch.may_begin:
            runs.finish(run, Outcome.LOST, FORGOTTEN)
        elif run.slurm_id or run.is_recovered:
            runs.finish(run, Outcome.NOT_STARTED, "the service or Slurm was restarted")
        else:
            most_s = polled.rules.partition(partition).longest_s
            terms = (ASIDE,) * (start.sample is not None)
            comment = SubmittedComment(run.origin, str(start.run_id), terms)
            nodes, variables = list(run.assigned), run.turns.variables if run.turns else {}
            call = sbatch(start, run.launch, nodes, partition, comment, most_s, (), variables)
            series = [call._replace(output=self._ids.folder / str(start.run_id))]
            if self._pending.tries(name, series):
                self._standbys.make_room(_uid(run), failure := self._pending.failure(name))
                runs.finish(run, Outcome.NOT_STARTED, failure or "Slurm does not list it")
            else:
                self._pending.want(name, series)

    def _review_listed(self, run: SubmittedRun, entry: SlurmJob, polled: SlurmState) -> None:
        if not run.slurm_id:
            run.slurm_id = entry.id
            self._record(run)
        if entry.ending:
            self._end(run, entry.ending)
        elif entry.is_active:
            self._runs.note_running(run, entry)
            if entry.state != "COMPLETING":
                self._pending.want(entry.id, self._next_while_running(run, entry, polled))
        elif run.was_told or run.error:
            self._withdraw(run, entry)
        elif entry.is_parked:
            first = [] if run.start.sample else self._standbys.withdrawal(run.start.job_id)
            if first is not None:
                self._pending.want(entry.id, first + changes.release(entry))
        elif not entry.is_held:
            # To cancel a held one, and submit it again, would lift the hold.
            run.error = run.why_not_started(entry, polled, self._start_timeout_s)
            if run.error:
                self._withdraw(run, entry)

    def _withdraw(self, run: SubmittedRun, entry: SlurmJob) -> None:
        # The note lets a later service tell this cancellation from an owner's.
        with suppress(OSError):
            self._ids.write(run.start.run_id, NotedId(run.slurm_id, run.error))
        if not self._standbys.lacks(run.start.job_id):
            self._pending.want(entry.id, changes.cancel(entry))

    def _next_while_running(
        self, run: SubmittedRun, entry: SlurmJob, polled: SlurmState
    ) -> changes.Series:
        assert run.began_s
        job, left_s = run.launch.job, run.launch.time_left_s(run.start)
        # Slurm's limit is in whole minutes, and its start is cut to a whole second.
        is_over = left_s is not None and time.time() > run.began_s + 1 + left_s
        run.timed_out |= is_over and not run.was_told
        if not (run.was_told or run.timed_out):
            return self._new_limit(run, entry, polled)
        if entry.id not in polled.has_steps:
            return []
        if run.was_told and not run.is_warned and self._standbys.lacks(run.start.job_id):
            return []
        is_sent = self._pending.has_worked(entry.id, run.warning)
        is_sent |= self._pending.tries(entry.id, run.warning) >= _SIGNAL_TRIES
        if (run.signalled_s or is_sent) and run.has_had_grace(job.effective_grace_s):
            return changes.cancel(entry)
        has_steps = polled.has_steps[entry.id]
        has_ranks = starts_on_each_node(run.start, run.launch)
        if has_steps and not has_ranks and job.recipient is Recipient.TREE:
            # They are the job's own. Its srun would answer a TERM by killing them.
            if run.signalled_s:
                return []
            run.warning = [changes.send_signal(entry, run.launch.stop_signal, changes.STEPS)]
            note = _SIGNALLED
        else:
            # It is sent again and again, as a supervisor that is still starting ignores it.
            scopes = [changes.WHOLE_JOB] + [changes.STEPS] * (has_steps and has_ranks)
            calls = (changes.send_signal(entry, STOP, scope) for scope in scopes)
            run.warning = [call._replace(is_repeated=True) for call in calls]
            note = _TOLD
        can_tell = note == _TOLD and not self._note(run, _SIGNALLED).exists()
        unless = entry.id if can_tell and run.start.sample is None else ""
        for call in self._standbys.activation(run.start.job_id, unless) if run.was_told else ():
            run.warning[0] = call._replace(then=run.warning[0].words)
        run.warning[0] = run.warning[0]._replace(witness=self._note(run, note))
        return run.warning

    def _new_limit(self, run: SubmittedRun, entry: SlurmJob, polled: SlurmState) -> changes.Series:
        most_s = polled.rules.partition(entry.request.partitions).longest_s
        minutes = limit_minutes(run.start, run.launch, most_s)
        minutes = minutes or (None if most_s == inf else int(most_s // 60))
        run.has_new_limit &= entry.time_limit_s != (minutes and 60 * minutes)
        return changes.set_time_limit(entry, minutes) if run.has_new_limit else []

    def _note_warning(self, run: SubmittedRun, polled: SlurmState) -> None:
        """Only a supervisor can say whether its command has exited before the signal came."""
        entry = polled.entries.get(run.slurm_id)
        ending = entry.ending if entry else polled.endings.get(run.slurm_id)
        if ending and ending.state in changes.EXITS:
            # Some versions' sacct takes 128 off.
            run.has_exited, run.is_warned = True, (ending.code or 0) % 128 == STOPPED_STATUS % 128
        else:
            run.is_warned |= self._note(run, _TOLD).exists()
        run.is_warned |= self._note(run, _SIGNALLED).exists()

    def _note(self, run: SubmittedRun, suffix: str) -> Path:
        return self._ids.folder / f"{run.start.run_id}{suffix}"

    def _end(self, run: SubmittedRun, ending: Ending) -> None:
        outcome, error = verdict(ending)
        is_cancelled = ending.state == "CANCELLED"
        if run.timed_out:
            outcome, error = Outcome.FAILED, TIMED_OUT
        elif run.was_told and (run.is_warned or is_cancelled):
            outcome, error = Outcome.STOPPED, ""
        elif is_cancelled and run.error:
            outcome, error = Outcome.NOT_STARTED, run.error
        elif ending.code == _MISSING and _says_not_found(run):
            error = f"command not found: {run.launch.arguments(run.start.sample)[0]}"
        elif ending.state == "FAILED" and _has_no_log(run):
            error += f", and left no log here; is {run.launch.workdir} shared with its node?"
        if copy := script_copy(run.start, run.launch, run.name):
            remove_as(run.launch.user, copy)
        if ending.state not in changes.EXITS and run.began_s:
            # Its supervisors may not have lived to do so.
            for rank in range(len(run.start.config.parts)):
                remove_as(run.launch.user, Path(f"{use_file(run.launch, run.origin)}.{rank}"))
        self._runs.finish(run, outcome, error, ending)

    def _record(self, run: SubmittedRun) -> None:
        try:
            if self._ids.read(run.start.run_id).cause is None:
                self._ids.write(run.start.run_id, NotedId(run.slurm_id))
            self._logs.mkdir(0o700, parents=True, exist_ok=True)
            if run.start.sample is None:
                with suppress(FileExistsError):
                    (self._logs / run.start.job_id).symlink_to(log_path(run.start, run.launch))
            run.is_recorded = True
        except OSError as error:
            if not run.began_s:
                run.error = f"cannot note its id in {self._ids.folder}: {error.strerror}"


def _uid(run: SubmittedRun) -> int:
    return run.launch.user.uid if run.launch.user else os.geteuid()


def _listed(
    run: SubmittedRun, polled: SlurmState, named: Mapping[str, list[SlurmJob]]
) -> SlurmJob | None:
    for entry in [polled.entries.get(run.slurm_id)] if run.slurm_id else named[run.name]:
        if entry and entry.submitted and entry.uid == _uid(run):
            return entry if entry.submitted.is_for(run.start.job_id) else None
    return None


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
