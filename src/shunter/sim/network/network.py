"""The simulated network as the world sees it: each run's speed, and a tally of iterations."""

import numpy as np

from shunter.model.cluster import Cluster, devices_by_leaf
from shunter.model.commands import Start
from shunter.model.events import TrafficObserved
from shunter.model.fabric import Fabric, Routing
from shunter.model.links import LinkLog
from shunter.model.traffic import Cadence, Traffic
from shunter.sim.network.contention import Contention, Rating
from shunter.sim.network.recorder import LinkRecorder
from shunter.sim.noise import measurement_factor
from shunter.sim.scenario import Scenario

_TIMING_ERROR = 0.1
"""Of the error in a speed. Phases are timed by a clock, over many iterations."""


class Network:
    def __init__(self, cluster: Cluster, fabric: Fabric, scenario: Scenario) -> None:
        self.fabric = fabric
        self._scenario = scenario
        self._contention = Contention(cluster, fabric, scenario.settings.routing, scenario.seed)
        self._recorder = LinkRecorder(self._contention, fabric) if scenario.record_links else None
        self._ratings: dict[int, tuple[Rating, float]] = {}
        self._sending: set[int] = set()
        self._stale: dict[int, None] = {}
        self._times_ms: list[np.ndarray] = []
        self._counts: list[np.ndarray] = []
        self.overloaded_s = 0.0
        self.has_drawn = False
        """Whether any job's paths or phases were left to chance."""

    def add(self, start: Start, traffic: Traffic, now_s: float) -> None:
        leaves = devices_by_leaf(self.fabric, start.placement)
        if len(leaves) < 2 or self._scenario.settings.routing is Routing.IDEAL:
            undisturbed = Rating(1.0, np.array([traffic.iteration_ms]), np.ones(1), 0.0)
            self._ratings[start.run_id] = undisturbed, now_s
            return
        self._sending.add(start.run_id)
        self.has_drawn = True
        self._mark(self._contention.add(start.run_id, traffic, start.placement, start.route))
        if self._recorder:
            self._recorder.add(start.run_id, start.job_id)

    def remove(self, run_id: int, now_s: float) -> None:
        self._tally(run_id, now_s)
        if run_id in self._sending:
            self._sending.remove(run_id)
            self._stale.pop(run_id, None)
            self._mark(self._contention.remove(run_id))
            if self._recorder:
                self._recorder.remove(run_id, now_s)

    def set_cadence(self, run_id: int, cadence: Cadence | None) -> None:
        if run_id in self._sending:
            self._mark(self._contention.set_cadence(run_id, cadence))

    def new_speeds(self, now_s: float) -> dict[int, float]:
        """For only the runs whose links have changed."""
        speeds = {}
        for run_id in self._stale:
            self._tally(run_id, now_s)
            rating = self._contention.rate(run_id)
            self._ratings[run_id], speeds[run_id] = (rating, now_s), rating.speed
            if self._recorder:
                self._recorder.rated(run_id, rating, now_s)
        self._stale.clear()
        return speeds

    def observe(self, start: Start) -> TrafficObserved | None:
        if start.run_id not in self._sending:
            return None
        traffic, links = self._contention.footprint(start.run_id).as_observed()
        if not traffic.phases:
            return None
        error = measurement_factor(self._scenario, start.job_id, "traffic") ** _TIMING_ERROR
        phases = tuple(
            phase._replace(start_ms=phase.start_ms * error, length_ms=phase.length_ms * error)
            for phase in traffic.phases
        )
        return TrafficObserved(start.run_id, Traffic(traffic.iteration_ms * error, phases), links)

    def iteration_figures_ms(self) -> tuple[float, float]:
        """The mean and the 99th percentile, over every iteration of every job with traffic."""
        if not self._counts:
            return 0.0, 0.0
        times_ms, counts = np.concatenate(self._times_ms), np.concatenate(self._counts)
        order = np.argsort(times_ms, kind="stable")
        tail = np.searchsorted(counts[order].cumsum(), 0.99 * counts.sum())
        return float(times_ms @ counts / counts.sum()), float(times_ms[order[tail]])

    def link_log(self, end_s: float) -> LinkLog | None:
        return self._recorder.log(end_s) if self._recorder else None

    def _mark(self, run_ids: list[int]) -> None:
        self._stale |= dict.fromkeys(run_ids)

    def _tally(self, run_id: int, now_s: float) -> None:
        rating, since_s = self._ratings.pop(run_id, (None, now_s))
        if rating and now_s > since_s:
            iterations = 1000 * (now_s - since_s) / (rating.iterations_ms @ rating.shares)
            self._times_ms.append(rating.iterations_ms)
            self._counts.append(rating.shares * iterations)
            self.overloaded_s += rating.overloaded * (now_s - since_s)
