from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from math import inf
from random import Random
from typing import TYPE_CHECKING

from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Cluster
from shunter.model.events import JobSubmitted
from shunter.model.fabric import Routing
from shunter.model.reasons import Fragmented, NoIsolatedPath
from shunter.model.records import JobFinished, JobPreempted, JobRefused
from shunter.model.replay import NetworkFigures, Replay
from shunter.model.site_rules import SiteRules
from shunter.model.trace import Trace
from shunter.policy.preemptive import PreemptivePolicy
from shunter.policy.registry import policy_named
from shunter.sim.downtime import closed_spans, on_replays_clock
from shunter.sim.event_queue import EventQueue
from shunter.sim.inference import with_inferred_rules
from shunter.sim.oracle import Oracle
from shunter.sim.scenario import Estimates, Scenario
from shunter.sim.speed_ratios import ratio_in_words
from shunter.sim.true_traffic import traffic_of
from shunter.sim.workload import Workload, build_workload
from shunter.sim.world import World

if TYPE_CHECKING:
    from shunter.sim.network.network import Network

Progress = Callable[[int, int], None]
"""Told how many jobs have ended, and how many there are."""


class Simulation:
    """Drives the engine with a simulated world until every job has ended."""

    def __init__(self, trace: Trace, cluster: Cluster, policy: str, scenario: Scenario) -> None:
        policy_type = policy_named(policy)
        cluster = with_inferred_rules(without_needless_guess(cluster, trace, scenario), trace)
        if scenario.teams:
            settings = replace(scenario.settings, teams=scenario.teams(cluster))
            scenario = replace(scenario, settings=settings)
        self._policy = policy.lower()
        self._scenario = scenario
        self._preempts = issubclass(policy_type, PreemptivePolicy)
        self._oracle = policy_type.needs_oracle or scenario.estimates is Estimates.ORACLE
        self._workload = build_workload(trace, cluster, scenario)
        rules = on_replays_clock(cluster.rules, trace, self._workload.origin_s, scenario.load)
        cluster = replace(cluster, rules=_pooled(rules) if scenario.pool else rules)
        self._timers = EventQueue()
        self._routing = scenario.settings.routing
        self._network: Network | None = None
        if cluster.fabric:
            from shunter.sim.network import network

            self._network = network.Network(cluster, cluster.fabric, scenario)
        self._blocked_s: dict[type, float] = defaultdict(float)
        self._world = World(self._workload, scenario, self._timers, self._network)
        self.estimator = estimator = (
            Oracle(cluster, scenario.settings, self._world)
            if self._oracle
            else Estimator(cluster, scenario.settings, scenario.references, hide_own_family=True)
        )
        self.engine = Engine(cluster, policy_type, estimator)
        for span in closed_spans(rules, self._workload):
            self._world.close(*span)
        for each in rules.reservations:
            self._world.wake(max(each.end_s - rules.origin_s, 0.0))
        self._failures_until_s = inf
        if scenario.node_mtbf:
            self._failures_until_s = _failure_horizon_s(self._workload, cluster)
            chance = Random(f"failures {scenario.seed}")
            for node in range(len(cluster.nodes)):
                self._world.await_failure(node, chance, self._failures_until_s)

    def run(self, progress: Progress | None = None) -> Replay:
        timers, world, engine = self._timers, self._world, self.engine
        jobs = [entry.job for entry in self._workload.jobs]
        submitted = ended = preemptions = 0
        wake_s = inf
        while ended < len(jobs):
            if self._network and not world.events:
                world.settle()
            arrival_s = jobs[submitted].submit_s if submitted < len(jobs) else inf
            now_s = timers.now_s if world.events else min(timers.next_s(), arrival_s, wake_s)
            if now_s == inf:
                raise RuntimeError(f"{self._policy} left jobs waiting on an idle cluster")
            if self._network:
                for cause in set(map(type, engine.reasons())):
                    self._blocked_s[cause] += now_s - timers.now_s
            timers.advance(now_s)
            events = world.events.copy()
            world.events.clear()
            while submitted < len(jobs) and jobs[submitted].submit_s <= now_s:
                events.append(JobSubmitted(jobs[submitted]))
                submitted += 1
            if not events and now_s < wake_s:
                continue
            commands, records, wake_s = engine.step(now_s, events)
            for command in commands:
                world.obey(command)
            for record in records:
                if isinstance(record, JobPreempted):
                    preemptions += 1
                    continue
                if isinstance(record, JobFinished):
                    world.jobs[record.job_id].outcome.end_s = now_s
                elif isinstance(record, JobRefused) and record.quota:
                    world.jobs[record.job_id].outcome.over_quota = True
                ended += 1
                if progress and not ended % 64:
                    progress(ended, len(jobs))
        return self._result(preemptions)

    def _result(self, preemptions: int) -> Replay:
        workload = self._workload
        notes = [*workload.trace_notes, *self.engine.ledger.cluster.notes]
        notes += [f"{count:,} jobs {note}" for note, count in (+workload.notes).items()]
        notes += [ratio_in_words(*pair, ratio) for pair, ratio in workload.estimated.items()]
        if self._preempts and not any(entry.job.preemptible for entry in workload.jobs):
            notes.append(f"no job is preemptible, which hobbles {self._policy}; see --preemptible")
        if self._routing is not Routing.AUTO and not self._network:
            notes.append("the cluster has no fabric, so --routing changes nothing")
        if self._timers.now_s > (until_s := self._failures_until_s):
            notes.append(f"nodes stopped failing at {until_s:,.0f} s, to let jobs end")
        return Replay(
            self._policy,
            self._oracle,
            self.engine.ledger.cluster,
            [job.outcome for job in self._world.jobs.values()],
            sorted(self._world.runs, key=lambda run: run.start_s),
            preemptions,
            workload.skipped,
            workload.past_limit,
            notes,
            self._network_figures(),
            self._is_by_chance(),
            self._network.link_log(self._timers.now_s) if self._network else None,
            workload.estimated,
            self._world.failures,
        )

    def _is_by_chance(self) -> bool:
        jobs = self._workload.jobs
        learns = self._scenario.measurement_error and not self._oracle
        return bool(
            self._scenario.has_faults
            or (self._network and self._network.has_drawn)
            or (learns and any(each.job.sample_kinds or each.reports or each.logs for each in jobs))
        )

    def _network_figures(self) -> NetworkFigures | None:
        if not self._network:
            return None
        return NetworkFigures(
            self._routing.value,
            *self._network.iteration_figures_ms(),
            self._blocked_s[Fragmented],
            self._blocked_s[NoIsolatedPath],
            self._network.overloaded_s,
        )


def _pooled(rules: SiteRules) -> SiteRules:
    """Partitions keep their caps and time limits, but no nodes or precedence of their own."""
    level = {
        name: it._replace(nodes=-1, tier=1, priority=1) for name, it in rules.partitions.items()
    }
    return replace(rules, partitions=level)


def _failure_horizon_s(workload: Workload, cluster: Cluster) -> float:
    """Failures must stop some day, or a job much longer than the time between them never ends."""
    runnable = [(job, alone_s) for job, _, alone_s, *_ in workload.jobs if job.configs]
    work_s = sum(job.configs[0].size * alone_s for job, alone_s in runnable)
    longest_s = max((alone_s for _, alone_s in runnable), default=0.0)
    spread_s = work_s / (sum(cluster.devices.values()) or 1)
    return workload.jobs[-1].job.submit_s + 5 * max(spread_s, longest_s)


def without_needless_guess(cluster: Cluster, trace: Trace, scenario: Scenario) -> Cluster:
    """Jobs that send nothing would be placed, and might wait, for links that nobody has seen."""
    fabric = cluster.fabric
    if not (fabric and fabric.is_guessed) or scenario.settings.routing is not Routing.AUTO:
        return cluster
    if any(traffic_of(row, scenario.speeds, fabric.nic_gbps) for row in trace.rows):
        return cluster
    note = "the log has no traffic, so the guessed fabric is not used unless --routing is given"
    return replace(cluster, fabric=None, notes=(*cluster.notes, note))
