"""The runs that the service knows of, and how Slurm's word on a job becomes a run's end."""

import time
from dataclasses import dataclass, field
from math import inf

from shunter.backends.base import Exit
from shunter.backends.launch import Launch
from shunter.backends.slurm.changes import Series
from shunter.backends.slurm.nodes import names_in
from shunter.backends.slurm.poller import SlurmState
from shunter.backends.slurm.queue import Ending, SlurmJob
from shunter.backends.slurm.turns import TurnFiles
from shunter.model.commands import Start
from shunter.model.events import Event, Outcome, RunEnded

TIMED_OUT = "exceeded its time limit"
FORGOTTEN = "Slurm no longer lists it, and has no record of how it ended"

REMEMBERED_S = 60.0
"""Slurm lists an ended job for longer, so one that vanishes sooner was lost by its controller."""

_CANCELLED = "cancelled in Slurm"
_REFUSED = ("BadConstraints", "Reservation", "ReqNodeNotAvail, Reserved")
_SHORTEST_S = 0.5
"""Slurm counts whole seconds, so a short run may seem to take none."""
_LOST_STATES = ("NODE_FAIL", "BOOT_FAIL", "PREEMPTED")


@dataclass(eq=False, slots=True)
class SlurmRun:
    """A run that the engine has started, or adopted, and how far Slurm has come with it."""

    origin: str
    start: Start
    assigned: dict[str, int] = field(default_factory=dict)
    """How many devices it has on each node, by name. Empty where only Slurm knows."""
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
    warning: Series = field(default_factory=list)
    """The signal that was last asked for."""
    signalled_s: float | None = None
    timed_out: bool = False
    has_ended: bool = False
    error: str = ""
    """Why it is being taken back."""

    def has_had_grace(self, grace_s: float) -> bool:
        """Ask once its signal is sent. The grace period begins with the first call."""
        self.signalled_s = self.signalled_s or time.monotonic()
        return time.monotonic() >= self.signalled_s + grace_s

    def why_not_started(self, entry: SlurmJob, polled: SlurmState, timeout_s: float) -> str:
        """For a released job that still waits. Empty for as long as it may yet start."""
        self.released_s = self.released_s or time.monotonic()
        waited_s, kind = time.monotonic() - self.released_s, self.start.config.kind
        if entry.reason.startswith(_REFUSED) or entry.is_limited or waited_s > timeout_s:
            return f"Slurm did not start it on {','.join(self.assigned)} ({entry.reason})"
        for name, devices in self.assigned.items():
            if (index := polled.fleet.index.get(name)) is None:
                return f"{name} has left the cluster"
            load, node = polled.loads[index], polled.fleet.cluster.nodes[index]
            if load.closure and not load.is_unheard:
                return f"{name} is {load.closure}"
            # The nodes are read after the jobs, so at first the GPUs in use may be its own.
            is_full = load.gpus.get(kind, 0) + devices > node.devices.count(kind)
            if is_full and entry.reason == "Resources":
                return f"another job has taken the GPUs of {name}"
        return ""


@dataclass(eq=False, slots=True, kw_only=True)
class SubmittedRun(SlurmRun):
    """A run for which the service calls sbatch itself."""

    launch: Launch
    seen_s: float = -inf
    """When Slurm last listed it."""
    turns: TurnFiles | None = None
    is_recorded: bool = False
    has_new_limit: bool = False
    """Whether Slurm may have yet to learn of it."""
    is_warned: bool = False
    """Whether its signal has been sent, and may have come in time."""
    has_exited: bool = False
    """Once it was told to stop, be it by itself or on the signal."""

    @property
    def name(self) -> str:
        return f"{self.origin} {self.start.run_id}"

    @property
    def is_the_job(self) -> bool:
        """Whether the job would go on as this run if the service died now."""
        return (
            bool(self.slurm_id) and self.start.sample is None and not (self.is_warned or self.error)
        )

    @property
    def has_outrun_its_signal(self) -> bool:
        return self.has_exited and self.is_the_job

    @property
    def needs_standby(self) -> bool:
        return self.start.sample is not None or self.was_told or bool(self.error)


class SlurmRuns:
    """The live runs, and the ends that the service has yet to hear or to store."""

    def __init__(self) -> None:
        self.live: dict[str, SlurmRun] = {}
        """By origin."""
        self.by_id: dict[int, SlurmRun] = {}
        self.exits: dict[int, Exit] = {}
        self.events: list[Event] = []
        self.ended: set[str] = set()
        """The origins whose runs have ended since the last report."""
        self.have_changed = True
        """Whether the engine may have a run otherwise than Slurm does."""

    def open(self, run: SlurmRun) -> None:
        self.live[run.origin] = self.by_id[run.start.run_id] = run

    def note_running(self, run: SlurmRun, entry: SlurmJob) -> None:
        if run.began_s is None:
            run.began_s, run.restarts, run.error = began_s_of(entry), entry.restarts, ""
        is_placed = run.assigned and entry.state == "RUNNING"
        if is_placed and run.assigned.keys() != set(names_in(entry.node_list)):
            run.assigned, self.have_changed = {}, True

    def finish(
        self, run: SlurmRun, outcome: Outcome, error: str = "", ending: Ending | None = None
    ) -> None:
        del self.live[run.origin], self.by_id[run.start.run_id]
        self.ended.add(run.origin)
        run.has_ended = True
        if isinstance(run, SubmittedRun) and run.turns:
            run.turns.remove()
        code = ending.code if ending else None
        ended_s = (ending and ending.end_s) or time.time()
        began_s = run.began_s or (ending and ending.start_s) or ended_s
        ran_s, is_cancelled = max(ended_s - began_s, 0.0), error == _CANCELLED
        is_timed = outcome is Outcome.COMPLETED and run.start.sample is not None
        run_id, measured_s = run.start.run_id, max(ran_s, _SHORTEST_S) if is_timed else None
        self.exits[run_id] = Exit(code, ran_s, ended_s, error == TIMED_OUT, is_cancelled)
        self.events.append(RunEnded(run_id, outcome, measured_s=measured_s, error=error))


def began_s_of(entry: SlurmJob) -> float:
    """For a job that has started. Slurm's clock may be ahead."""
    return min(entry.start_s or time.time(), time.time())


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
