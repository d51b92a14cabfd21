"""Jobs and runs as the simulated world knows them. Progress is kept as work, rate and time."""

from dataclasses import dataclass

from shunter.model.commands import Start
from shunter.model.replay import JobOutcome
from shunter.sim.event_queue import Timer
from shunter.sim.pace import Pace
from shunter.sim.truth import Truth


@dataclass(slots=True, eq=False)
class TrueJob:
    outcome: JobOutcome
    truth: Truth
    saved: float = 0.0
    """The fraction of its work that earlier runs left behind."""
    run: "TrueRun | None" = None


@dataclass(slots=True, eq=False)
class TrueRun:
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
