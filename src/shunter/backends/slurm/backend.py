"""A Slurm cluster as a site of the service."""

import threading
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from shunter.backends.base import DeviceUse, Exit
from shunter.backends.launch import Launches, User
from shunter.backends.site import NodeState, Remark, SiteReport, submission_token
from shunter.backends.slurm.advice import ShadowAdvice
from shunter.backends.slurm.assignment import node_states, seats_of
from shunter.backends.slurm.descriptions import SlurmDescriber
from shunter.backends.slurm.nodes import NodeReader, SlurmNodes
from shunter.backends.slurm.pending_changes import PendingChanges
from shunter.backends.slurm.poller import Poller, SlurmState
from shunter.backends.slurm.programs import Programs
from shunter.backends.slurm.reporter import SlurmReporter
from shunter.backends.slurm.runs import SlurmRun, SlurmRuns
from shunter.backends.slurm.steering import Steering
from shunter.backends.slurm.submitted import Submitted, bind_command
from shunter.formats.jobs.description import JobDescription
from shunter.model.commands import Command, Start, Stop
from shunter.model.events import Event
from shunter.model.job import Job


class SlurmAccess(NamedTuple):
    """How the service may deal with Slurm."""

    steers: bool
    poll_s: float
    start_timeout_s: float
    partition: str | None = None


def present_fleet() -> SlurmNodes:
    """Raises SlurmError."""
    return NodeReader(Programs(may_write=False)).read()[0]


class SlurmBackend:
    def __init__(
        self, access: SlurmAccess, state: Path, launches: Launches, fleet: SlurmNodes | None = None
    ) -> None:
        """Stored jobs are bound to `fleet` until the first survey."""
        steers, poll_s, start_timeout_s, self._partition = access
        self.only_advises = not steers
        self._first_fleet = fleet or SlurmNodes([], [])
        self._woken = threading.Event()
        self._poller = Poller(Programs(may_write=steers), poll_s, self._woken)
        runs, offers, pending = SlurmRuns(), SlurmDescriber(steers), PendingChanges()
        self._runs, self._pending, self._advice = runs, pending, ShadowAdvice()
        self._steering = Steering(runs, offers, pending, steers, start_timeout_s)
        self._submitted = Submitted(runs, pending, launches, state, start_timeout_s)
        self._reporter = SlurmReporter(runs, offers, self._submitted, steers)
        self._origins: dict[str, str] = {}
        self._polled: SlurmState | None = None
        self._is_told = True

    def wait(self, timeout_s: float) -> list[Event]:
        poller, runs = self._poller, self._runs
        if self._woken.wait(min(timeout_s, poller.due_in_s())):
            self._woken.clear()
        if poller.is_due:
            poller.begin({}, self._followed())
        if poller.has_ended:
            sent, polled = poller.take()
            self._pending.hear(sent)
            if polled:
                self._polled, self._is_told = polled, False
                self._review(polled)
        events, runs.events = runs.events, []
        return events

    def report(self) -> SiteReport | None:
        if self._is_told or not self._polled:
            return None
        self._is_told = True
        return self._reporter.report(
            self._polled, {*self._origins.values()}, self._steering.refusals
        )

    def adopt(self, starts: Iterable[Start]) -> None:
        for start in starts:
            run = self._runs.live[self._origins[start.job_id]]
            run.start, self._runs.by_id[start.run_id] = start, run
            if run.began_s is None:
                continue
            seats = seats_of(start.placement, self._fleet)
            self._advice.really_started(run.origin, seats)
            # Where its devices were only guessed, the next survey guesses again.
            run.seats = run.seats and seats

    def nodes(self, known: Mapping[int, NodeState]) -> Iterable[NodeState]:
        assert self._polled
        return node_states(self._polled, self._runs.live.values())

    def send(self, commands: Iterable[Command]) -> None:
        for command in commands:
            if isinstance(command, Start) and self._is_new(command):
                self._open(command, seats=seats_of(command.placement, self._fleet))
            elif isinstance(command, Stop) and (run := self._runs.by_id.get(command.run_id)):
                run.was_told = True
                self._poller.hurry()

    def advise(self, commands: Iterable[Command]) -> None:
        self._advice.renew({*self._origins.values()})
        for command in commands:
            if isinstance(command, Start):
                nodes = seats_of(command.placement, self._fleet)
                self._advice.would_start(self._origins[command.job_id], nodes, command.config.kind)
            elif run := self._runs.by_id.get(command.run_id):
                self._advice.would_preempt(run.origin)

    def recover(self, live: Iterable[Start], stopping: Container[int] = ()) -> list[Event]:
        for start in live:
            self._open(start, seats={}).was_told = start.run_id in stopping
        return []

    def bind(self, job: Job, description: JobDescription) -> Job:
        return bind_command(job, description, self._fleet, self._partition_name)

    def enlist(self, job_id: str, origin: str | None, job: Job) -> str:
        if not origin:
            self._submitted.origins.add(origin := submission_token(job_id, job))
        self._origins[job_id] = origin
        return origin

    def delist(self, job_id: str) -> None:
        origin = self._origins.pop(job_id)
        self._submitted.origins.discard(origin)
        self._steering.refusals.discard(origin)

    def dismiss(self, job_id: str) -> None:
        """Only a submitted job can be cancelled here, and Slurm has no more of it than its run."""

    def remark(self, job_id: str) -> Remark:
        origin = self._origins.get(job_id, "")
        entries = self._polled.entries if self._polled else {}
        if not (entry := self._submitted.entries.get(origin) or entries.get(origin)):
            return Remark()
        words = [self._advice.now.get(origin, "")]
        if entry.is_parked and not entry.is_held:
            words.append("it opted in, and needs `shunter hand-back`" * self.only_advises)
        elif entry.state != "RUNNING" and not (entry.is_pending and entry.reason == "None"):
            words.insert(0, f"Slurm says {entry.reason if entry.is_pending else entry.state}")
        return Remark(entry.id, "; ".join(filter(None, words)))

    def wants_reasons(self) -> Iterable[str]:
        return ()

    def explain(self, reasons: Mapping[str, str]) -> None:
        """Reasons stay in the service: each would cost Slurm's controller an update."""

    def trouble(self) -> str:
        return self._poller.trouble

    def exit_of(self, run_id: int) -> Exit:
        return self._runs.exits[run_id]

    def acknowledge(self, run_id: int) -> None:
        self._runs.exits.pop(run_id, None)
        self._submitted.acknowledge(run_id)

    def observe(self) -> list[DeviceUse]:
        return []

    def open_log(self, job_id: str, log: Path | None, user: User | None) -> BinaryIO:
        origin = self._origins.get(job_id)
        if origin and origin not in self._submitted.origins:
            raise OSError(0, f"see StdOut in `scontrol show job {origin}`")
        return self._submitted.open_log(job_id, user)

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        told = {run.origin for run in self._runs.live.values() if run.was_told}
        self._poller.close(() if self.only_advises else told - self._submitted.origins)

    @property
    def _fleet(self) -> SlurmNodes:
        return self._reporter.fleet or self._first_fleet

    @property
    def _partition_name(self) -> str:
        return self._partition or self._fleet.default_partition

    def _is_new(self, start: Start) -> bool:
        return start.run_id not in self._runs.by_id and start.run_id not in self._runs.exits

    def _open(self, start: Start, seats: dict[str, int]) -> SlurmRun:
        run = SlurmRun(self._origins[start.job_id], start, seats, is_recovered=not seats)
        self._runs.open(run)
        if run.origin in self._submitted.origins:
            self._submitted.follow(run)
        else:
            run.slurm_id = run.origin
        self._poller.hurry()
        return run

    def _followed(self) -> list[str]:
        return [run.slurm_id for run in self._runs.live.values() if run.slurm_id]

    def _review(self, polled: SlurmState) -> None:
        runs = self._runs
        for run in list(runs.live.values()):
            if run.origin not in self._submitted.origins:
                self._steering.review(run, polled)
        self._submitted.review(polled, self._partition_name)
        for entry in polled.entries.values():
            if entry.comment and entry.id not in runs.live and not self.only_advises:
                self._steering.tend(entry, polled)
        if (due := self._pending.take()) and not self.only_advises:
            self._poller.begin(due, self._followed())
        if any(run.began_s is None or run.was_told or run.timed_out for run in runs.live.values()):
            self._poller.stay_alert()
