"""Joins the parts that read Slurm, steer its jobs and report on them."""

import logging
import os
import threading
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import BinaryIO, NamedTuple

from shunter.backends.base import Allocation, DeviceUse, Exit
from shunter.backends.launch import Launches, User, user_of
from shunter.backends.site import (
    LeadershipLost,
    NodeState,
    Preemption,
    Queue,
    Remark,
    SiteReport,
    Wait,
    submission_token,
)
from shunter.backends.slurm.admission import Admission
from shunter.backends.slurm.binding import bind_command
from shunter.backends.slurm.comments import WATCHDOG
from shunter.backends.slurm.descriptions import SlurmDescriber
from shunter.backends.slurm.poller import Interests, Poller, SlurmState
from shunter.backends.slurm.programs import Programs
from shunter.backends.slurm.queue import SlurmJob
from shunter.backends.slurm.reporter import SlurmReporter, node_states
from shunter.backends.slurm.runs import SlurmRun, SlurmRuns, SubmittedRun
from shunter.backends.slurm.sbatch import environment, log_path
from shunter.backends.slurm.standbys import Standbys
from shunter.backends.slurm.steering import Steering
from shunter.backends.slurm.submitted import SubmittedJobs
from shunter.backends.slurm.turns import TurnFiles
from shunter.backends.slurm.use_reader import UseReader
from shunter.backends.slurm.watchdog import RENEWALS, Watchdog
from shunter.backends.tails import FileTail, LogTail
from shunter.formats.jobs.description import JobDescription
from shunter.model.cluster import Placement
from shunter.model.commands import Command, SetPhase, Start, Stop
from shunter.model.errors import InputError
from shunter.model.events import Event, Outcome, RunEnded, TrafficObserved
from shunter.model.job import Job

_LOOK_FOR_TRAFFIC_S = 0.5

_log = logging.getLogger("shunter.decisions")


class SlurmAccess(NamedTuple):
    """How the service may deal with Slurm."""

    steers: bool
    poll_s: float
    start_timeout_s: float
    partition: str | None = None
    hand_back_s: float = 120.0
    watchdog_options: Sequence[str] = ()
    gives_turns: bool = False


def survey() -> SlurmState:
    """One read, which changes nothing. Raises SlurmError."""
    return Poller(Programs(may_write=False), 0.0, threading.Event()).read(Interests())


class SlurmBackend:
    """A Slurm cluster as a site of the service."""

    def __init__(
        self, access: SlurmAccess, state: Path, launches: Launches, first: SlurmState
    ) -> None:
        """Stored jobs are bound by `first` until the first report. Raises InputError."""
        steers, poll_s, start_timeout_s, self._partition, hand_back_s, options, _ = access
        self.only_advises, self._launches = not steers, launches
        self._gives_turns = steers and access.gives_turns
        self._woken, programs = threading.Event(), Programs(may_write=steers)
        self._watchdog = Watchdog(hand_back_s, options)
        if steers:
            poll_s = min(poll_s, hand_back_s / RENEWALS)
            self._watchdog.post(programs, first)
        self._poller = Poller(programs, poll_s, self._woken)
        runs, describer = SlurmRuns(), SlurmDescriber(steers, hand_back_s)
        self._runs, self._describer, self._advice = runs, describer, _Advice()
        self._admission = describer.admission = Admission(first)
        self._steering = Steering(runs, describer, self._poller.pending, steers, start_timeout_s)
        self._origins: dict[str, str] = {}
        standbys = self._standbys = Standbys(self._poller.pending, state, launches, self._origins)
        self._submitted = SubmittedJobs(
            runs, self._poller.pending, standbys, state, start_timeout_s
        )
        self._reporter = SlurmReporter(runs, describer, self._submitted, steers, first.fleet)
        self._use = UseReader()
        self._polled: SlurmState | None = None
        self._is_reported = True

    def wait(self, timeout_s: float) -> list[Event]:
        look_s = _LOOK_FOR_TRAFFIC_S if self._turns() else inf
        if self._woken.wait(min(timeout_s, look_s, self._poller.due_in_s())):
            self._woken.clear()
        for run_id, files in self._turns().items():
            if traffic := files.new_traffic():
                self._runs.events.append(TrafficObserved(run_id, traffic))
        if self._poller.is_due:
            self._poller.begin({}, self._interests())
        if polled := self._poller.take():
            self._polled, self._is_reported = polled, False
            self._review(polled)
        events, self._runs.events = self._runs.events, []
        return events

    def report(self) -> SiteReport | None:
        if self._is_reported or not self._polled:
            return None
        self._is_reported, enlisted = True, {*self._origins.values()}
        self._admission = self._describer.admission
        departed = {self._origins[key]: it for key, it in self._standbys.departed.items()}
        report = self._reporter.report(self._polled, enlisted, self._steering.refusals, departed)
        report.holds = self._standbys.holds()
        return report

    def adopt(self, starts: Iterable[Start]) -> None:
        assert self._polled
        for start in starts:
            origin = self._origins[start.job_id]
            run = self._runs.live.get(origin)
            if not run and (standby := self._standbys.departed.get(start.job_id)):
                run = self._open(start, {})
                run.slurm_id, run.began_s = standby.slurm_id, standby.began_s
            elif not run:
                run = SlurmRun(origin, start, slurm_id=origin)
                self._runs.note_running(run, self._polled.entries[origin])
            run.start = start
            self._runs.open(run)
            if run.began_s is not None:
                self._advice.really_started(origin, assigned := self._assigned(start))
                # Where its devices were only guessed, the next report guesses again.
                run.assigned = run.assigned and assigned

    def nodes(
        self, known: Mapping[int, NodeState], drained: Collection[str]
    ) -> Iterable[NodeState]:
        assert self._polled
        return node_states(self._polled, self._runs.live.values())

    def why_unstoppable(self, job_id: str) -> str:
        """Only a submitted job can be held here, and it is then submitted again."""
        return ""

    def in_rank_order(self, start: Start) -> Placement:
        """Slurm numbers a job's nodes in the order of its own list, whatever order was asked."""
        return tuple(sorted(start.placement))

    def why_rules_may_miss(self, job_id: str) -> str:
        return ""

    def send(self, commands: Iterable[Command]) -> None:
        for command in commands:
            run = self._runs.by_id.get(command.run_id)
            if isinstance(command, Start) and not (run or command.run_id in self._runs.exits):
                self._open(command, self._assigned(command))
            elif isinstance(command, Stop) and run:
                run.was_told = True
                self._poller.hurry()
            elif isinstance(command, SetPhase) and isinstance(run, SubmittedRun) and run.turns:
                run.turns.set_cadence(command.cadence)

    def why_limit_stays(self, start: Start, job: Job, is_for_admin: bool) -> str:
        run = self._runs.by_id.get(start.run_id)
        if not isinstance(run, SubmittedRun) or run.timed_out:
            return "it is ending"
        if run.launch.job.warn_ahead_s:
            return "the time of its --signal was fixed when it started"
        if is_for_admin or (job.time_limit_s or inf) <= (run.launch.job.time_limit_s or inf):
            return ""
        # The service raises it as an operator, whom Slurm would exempt from its rules.
        if self._admission.rules.config.enforces_limits:
            return "Slurm's accounting sets limits here, so only an admin may raise it"
        allowed = next(
            (it for it in job.configs if it.kind == start.config.kind), start.config
        ).eligible
        return "" if all(allowed.allows(node) for node, _ in start.placement) else allowed.cause

    def update(self, job_id: str, start: Start | None) -> None:
        self._standbys.outdate(job_id)
        if start and isinstance(run := self._runs.by_id.get(start.run_id), SubmittedRun):
            limit_s = self._launches(start).job.time_limit_s
            run.has_new_limit |= limit_s != run.launch.job.time_limit_s
            job = run.launch.job.model_copy(update={"time_limit_s": limit_s})
            run.launch = replace(run.launch, job=job)

    def join(self, start: Start, command: list[str], terminal: str) -> Allocation | None:
        if not ((run := self._runs.by_id.get(start.run_id)) and run.began_s and run.slurm_id):
            raise InputError("Slurm has yet to start it")
        if not isinstance(run, SubmittedRun):
            return Allocation(run.slurm_id, "", {})
        launch = self._launches(start)
        return Allocation(run.slurm_id, str(launch.workdir), environment(start, launch, run.name))

    def advise(self, commands: Iterable[Command]) -> None:
        self._advice.renew({*self._origins.values()})
        for command in commands:
            if isinstance(command, Start):
                nodes = self._assigned(command)
                self._advice.would_start(self._origins[command.job_id], nodes, command.config.kind)
            elif run := self._runs.by_id.get(command.run_id):
                self._advice.would_preempt(run.origin)

    def recover(self, live: Iterable[Start], stopping: Container[int] = ()) -> list[Event]:
        for start in live:
            run = self._open(start, {})
            run.is_recovered, run.was_told = True, start.run_id in stopping
            if isinstance(run, SubmittedRun):
                self._submitted.recover(run)
        return []

    def bind(self, job: Job, description: JobDescription) -> Job:
        standing = self._submitted.standing.get(job.user, ("", ""))
        return bind_command(job, description, self._admission, self._partition_name, standing)

    def enlist(self, job_id: str, origin: str | None, job: Job) -> str:
        if not origin:
            self._submitted.origins.add(origin := submission_token(job_id, job))
            self.catch_up(job_id.partition("_")[0])
        self._origins[job_id] = origin
        return origin

    def delist(self, job_id: str) -> None:
        origin = self._origins.pop(job_id)
        self._submitted.delist(origin)
        if job_id in self._standbys:
            self._poller.hurry()
        self._steering.refusals.discard(origin)

    def dismiss(self, job_id: str) -> None:
        """Only a submitted job can be cancelled here. Its standby goes once it is delisted."""

    def follow(self, queue: Queue) -> None:
        if not self.only_advises:
            self._standbys.queue = queue

    def catch_up(self, submission_id: str) -> None:
        self._standbys.owed.add(submission_id)
        self._poller.hurry()

    def is_behind(self, submission_id: str) -> bool:
        limited = (it.start.job_id for it in self._submitted_runs() if it.has_new_limit)
        return submission_id in self._standbys.owed or any(
            job_id.partition("_")[0] == submission_id for job_id in limited
        )

    def has_begun(self, job_id: str) -> bool:
        standby = self._standbys.departed.get(job_id)
        return bool(standby and not standby.is_cancelled)

    def remark(self, job_id: str) -> Remark:
        origin = self._origins.get(job_id, "")
        entries = self._polled.entries if self._polled else {}
        if not (entry := self._submitted.entries.get(origin) or entries.get(origin)):
            return Remark()
        words = [self._advice.now.get(origin, "")]
        if entry.is_parked and not entry.is_held:
            words.append("it opted in, and waits for a service that steers" * self.only_advises)
        elif entry.state != "RUNNING" and not (entry.is_pending and entry.reason == "None"):
            words.insert(0, f"Slurm says {entry.reason if entry.is_pending else entry.state}")
        return Remark(entry.id, "; ".join(filter(None, words)))

    def keep_room(self, preemptions: Mapping[str, Preemption]) -> None:
        """The jobs that could take it are held."""

    def wants_reasons(self) -> Iterable[str]:
        return ()

    def explain(self, reasons: Mapping[str, Wait]) -> None:
        """Reasons stay in the service: each would cost Slurm's controller an update."""

    def trouble(self) -> str:
        return self._poller.trouble

    def exit_of(self, run_id: int) -> Exit:
        return self._runs.exits[run_id]

    def acknowledge(self, run_id: int) -> None:
        self._runs.exits.pop(run_id, None)
        self._submitted.acknowledge(run_id)

    def observe(self) -> list[DeviceUse]:
        return self._use.observe(self._submitted_runs())

    def tail(self, start: Start) -> LogTail | None:
        run = self._runs.by_id.get(start.run_id)
        if isinstance(run, SubmittedRun):
            launch = run.launch
            # Its log may be that of a job with the same id, from an earlier state folder.
            return FileTail(launch.user, [log_path(start, launch), launch.error_log], None)
        if not (entry := run and self._polled and self._polled.entries.get(run.origin)):
            return None
        if os.geteuid() not in (0, entry.uid):
            return None
        new_since_s = entry.start_s if entry.is_active and not entry.restarts else None
        return FileTail(user_of(entry.uid), entry.output_files, new_since_s)

    def open_log(self, job_id: str, log: Path | None, user: User | None) -> BinaryIO:
        origin = self._origins.get(job_id)
        if origin and origin not in self._submitted.origins:
            raise OSError(0, f"see StdOut in `scontrol show job {origin}`")
        return self._submitted.open_log(job_id, log, user)

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        told = {run.origin for run in self._runs.live.values() if run.was_told}
        preempted = () if self.only_advises else told - self._submitted.origins
        for files in self._turns().values():
            files.close()
        self._poller.close(preempted, self._watchdog.resign())

    @property
    def _partition_name(self) -> str:
        return self._partition or self._reporter.fleet.default_partition

    def _assigned(self, start: Start) -> dict[str, int]:
        nodes = self._reporter.fleet.cluster.nodes
        return {nodes[node].name: len(devices) for node, devices in start.placement}

    def _open(self, start: Start, assigned: dict[str, int]) -> SlurmRun:
        run: SlurmRun
        if (origin := self._origins[start.job_id]) in self._submitted.origins:
            run = SubmittedRun(origin, start, assigned, launch=self._launches(start))
            if self._gives_turns and start.config.parts[1:] and start.sample is None:
                # Without them it only runs freely.
                with suppress(OSError):
                    run.turns = TurnFiles(run.launch, run.name)
        else:
            run = SlurmRun(origin, start, assigned, slurm_id=origin)
        self._runs.open(run)
        self._poller.hurry()
        return run

    def _submitted_runs(self) -> list[SubmittedRun]:
        return [run for run in self._runs.live.values() if isinstance(run, SubmittedRun)]

    def _turns(self) -> dict[int, TurnFiles]:
        runs = self._runs.by_id.items() if self._gives_turns else ()
        return {key: it.turns for key, it in runs if isinstance(it, SubmittedRun) and it.turns}

    def _interests(self) -> Interests:
        runs = [run for run in self._runs.live.values() if run.slurm_id]
        unwarned = (it for it in runs if isinstance(it, SubmittedRun) or not it.signalled_s)
        stopping = [
            it.slurm_id for it in unwarned if it.was_told or it.timed_out or self._is_signalled(it)
        ]
        return Interests(
            [*(run.slurm_id for run in runs), *self._standbys.slurm_ids],
            () if self.only_advises else stopping,
        )

    def _is_signalled(self, run: SlurmRun) -> bool:
        entry = self._polled and self._polled.entries.get(run.origin)
        return bool(entry and entry.is_signalled)

    def _to_signal(self, polled: SlurmState) -> list[SlurmJob]:
        """The jobs of sbatch that are being preempted with a signal."""
        told = (polled.entries.get(it.origin) for it in self._runs.live.values() if it.was_told)
        return [
            it for it in told if it and it.is_active and self._describer.shape(it).options.signal
        ]

    def _review(self, polled: SlurmState) -> None:
        runs = self._runs
        admission = self._describer.admission = Admission(polled)
        if not self.only_advises:
            if cause := polled.rules.config.unknown_version:
                raise LeadershipLost(cause)
            self._poller.pending.want(WATCHDOG, self._watchdog.review(polled))
            self._watchdog.review_guards(polled, self._poller.pending, self._to_signal(polled))
        for run in list(runs.live.values()):
            if not isinstance(run, SubmittedRun):
                self._steering.review(run, polled)
        self._submitted.review(polled, admission, self._partition_name)
        for entry in polled.entries.values():
            if entry.comment and entry.id not in runs.live and not self.only_advises:
                self._steering.review_without_run(entry, polled)
        if any(
            isinstance(it, RunEnded) and it.outcome is Outcome.NOT_STARTED for it in runs.events
        ):
            self._poller.doubt_rules()
        if runs.ended & self._submitted.origins:
            # A job that is to run again needs a standby.
            self._poller.hurry()
        if (due := self._poller.pending.take()) and not self.only_advises:
            self._poller.begin(due, self._interests())
        is_busy = any(
            it.began_s is None or it.was_told or it.timed_out for it in runs.live.values()
        )
        if is_busy and not self.only_advises:
            self._poller.stay_alert()


class _Advice:
    """In shadow mode: what the engine would do, in words, beside what Slurm has done."""

    def __init__(self) -> None:
        self.now: dict[str, str] = {}
        """By origin, of the last pass."""
        self._logged: dict[str, str] = {}
        self._starts: dict[str, str] = {}

    def would_start(self, origin: str, nodes: Iterable[str], kind: str) -> None:
        where = self._starts[origin] = ",".join(nodes)
        words = f"start it now on {where} ({kind})"
        self._say(origin, words, "would_start", nodes=where, kind=kind)

    def would_preempt(self, origin: str) -> None:
        self._say(origin, "preempt it now", "would_preempt")

    def really_started(self, origin: str, nodes: Iterable[str]) -> None:
        if where := self._starts.pop(origin, None):
            facts = {"slurm_job": origin, "nodes": ",".join(nodes), "would_be": where}
            _log.info({"event": "really_started", **facts})

    def renew(self, known: Container[str]) -> None:
        self.now = {}
        self._logged = {origin: words for origin, words in self._logged.items() if origin in known}
        self._starts = {origin: where for origin, where in self._starts.items() if origin in known}

    def _say(self, origin: str, words: str, event: str, **facts: str) -> None:
        self.now[origin] = f"Shunter would {words}"
        if self._logged.get(origin) != words:
            self._logged[origin] = words
            _log.info({"event": event, "slurm_job": origin, **facts})
