"""The runs that the service knows of, and how Slurm's word on a job becomes a run's end."""

import time
from dataclasses import dataclass, field

from shunter.backends.base import Exit
from shunter.backends.slurm.queue import Ending, SlurmJob
from shunter.model.commands import Start
from shunter.model.events import Event, Outcome, RunEnded

TIMED_OUT = "exceeded its time limit"
FORGOTTEN = "Slurm no longer lists it, and has no record of how it ended"

_CANCELLED = "cancelled in Slurm"
_SHORTEST_S = 0.5
"""Slurm counts whole seconds, so a short run may seem to take none."""
_LOST_STATES = ("NODE_FAIL", "BOOT_FAIL", "PREEMPTED")


@dataclass(eq=False, slots=True)
class SlurmRun:
    origin: str
    start: Start | None = None
    """None for one that was found running, until the service has given it an id."""
    seats: dict[str, int] = field(default_factory=dict)
    """Its devices on each node, by name. Empty where only Slurm knows."""
    slurm_id: str = ""
    began_s: float | None = None
    """Once it has been seen to run."""
    restarts: int | None = None
    is_recovered: bool = False
    is_prepared: bool = False
    """Whether the placement that Slurm shows is this run's."""
    released_s: float | None = None
    was_told: bool = False
    """To stop."""
    is_warned: bool = False
    """Whether its signal has been asked for."""
    signalled_s: float | None = None
    timed_out: bool = False
    error: str = ""
    """Why it is being taken back."""


class SlurmRuns:
    def __init__(self) -> None:
        self.live: dict[str, SlurmRun] = {}
        """By origin."""
        self.by_id: dict[int, SlurmRun] = {}
        self.exits: dict[int, Exit] = {}
        self.events: list[Event] = []
        self.over: set[str] = set()
        """The origins whose runs have ended since the last news."""
        self.needs_survey = True

    def open(self, run: SlurmRun) -> None:
        self.live[run.origin] = run
        if run.start:
            self.by_id[run.start.run_id] = run

    def note_running(self, run: SlurmRun, entry: SlurmJob, nodes: list[str]) -> None:
        if run.began_s is None:
            run.began_s, run.error = min(entry.start_s or time.time(), time.time()), ""
            run.restarts = entry.restarts
        if entry.state == "RUNNING" and run.seats and run.seats.keys() != set(nodes):
            run.seats, self.needs_survey = {}, True

    def finish(
        self, run: SlurmRun, outcome: Outcome, error: str = "", ending: Ending | None = None
    ) -> None:
        del self.live[run.origin]
        self.over.add(run.origin)
        if not run.start:
            return
        code = ending.code if ending else None
        ended_s = (ending and ending.end_s) or time.time()
        began_s = run.began_s or (ending and ending.start_s) or ended_s
        ran_s, is_cancelled = max(ended_s - began_s, 0.0), error == _CANCELLED
        is_timed = outcome is Outcome.COMPLETED and run.start.sample is not None
        run_id, measured_s = run.start.run_id, max(ran_s, _SHORTEST_S) if is_timed else None
        del self.by_id[run_id]
        self.exits[run_id] = Exit(code, ran_s, ended_s, error == TIMED_OUT, is_cancelled)
        self.events.append(RunEnded(run_id, outcome, measured_s=measured_s, error=error))


def verdict(ending: Ending) -> tuple[Outcome, str]:
    """For a job that ended without Shunter's doing."""
    if ending.state == "COMPLETED":
        return Outcome.COMPLETED, ""
    errors = {
        "FAILED": f"exit status {ending.code}",
        "TIMEOUT": TIMED_OUT,
        "CANCELLED": _CANCELLED,
    }
    outcome = Outcome.LOST if ending.state in _LOST_STATES else Outcome.FAILED
    return outcome, errors.get(ending.state, f"Slurm ended it as {ending.state}")
