"""Gives each run a supervisor on each node, and turns what they and jobs report into events.

Starting and recovering are one act: look in the run's folder, and start only what never began.
A run with routes begins only once they are in force, and ends only when they are withdrawn.
"""

import socket
from collections import Counter, deque
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from typing import BinaryIO
from uuid import uuid4

from shunter.backends.base import DeviceUse, Exit
from shunter.backends.launch import Launches, User
from shunter.backends.local.confinement.cgroups import Cgroups
from shunter.backends.local.hardware.gpu_watch import GpuWatch, Place, places
from shunter.backends.local.hardware.machine import Machine
from shunter.backends.local.logs import LogFolder
from shunter.backends.local.orders import Orders
from shunter.backends.local.rendezvous import free_port
from shunter.backends.local.reports import ReportWatcher, write_cadence
from shunter.backends.local.run import LocalRun
from shunter.backends.local.supervision.forker import Forker
from shunter.backends.local.supervision.member import Member, end_leftover
from shunter.backends.local.supervision.run_folder import RunFolders, RunPlan
from shunter.backends.local.supervision.supervisor import HURRY
from shunter.backends.network.switches import Switches
from shunter.backends.tails import FileTail, LogTail
from shunter.model.commands import Command, SetRoute, Start, Stop
from shunter.model.errors import InputError
from shunter.model.events import Event, Outcome
from shunter.model.fabric import Route
from shunter.model.job import Job

_SWEEP_AGAIN_S = 0.05
_LONGEST_SLEEP_S = 3600.0
_ENDS_REMEMBERED = 1024
_TRIES_TO_ROUTE = 3
_TOO_OLD = "an earlier release of Shunter has started it"


class LocalBackend:
    """Runs jobs as processes of this machine."""

    def __init__(
        self,
        machine: Machine,
        logs: LogFolder,
        switches: Switches,
        state: Path,
        launches: Launches,
        *,
        lasting: bool = True,
        cgroups: Cgroups | None = None,
    ) -> None:
        """Unless it is `lasting`, it serves one person at a terminal.

        Runs then inherit this process's environment, and end with it, as does the whole of `state`.
        """
        self._machine, self._logs, self._switches = machine, logs, switches
        self._launches, self._lasting = launches, lasting
        self._folders = RunFolders(state / "runs")
        self._forker = Forker(scratch=None if lasting else state)
        self._gpus = GpuWatch(machine)
        self._orders = Orders(machine, self._gpus, switches.access, logs, cgroups)
        self._runs: dict[int, LocalRun] = {}
        self._exits: dict[int, Exit] = {}
        self._acknowledged: deque[int] = deque(maxlen=_ENDS_REMEMBERED)
        self._unsupervised: list[tuple[LocalRun, Member]] = []
        self._route_failures: Counter[str] = Counter()
        self._events: list[Event] = []
        self._reports = ReportWatcher(logs)
        self._selector = DefaultSelector()
        """Each channel's data is the function that reads it."""
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._selector.register(self._woken, EVENT_READ, partial(self._woken.recv, 4096))
        self._routing: dict[int, LocalRun] = {}
        """Those for which the switches have yet to answer."""
        switches.open(state, self.wake)

    def recover(self, live: Iterable[Start], stopping: Container[int] = ()) -> list[Event]:
        starts, found = {start.run_id: start for start in live}, self._folders.run_ids()
        for run_id in found - starts.keys():
            end_leftover(self._folders.of(run_id))
        # Those that have a port come first, so that no other takes it.
        for run_id in sorted(starts, key=lambda run_id: not self._folders.of(run_id).plan()):
            self._start(starts[run_id], stopping=run_id in stopping)
        return self.wait(0.0)

    def send(self, commands: Iterable[Command]) -> None:
        for command in commands:
            run = self._runs.get(command.run_id)
            if isinstance(command, Start):
                has_ended = command.run_id in self._exits or command.run_id in self._acknowledged
                if not (run or has_ended):
                    self._start(command)
            elif isinstance(command, Stop):
                if run:
                    run.stop()
            elif isinstance(command, SetRoute):
                if run:
                    self._change_route(run, command.route)
            elif run and run.cadence:
                write_cadence(run.cadence, command.cadence)

    def wait(self, timeout_s: float) -> list[Event]:
        # Strays are not our children, so nothing tells us when they are gone.
        longest_s = _SWEEP_AGAIN_S if self._unsupervised else _LONGEST_SLEEP_S
        longest_s = min(longest_s, self._reports.next_look_in_s())
        for key, _ in self._selector.select(0 if self._events else min(timeout_s, longest_s)):
            key.data()
        for run_id in list(filter(self._switches.is_settled, self._routing)):
            self._hear_routes(self._routing.pop(run_id))
        for run, member in [
            it for it in self._unsupervised if not it[1].clear_up(it[0].launch.user)
        ]:
            self._unsupervised.remove((run, member))
            node = self._machine.cluster.nodes[run.start.placement[member.rank].node]
            self._orders.note_end(run, member)
            run.member_ended(member, node.name)
            self._conclude_if_gone(run)
        events, self._events = self._events, []
        return events + self._reports.look_if_due()

    def wake(self) -> None:
        with suppress(OSError):
            self._waker.send(b"!")

    def why_limit_stays(self, start: Start, job: Job, is_for_admin: bool) -> str:
        run = self._runs.get(start.run_id)
        return _TOO_OLD if run and not all(it.takes_requests for it in run.members) else ""

    def update(self, job_id: str, start: Start | None) -> None:
        if start and (run := self._runs.get(start.run_id)):
            run.launch = self._launches(start)
            run.tell_time_limit()

    def join(self, start: Start, command: list[str], terminal: str) -> None:
        run = self._runs.get(start.run_id)
        if not (run and (member := next((it for it in run.members if it.channel), None))):
            raise InputError("it has no process just now")
        if not member.takes_requests:
            raise InputError(_TOO_OLD)
        member.ask({"join": command, "terminal": terminal})

    def exit_of(self, run_id: int) -> Exit:
        return self._exits[run_id]

    def acknowledge(self, run_id: int) -> None:
        if self._exits.pop(run_id, None):
            self._acknowledged.append(run_id)
            if self._lasting:  # Otherwise a summary is still to come.
                self._switches.crossings.pop(run_id, None)
            with suppress(OSError):
                self._folders.of(run_id).remove()

    def observe(self) -> list[DeviceUse]:
        return self._gpus.observe(self._held())

    def tail(self, start: Start) -> LogTail | None:
        if not (run := self._runs.get(start.run_id)):
            return None
        launch, log = run.launch, self._logs.of_launch(start, run.launch)
        # The state folder's logs cannot be replaced by a link, and need no process of the user's.
        user = launch.user if launch.log or launch.error_log else None
        return FileTail(user, [log, launch.error_log], launch.log_new_since_s())

    def open_log(self, job_id: str, log: Path | None, user: User | None) -> BinaryIO:
        return self._logs.open(job_id, log, user)

    def close(self) -> None:
        if not self._lasting:
            for run in self._runs.values():
                run.stop()
                run.tell(HURRY)
            # An error in the midst of a start leaves a run that has nothing to wait for.
            while self._routing or any(run.members for run in self._runs.values()):
                self.wait(inf)
        for run in self._runs.values():
            for member in run.members:
                member.hang_up()
        self._runs.clear()
        self._switches.close()
        for each in (self._reports, self._forker, self._selector, self._woken, self._waker):
            each.close()

    def _held(self) -> set[Place]:
        return {place for run in self._runs.values() for place in places(run.start.placement)}

    def _start(self, start: Start, *, stopping: bool = False) -> None:
        launch, held = self._launches(start), self._held()
        folder = self._folders.of(start.run_id)
        files = [str(self._logs.of_reports(start).absolute()), str(self._logs.of_cadence(start))]
        # An error here is raised, as a run that may be alive must not be reported as ended.
        is_new = not folder.path.exists()
        plan = None if is_new else folder.plan()
        run = LocalRun(start, launch, self._lasting, plan or RunPlan(uuid4().hex, 0, 0, files))
        members = [Member(folder, rank, run.plan.token) for rank in range(len(start.placement))]
        run.unstarted = [member for member in members if is_new or not member.find()]
        for member in members:
            if member not in run.unstarted:
                self._add(run, member)
        self._runs[start.run_id] = run
        if stopping:
            run.stop()
        try:
            if not plan:
                port = free_port({other.plan.port for other in self._runs.values()})
                run.plan = run.plan._replace(port=port, nodes=len(members))
                folder.create(run.plan)
            self._logs.prepare(start, launch, private=self._lasting)
            run.reports = self._reports.begin(start, launch)
            run.cadence = self._logs.of_cadence(start) if len(members) > 1 else None
            if not run.members:
                self._prepare_first_start(run, held)
            elif any(member.channel for member in run.members):
                # Its rules were withdrawn when the last scheduler ended.
                self._route(run)
                # It may have been updated just before that scheduler ended.
                run.tell_time_limit()
                for member in run.members:
                    if member.channel and "cgroup" in (folder.record(member.rank) or {}):
                        self._orders.confine(run, member)
        except OSError as error:
            if run.unstarted:
                run.give_up_starting(error.errno, f"cannot start: {error}")
        if run.members or start.run_id not in self._routing:
            self._launch(run)

    def _prepare_first_start(self, run: LocalRun, held: set[Place]) -> None:
        start, need_mib = run.start, run.launch.job.device_memory_mib
        if not run.launch.may_begin:
            run.end_early(Outcome.LOST, "the store was restored from a backup")
        elif obstacle := self._gpus.obstacle(start, held, need_mib):
            run.end_early(Outcome.NOT_STARTED, obstacle)
        elif not run.told_to_stop:
            self._logs.note(start, run.launch, self._switches.shown(start))
            self._route(run)

    def _route(self, run: LocalRun) -> None:
        self._switches.keep(run.start)
        if (crossing := self._switches.crossings.get(run.start.run_id)) and crossing.has_rules:
            self._routing[run.start.run_id] = run

    def _change_route(self, run: LocalRun, route: Route) -> None:
        run.start = replace(run.start, route=route)
        if (crossing := self._switches.crossings.get(run.start.run_id)) and crossing.is_live:
            self._logs.note(run.start, run.launch, self._switches.shown(run.start))
            self._route(run)

    def _launch(self, run: LocalRun) -> None:
        unstarted, run.unstarted = run.unstarted, []
        if unstarted and run.told_to_stop:
            run.end_early(Outcome.STOPPED)
        try:
            for member in () if run.early_end else unstarted:
                member.start(self._orders.of(run, member), self._forker)
                self._add(run, member)
        except OSError as error:
            run.give_up_starting(error.errno, f"cannot start: {error}")
        self._conclude_if_gone(run)

    def _add(self, run: LocalRun, member: Member) -> None:
        run.members.append(member)
        if member.channel:
            hear = partial(self._hear_member, run, member, member.channel)
            self._selector.register(member.channel, EVENT_READ, hear)
        else:
            self._unsupervised.append((run, member))

    def _hear_member(self, run: LocalRun, member: Member, channel: socket.socket) -> None:
        if not member.receive():
            self._selector.unregister(channel)
            member.hang_up()
            self._unsupervised.append((run, member))

    def _hear_routes(self, run: LocalRun) -> None:
        crossing = self._switches.crossings[run.start.run_id]
        if crossing.is_live and not crossing.error:
            self._route_failures.pop(run.start.job_id, None)
        elif crossing.is_live and run.unstarted:
            self._end_unrouted(run, crossing.error)
        elif crossing.is_live:
            note = f"it goes on without its routes: {crossing.error}"
            self._logs.note(run.start, run.launch, [note])
        self._launch(run)

    def _end_unrouted(self, run: LocalRun, error: str) -> None:
        """Its routes were not applied, so it never began."""
        if run.told_to_stop:
            run.end_early(Outcome.STOPPED)
            return
        self._route_failures[run.start.job_id] += 1
        is_final = self._route_failures[run.start.job_id] >= _TRIES_TO_ROUTE
        tries = f" in {_TRIES_TO_ROUTE} tries" if is_final else ""
        error = f"cannot apply its routes{tries}: {error}"
        run.end_early(Outcome.FAILED if is_final else Outcome.NOT_STARTED, error)
        self._logs.note(run.start, run.launch, [error])

    def _conclude_if_gone(self, run: LocalRun) -> None:
        if run.members:
            return
        start = run.start
        self._switches.release(start.run_id)
        if not self._switches.is_settled(start.run_id):
            self._routing[start.run_id] = run
            return
        self._routing.pop(start.run_id, None)
        crossing = self._switches.crossings.get(start.run_id)
        left = crossing.left_behind if crossing else ()
        notes = [f"a rule is left behind; to withdraw it: {command}" for command in left]
        self._logs.note(start, run.launch, notes)
        del self._runs[start.run_id]
        self._gpus.release(start.placement)
        event, self._exits[start.run_id] = run.result()
        last_reports, done = self._reports.end(start, lost=event.outcome is Outcome.LOST)
        self._events += last_reports
        self._events.append(
            replace(event, done=done) if run.launch.job.preemptible or done == 1 else event
        )
