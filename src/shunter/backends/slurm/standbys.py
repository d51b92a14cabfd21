"""A parked copy in Slurm of each submitted job that waits, for the watchdog to release.

Of the Slurm jobs that one job has, the newest that has not ended is the one that counts. So a run
is released only once its standby is cancelled, and is stopped only once it has a new one.
"""

import time
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import NamedTuple

from shunter.backends.launch import Launches
from shunter.backends.site import Queue, QueuedJob
from shunter.backends.slurm import changes
from shunter.backends.slurm.comments import ASIDE, STANDBY
from shunter.backends.slurm.id_files import IdFiles, NotedId
from shunter.backends.slurm.poller import PendingChanges, SlurmState
from shunter.backends.slurm.queue import SlurmJob
from shunter.backends.slurm.runs import REMEMBERED_S, SubmittedRun
from shunter.backends.slurm.standby_requests import standby_call, standby_comment

_MOST, _MOST_A_USER = 2000, 500
"""By default Slurm holds 10,000 jobs, and refuses everyone's beyond that."""
_MOST_A_ROUND = 25
_AGAIN_S = 60.0


@dataclass(slots=True)
class _Standby:
    """One that has been asked for."""

    slurm_id: str = ""
    is_withdrawn: bool = False
    is_outdated: bool = False
    """Whether its job has been updated, so that another must take its place."""
    entry: SlurmJob | None = None
    seen_s: float = -inf
    submission: changes.Series = field(default_factory=list)
    """Until Slurm lists it."""
    again_s: float = 0.0
    """If Slurm has refused it."""

    @property
    def waits(self) -> bool:
        return bool(self.entry and self.entry.is_pending)

    @property
    def is_held(self) -> bool:
        return bool(self.entry and self.entry.is_pending and self.entry.is_held)


class Departure(NamedTuple):
    """A standby that Slurm has started, or has forgotten, or that somebody has cancelled."""

    slurm_id: str
    entry: SlurmJob | None
    began_s: float
    is_cancelled: bool
    """Before it began."""


class Standbys:
    """Keeps them, by the ids of the service's jobs."""

    def __init__(
        self, pending: PendingChanges, state: Path, launches: Launches, origins: Mapping[str, str]
    ) -> None:
        self.queue: Queue | None = None
        """None if the service only advises."""
        self.departed: dict[str, Departure] = {}
        self.owed: set[str] = set()
        """The submissions whose standbys are about to come or go."""
        self._pending, self._launches, self._origins = pending, launches, origins
        self._files = IdFiles(state / "slurm-standbys")
        noted = {name: self._files.read(name) for name in self._files.names()}
        self._all = {
            name: _Standby(it.slurm_id, it.cause is not None) for name, it in noted.items()
        }
        self._queued: dict[str, QueuedJob] = {}
        self._allowed: dict[int, int] = {}
        """By uid, for those who have met a limit on submitted jobs."""
        self._any_released = False

    @property
    def slurm_ids(self) -> set[str]:
        return {each.slurm_id for each in self._all.values() if each.slurm_id}

    def __contains__(self, job_id: str) -> bool:
        return job_id in self._all

    def is_now(self, job_id: str, run: SubmittedRun) -> bool:
        """Whether that run is its standby, which has been adopted."""
        return job_id in self._all and self._all[job_id].slurm_id == run.slurm_id

    def review(self, polled: SlurmState, runs: Mapping[str, SubmittedRun]) -> None:
        """Before the runs are reviewed. They are by their jobs' ids."""
        self._queued = {}
        for queued in self.queue.jobs(_MOST_A_USER) if self.queue else ():
            if len(self._queued) >= _MOST + len(runs):
                break
            if queued.id in self._origins and queued.job.configs:
                self._queued[queued.id] = queued
        self.departed, self._any_released = {}, False
        for job_id, standby in list(self._all.items()):
            if not standby.slurm_id:
                standby.slurm_id = self._files.read(job_id).slurm_id
            if job_id not in self._origins and self.queue and not self.queue.knows(job_id):
                # The store has been lost or restored, so that job is Slurm's.
                self.forget(job_id)
            elif standby.slurm_id:
                self._review(job_id, standby, polled, runs.get(job_id))

    def holds(self) -> dict[str, bool]:
        """By origin, whether somebody has laid Slurm's hold on one that waits."""
        waiting = ((self._origins.get(key), it) for key, it in self._all.items() if it.waits)
        return {origin: it.is_held for origin, it in waiting if origin}

    def lacks(self, job_id: str) -> bool:
        """Whether a run must wait for one before it is stopped."""
        if job_id not in self._queued or job_id in self.departed:
            return False
        standby = self._all.get(job_id)
        return not (standby and not standby.is_withdrawn and (standby.waits or standby.again_s))

    def activation(self, job_id: str, unless: str) -> changes.Series:
        standby = self._all.get(job_id)
        if not (standby and standby.entry and standby.waits):
            return []
        return changes.activate(standby.entry, unless)

    def withdrawal(self, job_id: str) -> changes.Series | None:
        """What comes before a run's release. None while that must wait."""
        if self._any_released or job_id in self.departed:
            return None
        standby = self._all.get(job_id)
        if not (standby and standby.entry and standby.waits):
            return []
        if standby.is_held:
            return None
        self._note_withdrawal(job_id, standby)
        return changes.take_back(standby.entry) + changes.cancel(standby.entry, even_if_begun=True)

    def make_room(self, uid: int, failure: str) -> None:
        """After a refusal of sbatch's, as standbys count towards a limit on submitted jobs."""
        if "Submit" in failure:
            held = sum(bool(it.entry and it.entry.uid == uid) for it in self._all.values())
            self._allowed[uid] = held // 2

    def outdate(self, job_id: str) -> None:
        if standby := self._all.get(job_id):
            standby.is_outdated = True

    def forget(self, job_id: str) -> None:
        self._all.pop(job_id, None)
        self._files.remove(job_id)

    def replenish(
        self, polled: SlurmState, runs: Mapping[str, SubmittedRun], partition: str
    ) -> None:
        """After the runs are reviewed, as their changes come first."""
        self.owed = set()
        wanted, asked, unwanted = self._wanted(polled, runs), 0, []
        for job_id, standby in list(self._all.items()):
            if not standby.slurm_id and job_id not in wanted:
                self.forget(job_id)
            elif standby.waits and self._is_unwanted(job_id, wanted, runs.get(job_id)):
                self._note_withdrawal(job_id, standby)
                self.owed.add(job_id.partition("_")[0])
                unwanted.append(standby.slurm_id)
        self._pending.want(STANDBY, changes.cancel_waiting(unwanted))
        for job_id, queued in wanted.items():
            standby, run = self._all.get(job_id) or _Standby(), runs.get(job_id)
            if standby.entry and standby.waits and not (run or self._any_released):
                # What it awaits changes, and so does its origin if the clock is set.
                comment = standby_comment(queued, self._origins, is_aside=False)
                if comment.fits and not standby.is_withdrawn:
                    self._pending.want(standby.slurm_id, changes.reword(standby.entry, comment))
            elif not standby.slurm_id and time.monotonic() >= standby.again_s:
                self.owed.add(queued.submission_id)
                # A run that has just ended may have finished its job.
                if not (run and run.has_ended) and (asked := asked + 1) <= _MOST_A_ROUND:
                    self._submit(queued, standby, polled, run, partition)

    def _is_unwanted(self, job_id: str, wanted: Container[str], run: SubmittedRun | None) -> bool:
        standby = self._all[job_id]
        if not self.queue or self._any_released or (standby.is_held and job_id in self._origins):
            return False
        if job_id in wanted:
            return standby.is_withdrawn or standby.is_outdated
        # A run that is yet to be released withdraws it just then.
        return not (run and job_id in self._queued and not run.began_s)

    def _review(
        self, job_id: str, standby: _Standby, polled: SlurmState, run: SubmittedRun | None
    ) -> None:
        entry = polled.entries.get(standby.slurm_id)
        if not (entry and entry.submitted and entry.submitted.is_for(job_id)):
            entry = None
        standby.entry, standby.submission = entry, []
        if entry and entry.is_pending:
            standby.seen_s = time.monotonic()
            if not entry.is_parked:
                # All at once: those that a hand-back has released may wait for each other's end.
                self._any_released |= not self._pending.failure(entry.id)
                self._pending.want(entry.id, changes.take_back(entry))
            return
        ending = entry.ending if entry else polled.endings.get(standby.slurm_id)
        is_cancelled = bool(ending and ending.state == "CANCELLED")
        is_unknown = not (entry or ending)
        is_aside = entry and entry.submitted and ASIDE in entry.submitted.terms
        is_void = standby.is_withdrawn or is_aside or (run and run.is_the_job)
        is_dropped = is_unknown and time.monotonic() < standby.seen_s + REMEMBERED_S
        is_over = job_id not in self._origins or (run and run.has_outrun_its_signal)
        if is_over and entry and entry.is_active:
            self._note_withdrawal(job_id, standby)
            self._pending.want(entry.id, changes.cancel(entry))
        elif is_over or is_dropped or (is_void and (is_cancelled or is_unknown)):
            self.forget(job_id)
        else:
            start_s = min(
                (entry.start_s if entry else ending and ending.start_s) or inf, time.time()
            )
            is_cancelled &= not (entry and entry.node_list)
            self.departed[job_id] = Departure(standby.slurm_id, entry, start_s, is_cancelled)

    def _wanted(self, polled: SlurmState, runs: Mapping[str, SubmittedRun]) -> dict[str, QueuedJob]:
        wanted, held = dict[str, QueuedJob](), Counter[int]()
        covered = {job_id for job_id, run in runs.items() if run.is_the_job}
        met: dict[str, bool] = {}

        def are_covered(job_ids: Iterable[str]) -> bool:
            return all(it in covered or self._origins.get(it) in polled.entries for it in job_ids)

        for job_id, queued in self._queued.items():
            run = runs.get(job_id)
            if job_id in self.departed:
                covered.add(job_id)
            elif not run or run.needs_standby:
                # A hand-back would take a job that Slurm lacks to have ended.
                if queued.awaits and queued.submission_id not in met:
                    met[queued.submission_id] = all(are_covered(it.live) for it in queued.awaits)
                has_room = run or held[queued.uid] < self._allowed.get(queued.uid, inf)
                if has_room and (run or met.get(queued.submission_id, True)):
                    wanted[job_id], held[queued.uid] = queued, held[queued.uid] + 1
            elif not run.slurm_id:
                self.owed.add(queued.submission_id)
            standby = self._all.get(job_id)
            if standby and standby.waits and not standby.is_withdrawn and (run or job_id in wanted):
                covered.add(job_id)
        owners = {queued.uid for queued in self._queued.values()}
        self._allowed = {uid: most for uid, most in self._allowed.items() if uid in owners}
        return wanted

    def _note_withdrawal(self, job_id: str, standby: _Standby) -> None:
        """It lets a later service tell this cancellation from an owner's."""
        if job_id in self._origins and not standby.is_withdrawn:
            with suppress(OSError):
                self._files.write(job_id, NotedId(standby.slurm_id, ""))
        standby.is_withdrawn = True

    def _submit(
        self,
        queued: QueuedJob,
        standby: _Standby,
        polled: SlurmState,
        run: SubmittedRun | None,
        partition: str,
    ) -> None:
        self._all[queued.id], key = standby, f"{self._origins[queued.id]} {STANDBY}"
        if standby.submission and self._pending.tries(key, standby.submission):
            self.make_room(queued.uid, self._pending.failure(key))
            standby.submission, standby.again_s = [], time.monotonic() + _AGAIN_S
            return
        if not standby.submission:
            # Until the run has had its signal, it may yet finish the job.
            is_running = bool(run and run.began_s and run.start.sample is None)
            comment = standby_comment(queued, self._origins, is_aside=is_running)
            if not comment.fits:
                standby.again_s = time.monotonic() + _AGAIN_S
                return
            call = standby_call(
                queued, comment, self._launches, polled, partition, follows_a_run=is_running
            )
            standby.submission = [call._replace(output=self._files.folder / queued.id)]
        self._pending.want(key, standby.submission)
