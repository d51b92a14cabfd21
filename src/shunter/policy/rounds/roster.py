"""Who bids in a round: everyone on a small cluster, and a bounded few on a large one."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from heapq import heapify, heappop, heapreplace, merge, nlargest, nsmallest
from itertools import islice
from math import gcd

from shunter.model.cluster import Cluster
from shunter.policy.order.backlog import Backlog, Lane, Owner, owner_of
from shunter.policy.rounds.bidders import Bidder, is_movable
from shunter.state.entries import JobState, Run

_LEAST_WAITING, _MOST_WAITING = 32, 128
_MOST_RUNNING = 192
_FEW_RUNNING = _MOST_RUNNING // 4
_MOST_FROM_A_NODE = 16
_GOLDEN_STEP = 0.618


class Roster:
    def __init__(self, cluster: Cluster, backlog: Backlog) -> None:
        self._backlog = backlog
        self._window = min(max(2 * sum(cluster.devices.values()), _LEAST_WAITING), _MOST_WAITING)
        self.runs: dict[Run, None] = {}
        """All that can be moved."""
        self._on_node: list[dict[Run, None]] = [{} for _ in cluster.nodes]
        self._news: dict[Run, None] = {}
        self._cheapest: list[Run] = []
        self._devices: Counter[Owner] = Counter()
        # Neighbouring nodes are alike, so the tour strides across the cluster.
        self._node, self._stride = 0, int(_GOLDEN_STEP * len(cluster.nodes)) or 1
        while gcd(self._stride, len(cluster.nodes)) > 1:
            self._stride += 1

    def add(self, run: Run) -> None:
        self.runs[run] = self._news[run] = self._on_node[run.placement[0].node][run] = None
        self._devices[owner_of(run.state)] += run.config.devices

    def discard(self, run: Run) -> None:
        if run in self.runs:
            self._devices[owner_of(run.state)] -= run.config.devices
        for runs in (self.runs, self._news, self._on_node[run.placement[0].node]):
            runs.pop(run, None)

    def note_news(self, run: Run) -> None:
        if run in self.runs:
            self._news.pop(run, None)
            self._news[run] = None

    def note_round(self, bidders: list[Bidder]) -> None:
        """Remember each kind's least valuable runs, which are the next to be outbid."""
        self._news.clear()
        by_kind = defaultdict(list)
        for each in bidders if len(self.runs) > _MOST_RUNNING else ():
            if (run := each.state.run) and run is each.menu.run and each.stays is not None:
                kind, size, value = each.offers[each.stays]
                by_kind[kind].append((value / size, run.id, run))
        self._cheapest = [
            run
            for runs in by_kind.values()
            for _, _, run in nsmallest(_FEW_RUNNING // len(by_kind), runs)
        ]

    def running(self) -> list[Run]:
        """The least valuable, the latest to start or to surprise, and whole nodes in turn."""
        if len(self.runs) <= _MOST_RUNNING:
            return list(self.runs)
        chosen = dict.fromkeys(run for run in self._cheapest if run in self.runs)
        chosen |= dict.fromkeys(islice(reversed(self._news), _FEW_RUNNING))
        while len(chosen) < _MOST_RUNNING:
            self._node = (self._node + self._stride) % len(self._on_node)
            runs = self._on_node[self._node]
            for run in list(islice(runs, _MOST_FROM_A_NODE)):
                chosen[run] = runs[run] = runs.pop(run)
        return list(chosen | {run.partner: None for run in chosen if run.partner in self.runs})

    def waiting(self) -> list[JobState]:
        """The shortest, a few of the longest and of the oldest, and some of each owner's."""
        lanes = [
            lane
            for lane in self._backlog.lanes()
            if lane.key.preemptible and is_movable(lane.oldest)
        ]
        if len(lanes) <= self._window and sum(len(lane.by_age) for lane in lanes) <= self._window:
            return [state for lane in lanes for _, state in lane.by_age]
        few = self._window // 4
        many = self._window - 2 * few
        by_length = [lane.by_length for lane in lanes]
        shortest = merge(*nsmallest(many, by_length, key=lambda jobs: jobs[0]))
        long_lanes = nlargest(few, by_length, key=lambda jobs: jobs[-1])
        longest = merge(*map(reversed, long_lanes), reverse=True)
        oldest = merge(*nsmallest(few, [lane.by_age for lane in lanes], key=lambda jobs: jobs[0]))
        states = [state for _, _, state in (*islice(shortest, many), *islice(longest, few))]
        states += [state for _, state in islice(oldest, few)]
        return states + list(islice(self._by_owner(lanes), many))

    def _by_owner(self, lanes: list[Lane]) -> Iterator[JobState]:
        """Always the oldest of whoever would hold least, so that no flood keeps others out."""
        owners: dict[Owner, list[Lane]] = {}
        for lane in lanes:
            owners.setdefault(lane.owner, []).append(lane)
        turns = [
            (self._devices[owner], min(lane.by_age[0][0] for lane in own), owner)
            for owner, own in (owners.items() if len(owners) > 1 else ())
        ]
        heapify(turns)
        queues: dict[Owner, Iterator[tuple[int, JobState]]] = {}
        while turns:
            devices, _, owner = turns[0]
            if owner not in queues:
                queues[owner] = merge(*(lane.by_age for lane in owners[owner]))
            if entry := next(queues[owner], None):
                order, state = entry
                heapreplace(turns, (devices + state.configs[0].devices, order, owner))
                yield state
            else:
                heappop(turns)
