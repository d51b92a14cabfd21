"""The simulated network as the world sees it, and what it keeps for a report."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from shunter.model.cluster import Cluster, spanned_leaves
from shunter.model.commands import Start
from shunter.model.events import TrafficObserved
from shunter.model.fabric import Fabric, Routing
from shunter.model.links import LinkLog, LinkTurn, Meeting
from shunter.model.traffic import Cadence, Traffic
from shunter.sim.network.contention import Contention, Rating
from shunter.sim.scenario import Scenario

_TIMING_ERROR = 0.1
"""Of the error in a speed. Phases are timed by a clock, over many iterations."""

_SLICES = 160
_MEETINGS_KEPT = 6


class Network:
    """Each run's speed on the network, and a tally of iterations."""

    def __init__(self, cluster: Cluster, fabric: Fabric, scenario: Scenario) -> None:
        self.fabric = fabric
        self._scenario = scenario
        self._contention = Contention(cluster, fabric, scenario.settings.routing, scenario.seed)
        self._recorder = LinkRecorder(self._contention, fabric) if scenario.record_links else None
        self._ratings: dict[int, tuple[Rating, float]] = {}
        self._sending: set[int] = set()
        self._starts: Counter[str] = Counter()
        self._stale: dict[int, None] = {}
        self._times_ms: list[np.ndarray] = []
        self._counts: list[np.ndarray] = []
        self.overloaded_s = 0.0
        self.has_drawn = False
        """Whether any job's paths or phases were left to chance."""

    def add(self, start: Start, traffic: Traffic, now_s: float) -> None:
        leaves = spanned_leaves(self.fabric, start.placement)
        if not leaves or self._scenario.settings.routing is Routing.IDEAL:
            undisturbed = Rating(1.0, np.array([traffic.iteration_ms]), np.ones(1), 0.0)
            self._ratings[start.run_id] = undisturbed, now_s
            return
        self._sending.add(start.run_id)
        self.has_drawn = True
        self._starts[start.job_id] += 1
        name = f"{start.job_id!a} {self._starts[start.job_id]}"
        self._mark(self._contention.add(start.run_id, traffic, start.placement, start.route, name))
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

    def set_route(self, start: Start, now_s: float) -> None:
        """`start` has the new one."""
        if start.run_id in self._sending:
            traffic = self._contention.footprint(start.run_id).traffic
            cadence = self._contention.cadence(start.run_id)
            self.remove(start.run_id, now_s)
            self.add(start, traffic, now_s)
            self.set_cadence(start.run_id, cadence)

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
        error = self._scenario.measurement_factor(start.job_id, "traffic") ** _TIMING_ERROR
        phases = tuple(
            phase._replace(start_ms=phase.start_ms * error, length_ms=phase.length_ms * error)
            for phase in traffic.phases
        )
        timed = Traffic(traffic.iteration_ms * error, phases)
        return TrafficObserved(start.run_id, timed, None if start.route else links)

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


@dataclass(slots=True)
class _Run:
    """What one run has put on its links over time."""

    job_id: str
    links: np.ndarray
    load: np.ndarray
    """On each of those links, at full speed."""
    changes: list[tuple[float, float, float]] = field(default_factory=list)
    """From each time on: its speed, and the share of time that it sends over a full link."""
    meeting: Meeting | None = None


class LinkRecorder:
    """Keeps what the links carried, and which interleaved jobs met on one.

    It draws nothing at random, so a replay is the same with it and without.
    """

    def __init__(self, contention: Contention, fabric: Fabric) -> None:
        self._contention = contention
        self._fabric = fabric
        self._runs: dict[int, _Run] = {}
        self._all: list[_Run] = []
        """A run that is routed again is here once for each route."""
        self._sharing: set[str] = set()
        self._meetings: dict[frozenset[str], Meeting] = {}

    def add(self, run_id: int, job_id: str) -> None:
        footprint = self._contention.footprint(run_id)
        self._runs[run_id] = _Run(job_id, footprint.links, footprint.mean_load())
        self._all.append(self._runs[run_id])

    def rated(self, run_id: int, rating: Rating, now_s: float) -> None:
        """Every change among a run's neighbours rates it anew, and so ends its meeting."""
        run = self._runs[run_id]
        self._change(run, now_s, rating.speed, rating.overloaded)
        if self._contention.shares_links(run_id):
            self._sharing.add(run.job_id)
        if found := self._contention.interleaved_link(run_id):
            link, cadences = found
            footprint = self._contention.footprint
            turns = (
                LinkTurn(self._runs[each].job_id, cadence, footprint(each).on(link))
                for each, cadence in sorted(cadences.items())
            )
            run.meeting = Meeting(self._link_name(link), now_s, now_s, tuple(turns))

    def remove(self, run_id: int, now_s: float) -> None:
        self._change(self._runs[run_id], now_s, 0.0, 0.0)

    def log(self, end_s: float) -> LinkLog:
        fabric, edges_s = self._fabric, np.linspace(0.0, end_s or 1.0, _SLICES + 1)
        loads, crowded = np.zeros((self._contention.link_count, _SLICES)), np.zeros(_SLICES)
        for run in (each for each in self._all if each.changes):
            times_s, speeds, overloads = np.array(run.changes).T
            speed = _slice_means(times_s, speeds, edges_s)
            active = np.flatnonzero(speed)
            loads[np.ix_(run.links, active)] += np.outer(run.load, speed[active])
            crowded += _slice_means(times_s, overloads, edges_s)
        leaves, each = len(fabric.leaf_names), 2 * fabric.uplinks
        busiest = loads[: leaves * each].reshape(leaves, each, _SLICES).max(axis=1).tolist()
        places = list(fabric.leaf_names)
        if len(core := loads[leaves * each :]):
            places.append("third tier")
            busiest.append(core.max(axis=0).tolist())
        return LinkLog(
            float(edges_s[1]),
            dict(zip(places, busiest, strict=True)),
            loads.mean(axis=0).tolist(),
            crowded.tolist(),
            len(self._sharing),
            sorted(self._meetings.values(), key=_length_s, reverse=True),
        )

    def _change(self, run: _Run, now_s: float, speed: float, overloaded: float) -> None:
        run.changes.append((now_s, speed, overloaded))
        if run.meeting:
            self._keep_if_long(run.meeting._replace(end_s=now_s))
            run.meeting = None

    def _keep_if_long(self, meeting: Meeting) -> None:
        jobs, kept = frozenset(turn.job_id for turn in meeting.turns), self._meetings
        if _length_s(meeting) > (_length_s(kept[jobs]) if jobs in kept else 0):
            kept[jobs] = meeting
        if len(kept) > _MEETINGS_KEPT:
            del kept[min(kept, key=lambda each: _length_s(kept[each]))]

    def _link_name(self, link: int) -> str:
        fabric = self._fabric
        leaf, uplink = divmod(link // 2, fabric.uplinks)
        if leaf >= len(fabric.leaf_names):
            return "a link of the third tier"
        ends = f"switch {fabric.leaf_names[leaf]}", f"spine {uplink // fabric.parallel}"
        return f"the link from {ends[link % 2]} to {ends[1 - link % 2]}"


def _length_s(meeting: Meeting) -> float:
    return meeting.end_s - meeting.start_s


def _slice_means(times_s: np.ndarray, values: np.ndarray, edges_s: np.ndarray) -> np.ndarray:
    """Each value holds from its time to the next."""
    sums = np.append(0.0, (values[:-1] * np.diff(times_s)).cumsum())
    return np.asarray(np.diff(np.interp(edges_s, times_s, sums)) / edges_s[1])
