from dataclasses import replace
from functools import partial
from random import Random
from typing import TYPE_CHECKING

from shunter.model.cluster import Placement
from shunter.model.commands import Command, SetPhase, SetRoute, Start
from shunter.model.events import (
    Event,
    HeldOutside,
    LogRead,
    NodeDrained,
    NodeFailed,
    NodeRecovered,
    NodeUndrained,
    Outcome,
    RunEnded,
    RunProgressed,
)
from shunter.model.fabric import Route
from shunter.model.job import RunOption
from shunter.model.replay import JobOutcome, PastRun
from shunter.sim.event_queue import EventQueue, Happening
from shunter.sim.scenario import Scenario
from shunter.sim.true_traffic import traffic_of
from shunter.sim.truth import TrueJob, TrueRun
from shunter.sim.workload import Workload

if TYPE_CHECKING:
    from shunter.sim.network.network import Network

_ITERATIONS_TO_OBSERVE = 20
_CHECKPOINT_EVERY_S = 1800.0
_ECHO_AFTER_S = 60.0

_FIRST_REPORT_S = 60.0
_STEADY_GROWTH = 8.0
_CHANGING_GROWTH = 1.3
"""Reports thin out with time, less so for a job whose pace changes as it trains."""


class World:
    """The simulated cluster: it obeys commands, imperfectly, and reports what a real one would."""

    def __init__(
        self, workload: Workload, scenario: Scenario, timers: EventQueue, network: "Network | None"
    ) -> None:
        self._network = network
        self._scenario = scenario
        self._timers = timers
        self._chance = Random(f"faults {scenario.seed}")
        self._runs: dict[int, TrueRun] = {}
        self._packable_on: dict[Placement, TrueRun] = {}
        self.jobs = {
            job.id: TrueJob(JobOutcome(job, alone_s), truth, reports, logs)
            for job, truth, alone_s, reports, logs in workload.jobs
        }
        self.runs: list[PastRun] = []
        self.failures = 0
        self.events: list[Event] = []
        """Not yet told to the engine."""

    def done(self, job_id: str) -> float:
        """The fraction of a job's work that is done at this moment."""
        job = self.jobs[job_id]
        return job.run.done_after(job.run.worked_by(self._timers.now_s)) if job.run else job.saved

    def obey(self, command: Command) -> None:
        now_s = self._timers.now_s
        if isinstance(command, Start):
            job = self.jobs[command.job_id]
            pace = job.truth.pace(RunOption(command.config, command.batch_size))
            assert pace, "the checker passes only options that the job declared"
            run = job.run = self._runs[command.run_id] = TrueRun(command, job, pace)
            delay_s = self._delay_s(self._scenario.start_delay)
            if self._network and command.route and command.route.rewired:
                delay_s += self._network.fabric.switching_s
            if delay_s:
                self._then(run, now_s + delay_s, partial(self._begin, run))
            else:
                self._begin(run)
        elif isinstance(command, SetPhase):
            if self._network:
                self._network.set_cadence(command.run_id, command.cadence)
        elif isinstance(command, SetRoute):
            if self._network and (moved := self._runs.get(command.run_id)):
                self._change_route(moved, command.route, self._network)
        elif stopped := self._runs.get(command.run_id):
            self._halt(stopped)
            time_s = now_s + self._delay_s(self._scenario.stop_delay)
            self._then(stopped, time_s, partial(self._leave, stopped))

    def settle(self) -> None:
        """Give the runs whose links have changed their new speeds, before time moves on."""
        speeds = self._network.new_speeds(self._timers.now_s) if self._network else {}
        for run_id, speed in speeds.items():
            run = self._runs[run_id]
            if speed != run.network_speed:
                run.network_speed = speed
                self._rate(run)

    def close(self, node: int, from_s: float, until_s: float) -> None:
        """As Slurm drains a node. A job that its failure cut short is short in the log already."""
        for time_s, event in ((from_s, NodeDrained(node)), (until_s, NodeUndrained(node))):
            self._timers.at(max(time_s, 0.0), partial(self.events.append, event))

    def wake(self, time_s: float) -> None:
        """For a pass when a reservation ends."""
        self._timers.at(time_s, partial(self.events.append, HeldOutside(0)))

    def await_failure(self, node: int, chance: Random, until_s: float) -> None:
        """Let a node fail at random and come back, again and again until then."""
        if mtbf_s := self._scenario.node_mtbf:
            time_s = self._timers.now_s + chance.expovariate(1 / mtbf_s)
            if time_s < until_s:
                self._timers.at(time_s, partial(self._fail, node, chance, until_s))

    def _fail(self, node: int, chance: Random, until_s: float) -> None:
        """End every run on a node. A preemptible job keeps its last checkpoint; others nothing."""
        for run in [run for run in self._runs.values() if node in dict(run.start.placement)]:
            if run.job.outcome.job.preemptible:
                worked_s = run.worked_by(self._timers.now_s)
                run.job.saved = run.done_after(worked_s - worked_s % _CHECKPOINT_EVERY_S)
            self._end(run, Outcome.LOST)
        self.events.append(NodeFailed(node))
        self.failures += 1

        def recover() -> None:
            self.events.append(NodeRecovered(node))
            self.await_failure(node, chance, until_s)

        self._timers.at(self._timers.now_s + self._scenario.node_repair, recover)

    def _begin(self, run: TrueRun) -> None:
        if self._scenario.refusal_rate and self._chance.random() < self._scenario.refusal_rate:
            self._end(run, Outcome.NOT_STARTED, error="the simulated node refused it")
            return
        now_s, job = self._timers.now_s, run.job
        restart_s = job.truth.restart_s(self._scenario.settings.restart_cost)
        restarts = job.outcome.start_s is not None or job.truth.row.resizable
        if job.outcome.start_s is None:
            job.outcome.start_s = now_s
        run.start_s, run.since_s = now_s, now_s + restart_s * restarts
        run.goal = min(job.saved + (run.start.sample or 1.0), 1.0)
        if job.outcome.job.pack_kinds and not self._join(run):
            failure = partial(self._end, run, Outcome.NOT_STARTED, error="the pair does not fit")
            self._then(run, now_s + restart_s, failure)
        else:
            self._rate_and_report(run)
            if self._network:
                self._send(run, self._network)

    def _send(self, run: TrueRun, network: "Network") -> None:
        truth = run.job.truth
        traffic = run.pace.traffic or traffic_of(truth.row, truth.speeds, network.fabric.nic_gbps)
        if traffic and run.start.config.devices:
            network.add(run.start, traffic, run.since_s)
            if len(run.start.placement) > 1 and self._scenario.reports_traffic:
                time_s = run.since_s + _ITERATIONS_TO_OBSERVE * traffic.iteration_ms / 1000
                run.traffic_report = self._timers.at(time_s, partial(self._observe, run, network))

    def _change_route(self, run: TrueRun, route: Route, network: "Network") -> None:
        now_s = self._timers.now_s
        if run.start_s is not None and run.start.route:
            run.past_routes += ((now_s, run.start.route),)
        run.start = replace(run.start, route=route)
        network.set_route(run.start, now_s)

    def _observe(self, run: TrueRun, network: "Network") -> None:
        if event := network.observe(run.start):
            self.events.append(event)

    def _join(self, run: TrueRun) -> bool:
        """Take a device, beside whoever is on it. False if the two cannot run together."""
        first = self._packable_on.setdefault(run.start.placement, run)
        if first is not run:
            if not run.job.truth.kept_beside(first.job.truth, run.start.config.kind):
                return False
            first.partner, run.partner = run, first
            self._rate_and_report(first)
        return True

    def _rate(self, run: TrueRun) -> None:
        """Work out a run's speed anew, and from that its end."""
        if run.halted:
            return
        speed = run.network_speed
        if run.partner:
            speed *= run.job.truth.kept_beside(run.partner.job.truth, run.start.config.kind)
        run.set_speed(speed, self._timers.now_s)
        end_s = run.since_s + max(run.work_s - run.worked_s, 0.0) / speed
        self._then(run, end_s, partial(self._complete, run))

    def _rate_and_report(self, run: TrueRun) -> None:
        self._rate(run)
        self._expect_report(run)

    def _halt(self, run: TrueRun) -> None:
        run.halted = True
        run.set_speed(0.0, self._timers.now_s)
        self._expect_report(run)

    def _expect_report(self, run: TrueRun, after_s: float = _FIRST_REPORT_S) -> None:
        """Begin a run's reports anew, as its speed has changed."""
        if run.next_report:
            run.next_report.cancel()
        if run.speed and (run.job.reports or run.job.logs) and not run.start.sample:
            time_s = max(self._timers.now_s, run.since_s) + after_s
            run.next_report = self._timers.at(time_s, partial(self._report, run, after_s))

    def _report(self, run: TrueRun, after_s: float) -> None:
        """Progress is told late, and with an error in every rate."""
        start, pace = run.start, run.pace
        done = run.done_after(run.worked_by(self._timers.now_s))
        # The same set-up always meets the same error, so it cannot be averaged away.
        partner = run.partner.start.job_id if run.partner else None
        what = start.job_id, start.config.kind, start.config.parts, start.batch_size, partner
        factor = run.speed / self._scenario.measurement_factor(*what)
        noise_scale = None
        if pace.noise_scales:
            stage = pace.stage(done)
            error = self._scenario.measurement_factor(start.job_id, stage)
            noise_scale = pace.noise_scales[stage] * error
        samples_per_s = pace.samples_per_s and pace.samples_per_s * factor
        rates = pace.done_per_s(done) * factor, samples_per_s
        if run.job.reports:
            self.events.append(RunProgressed(start.run_id, done, *rates, noise_scale))
        else:
            self.events.append(LogRead(start.run_id, done, rates[0]))
        self._expect_report(run, after_s * (_CHANGING_GROWTH if noise_scale else _STEADY_GROWTH))

    def _complete(self, run: TrueRun) -> None:
        start, measured_s = run.start, None
        if start.sample:
            factor = self._scenario.measurement_factor(start.job_id, start.config.kind)
            measured_s = run.work_s * factor
        if run.keeps_work:
            run.job.saved = run.goal
        self._end(run, Outcome.COMPLETED, measured_s)

    def _leave(self, run: TrueRun) -> None:
        run.job.saved = run.done_after(run.worked_s)
        self._end(run, Outcome.STOPPED)

    def _end(
        self, run: TrueRun, outcome: Outcome, measured_s: float | None = None, error: str = ""
    ) -> None:
        now_s, start, job = self._timers.now_s, run.start, run.job
        for entry in (run.next, run.next_report, run.traffic_report):
            if entry:
                entry.cancel()
        del self._runs[start.run_id]
        job.run = None
        if self._network:
            self._network.remove(start.run_id, now_s)
        if partner := run.partner:
            self._packable_on[start.placement], partner.partner = partner, None
            self._rate_and_report(partner)
        elif self._packable_on and self._packable_on.get(start.placement) is run:
            del self._packable_on[start.placement]
        if run.start_s is not None:
            job.outcome.on_devices_s += now_s - run.start_s
            where = start.config, start.placement, start.batch_size, start.route
            self.runs.append(PastRun(start.job_id, run.start_s, now_s, *where, run.past_routes))
        done = job.saved if job.reports else None
        event = RunEnded(start.run_id, outcome, done, measured_s, error)
        self.events.append(event)
        if self._scenario.echo_rate and self._chance.random() < self._scenario.echo_rate:
            self._timers.at(now_s + _ECHO_AFTER_S, lambda: self.events.append(event))

    def _then(self, run: TrueRun, time_s: float, happening: Happening) -> None:
        if run.next:
            run.next.cancel()
        run.next = self._timers.at(time_s, happening)

    def _delay_s(self, mean_s: float) -> float:
        return self._chance.expovariate(1 / mean_s) if mean_s else 0.0
