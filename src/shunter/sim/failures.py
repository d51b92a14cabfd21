"""Nodes that fail at random and come back."""

from functools import partial
from random import Random

from shunter.model.cluster import Cluster
from shunter.model.events import NodeFailed, NodeRecovered
from shunter.sim.event_queue import EventQueue
from shunter.sim.scenario import Scenario
from shunter.sim.workload import Workload
from shunter.sim.world import World


def failure_horizon_s(workload: Workload, cluster: Cluster) -> float:
    """Failures must stop some day, or a job much longer than the time between them never ends."""
    runnable = [(job, alone_s) for job, _, alone_s in workload.jobs if job.configs]
    work_s = sum(job.configs[0].size * alone_s for job, alone_s in runnable)
    longest_s = max((alone_s for _, alone_s in runnable), default=0.0)
    spread_s = work_s / (sum(cluster.devices.values()) or 1)
    return workload.jobs[-1].job.submit_s + 5 * max(spread_s, longest_s)


class NodeFailures:
    def __init__(
        self, world: World, timers: EventQueue, scenario: Scenario, until_s: float
    ) -> None:
        self._world = world
        self._timers = timers
        self._scenario = scenario
        self._until_s = until_s
        self._chance = Random(f"failures {scenario.seed}")

    def await_failure(self, node: int) -> None:
        if mtbf_s := self._scenario.node_mtbf:
            time_s = self._timers.now_s + self._chance.expovariate(1 / mtbf_s)
            if time_s < self._until_s:
                self._timers.at(time_s, partial(self._fail, node))

    def _fail(self, node: int) -> None:
        self._world.crash(node)
        self._world.events.append(NodeFailed(node))
        self._timers.at(self._timers.now_s + self._scenario.node_repair, partial(self._mend, node))

    def _mend(self, node: int) -> None:
        self._world.events.append(NodeRecovered(node))
        self.await_failure(node)
