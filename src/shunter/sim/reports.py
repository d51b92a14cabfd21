"""The progress that running jobs report: late, and with an error in every rate."""

from functools import partial

from shunter.model.events import Event, RunProgressed
from shunter.sim.event_queue import EventQueue
from shunter.sim.noise import measurement_factor
from shunter.sim.runs import TrueRun
from shunter.sim.scenario import Scenario

_FIRST_AFTER_S = 60.0
_STEADY_GROWTH = 8.0
_CHANGING_GROWTH = 1.3
"""Reports thin out with time, less so for a job whose pace changes as it trains."""


class SimulatedReports:
    def __init__(self, scenario: Scenario, timers: EventQueue, events: list[Event]) -> None:
        self._scenario = scenario
        self._timers = timers
        self._events = events

    def expect(self, run: TrueRun, after_s: float = _FIRST_AFTER_S) -> None:
        """Begin a run's reports anew, as its speed has changed."""
        if run.next_report:
            run.next_report.cancel()
        if run.speed and run.job.outcome.job.sample_kinds and not run.start.sample:
            time_s = max(self._timers.now_s, run.since_s) + after_s
            run.next_report = self._timers.at(time_s, partial(self._report, run, after_s))

    def _report(self, run: TrueRun, after_s: float) -> None:
        start, pace = run.start, run.pace
        done = run.done_after(run.worked_by(self._timers.now_s))
        # The same set-up always meets the same error, so it cannot be averaged away.
        partner = run.partner.start.job_id if run.partner else None
        what = start.job_id, start.config.kind, start.config.parts, start.batch_size, partner
        factor = run.speed / measurement_factor(self._scenario, *what)
        noise_scale = None
        if pace.noise_scales:
            stage = pace.stage(done)
            error = measurement_factor(self._scenario, start.job_id, stage)
            noise_scale = pace.noise_scales[stage] * error
        samples_per_s = pace.samples_per_s and pace.samples_per_s * factor
        self._events.append(
            RunProgressed(
                start.run_id, done, pace.done_per_s(done) * factor, samples_per_s, noise_scale
            )
        )
        self.expect(run, after_s * (_CHANGING_GROWTH if noise_scale else _STEADY_GROWTH))
