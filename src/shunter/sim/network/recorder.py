"""Keeps what the links carried, and which interleaved jobs met on one, for a report."""

from dataclasses import dataclass, field

import numpy as np

from shunter.model.fabric import Fabric
from shunter.model.links import LinkLog, LinkTurn, Meeting
from shunter.sim.network.contention import Contention, Rating

_SLICES = 160
_MEETINGS_KEPT = 6


@dataclass(slots=True)
class _Run:
    job_id: str
    links: np.ndarray
    load: np.ndarray
    """On each of those links, at full speed."""
    changes: list[tuple[float, float, float]] = field(default_factory=list)
    """From each time on: its speed, and the share of time that it sends over a full link."""
    meeting: Meeting | None = None


class LinkRecorder:
    """It draws nothing at random, so a replay is the same with it and without."""

    def __init__(self, contention: Contention, fabric: Fabric) -> None:
        self._contention = contention
        self._fabric = fabric
        self._runs: dict[int, _Run] = {}
        self._sharing: set[str] = set()
        self._meetings: dict[frozenset[str], Meeting] = {}

    def add(self, run_id: int, job_id: str) -> None:
        footprint = self._contention.footprint(run_id)
        self._runs[run_id] = _Run(job_id, footprint.links, footprint.mean_load())

    def rated(self, run_id: int, rating: Rating, now_s: float) -> None:
        """Every change among a run's neighbours rates it anew, and so ends its meeting."""
        run = self._runs[run_id]
        self._change(run, now_s, rating.speed, rating.overloaded)
        if self._contention.shares_links(run_id):
            self._sharing.add(run.job_id)
        if found := self._contention.interleaved_link(run_id):
            link, cadences = found
            turns = (
                LinkTurn(
                    self._runs[each].job_id, cadence, self._contention.footprint(each).on(link)
                )
                for each, cadence in sorted(cadences.items())
            )
            run.meeting = Meeting(self._link_name(link), now_s, now_s, tuple(turns))

    def remove(self, run_id: int, now_s: float) -> None:
        self._change(self._runs[run_id], now_s, 0.0, 0.0)

    def log(self, end_s: float) -> LinkLog:
        fabric, edges_s = self._fabric, np.linspace(0.0, end_s or 1.0, _SLICES + 1)
        loads, crowded = np.zeros((self._contention.link_count, _SLICES)), np.zeros(_SLICES)
        for run in self._runs.values():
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
