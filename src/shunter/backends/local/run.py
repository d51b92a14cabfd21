"""How the ends of a run's nodes add up to one result."""

import errno
import time
from dataclasses import dataclass, field
from pathlib import Path

from shunter.backends.base import Exit
from shunter.backends.launch import Launch
from shunter.backends.local.supervision.member import Member
from shunter.backends.local.supervision.run_folder import ExitReport, RunPlan
from shunter.backends.local.supervision.supervisor import STOP
from shunter.model.commands import Start
from shunter.model.events import Outcome, RunEnded

_PASSING_SHORTAGES = frozenset({errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE})


@dataclass(slots=True)
class LocalRun:
    """A run on this machine that is not yet over."""

    start: Start
    launch: Launch
    lasting: bool
    """Whether it outlives its scheduler."""
    plan: RunPlan
    reports: Path | None = None
    cadence: Path | None = None
    members: list[Member] = field(default_factory=list)
    """Those that are not yet gone."""
    unstarted: list[Member] = field(default_factory=list)
    told_to_stop: bool = False
    early_end: RunEnded | None = None
    """The first thing that kept it from completing. The other nodes' troubles follow from it."""
    _exits: list[ExitReport] = field(default_factory=list)
    _blamed: ExitReport | None = None

    def end_early(self, outcome: Outcome, error: str = "") -> None:
        self.early_end = self.early_end or RunEnded(self.start.run_id, outcome, error=error)
        self.tell(STOP)

    def give_up_starting(self, number: int | None, error: str) -> None:
        # A service waits for room on the disk. In the foreground that would look like a hang.
        passing = number in _PASSING_SHORTAGES or (self.lasting and number == errno.ENOSPC)
        self.end_early(Outcome.NOT_STARTED if passing else Outcome.FAILED, error)

    def stop(self) -> None:
        self.told_to_stop = True
        self.tell(STOP)

    def tell(self, word: bytes) -> None:
        for member in self.members:
            member.tell(word)

    def tell_time_limit(self) -> None:
        for member in self.members:
            member.ask({"time_limit_s": self.launch.time_left_s(self.start)})

    def member_ended(self, member: Member, node: str) -> None:
        self.members.remove(member)
        where = f" on {node}" if self.start.placement[1:] else ""
        report = (member.record and member.record.get("report")) or member.last_known()
        had_ended = self.early_end
        if not member.record:
            self.end_early(Outcome.NOT_STARTED, f"cannot start a process to watch it{where}")
        elif "report" not in member.record:
            self.end_early(Outcome.LOST, f"the process that watched it died{where}")
        elif report["stopped"] and (report["told"] or self.told_to_stop):
            self.tell(STOP)
        elif report["stopped"]:
            self.end_early(Outcome.LOST, f"stopped from outside{where}")
        elif report["error"]:
            self.give_up_starting(report["errno"], report["error"] + where)
        self._exits.append(report)
        if self.early_end is not had_ended:
            self._blamed = report

    def result(self) -> tuple[RunEnded, Exit]:
        exits, run_id = self._exits, self.start.run_id
        took_s = max((each["took_s"] for each in exits), default=0.0)
        ended_at = max((each["ended_at"] for each in exits), default=time.time())
        decisive = self._blamed
        if self.early_end:
            event = self.early_end
        elif decisive := next((each for each in exits if each["stopped"]), None):
            event = RunEnded(run_id, Outcome.STOPPED)
        else:
            measured_s = None if self.start.sample is None else took_s
            event, decisive = RunEnded(run_id, Outcome.COMPLETED, measured_s=measured_s), exits[0]
        code, timed_out = (decisive["code"], decisive["timed_out"]) if decisive else (None, False)
        if code == 0:
            code = next((each["code"] for each in exits if each["code"] != 0), 0)
        held_s = max((each.get("held_s", 0.0) for each in exits), default=0.0)
        return event, Exit(code, took_s, ended_at, timed_out, held_s=held_s)
