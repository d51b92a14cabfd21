"""What only running a job reveals, and jobs and runs as the simulated world knows them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from shunter.model.commands import Start
from shunter.model.fabric import Route
from shunter.model.gpu_names import closest_name
from shunter.model.job import RunOption
from shunter.model.replay import JobOutcome
from shunter.model.speeds import SpeedTable, TrainingSetup
from shunter.model.trace import TraceRow
from shunter.sim.event_queue import Timer
from shunter.sim.pace import Pace
from shunter.sim.pollux import curve_pace


class Truth(NamedTuple):
    """One job's true speeds."""

    row: TraceRow
    speeds: SpeedTable
    kind_speeds: Mapping[str, float]
    moves: Mapping[str, tuple[str, float]] = {}
    """For a kind that the log does not time: one that it does, and how much faster this is."""

    def pace(self, option: RunOption) -> Pace | None:
        """None where the job cannot run so."""
        row, kind = self.row, option.config.kind.lower()
        if move := self.moves and self.moves.get(option.config.kind):
            return self._moved_pace(option, *move)
        if row.resizable:
            curves = self.speeds.curves[row.model or ""]
            name = closest_name(curves, kind)
            return (
                curve_pace(curves[name], option.config.parts, option.batch_size) if name else None
            )
        duration_s = row.duration_s
        if duration_s and row.devices and self.kind_speeds:
            speed = self.kind_speeds.get
            duration_s *= speed(row.recorded_kind.lower(), 1.0) / speed(kind, 1.0)
        if row.durations_s and (name := closest_name(row.durations_s, kind)):
            duration_s = row.durations_s[name]
        elif row.steps is not None:
            setup = self._setup(kind, option.config.devices, len(option.config.parts) > 1)
            if setup in self.speeds.alone:
                duration_s = row.steps / self.speeds.alone[setup]
        if duration_s is None or duration_s == float("inf"):
            return None
        if row.steps and duration_s:
            samples = row.steps * (row.batch_size or 1)
            return Pace((0.0, duration_s), samples_per_s=samples / duration_s)
        return Pace((0.0, duration_s))

    def _moved_pace(self, option: RunOption, source: str, ratio: float) -> Pace | None:
        unmoved = self._replace(moves={})
        # A speed table may know the kind after all.
        if self.row.duration_s is None and (pace := unmoved.pace(option)):
            return pace
        pace = unmoved.pace(option._replace(config=option.config._replace(kind=source)))
        if not pace or self.row.resizable:
            return None
        return Pace(
            (0.0, pace.times_s[-1] / ratio),
            samples_per_s=pace.samples_per_s and pace.samples_per_s * ratio,
        )

    def restart_s(self, usual_s: float) -> float:
        return usual_s if self.row.restart_cost_s is None else self.row.restart_cost_s

    def kept_beside(self, partner: "Truth", kind: str) -> float:
        """The fraction of its speed that it keeps on a shared device. Zero: the pair fails."""
        own, other = self._setup(kind), partner._setup(kind)
        paired = self.speeds.paired
        if not paired.get((own, other)) or not paired.get((other, own)):
            return 0.0
        return paired[own, other] / self.speeds.alone[own]

    def _setup(self, kind: str, devices: int = 1, spread: bool = False) -> TrainingSetup:
        return TrainingSetup(
            self.row.model or "", self.row.batch_size, self.speeds.name_of(kind), devices, spread
        )


@dataclass(slots=True, eq=False)
class TrueJob:
    """A job in the simulated world."""

    outcome: JobOutcome
    truth: Truth
    reports: bool = False
    logs: bool = False
    saved: float = 0.0
    """The fraction of its work that earlier runs left behind."""
    run: "TrueRun | None" = None


@dataclass(slots=True, eq=False)
class TrueRun:
    """A run in the simulated world. Its progress is kept as work, rate and time."""

    start: Start
    job: TrueJob
    pace: Pace
    start_s: float | None = None
    goal: float = 1.0
    """The fraction of the job that will be done when this run completes."""
    speed: float = 0.0
    """As a fraction of its pace alone."""
    worked_s: float = 0.0
    """Up to `since_s`, in seconds at its pace alone."""
    since_s: float = 0.0
    network_speed: float = 1.0
    halted: bool = False
    partner: "TrueRun | None" = None
    next: Timer | None = None
    next_report: Timer | None = None
    traffic_report: Timer | None = None
    past_routes: tuple[tuple[float, Route], ...] = ()

    @property
    def keeps_work(self) -> bool:
        return self.start.sample is None or self.job.outcome.job.preemptible

    @property
    def work_s(self) -> float:
        """All that this run has to do."""
        saved = self.job.saved
        if not saved and self.goal == 1:
            return self.pace.times_s[-1]
        return self.pace.time_to_s(self.goal) - self.pace.time_to_s(saved)

    def worked_by(self, now_s: float) -> float:
        return self.worked_s + self.speed * max(now_s - self.since_s, 0.0)

    def set_speed(self, speed: float, now_s: float) -> None:
        self.worked_s, self.since_s = self.worked_by(now_s), max(now_s, self.since_s)
        self.speed = speed

    def done_after(self, worked_s: float) -> float:
        saved = self.job.saved
        if not worked_s or not self.keeps_work:
            return saved
        return self.pace.done_after(self.pace.time_to_s(saved) + worked_s)
