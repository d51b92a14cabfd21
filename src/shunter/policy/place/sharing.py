"""Where a gang goes when it must share links, and whether it had better wait."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import islice
from math import inf
from typing import NamedTuple

from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Placement, devices_by_leaf
from shunter.model.fabric import Routing
from shunter.model.job import Config, RunOption
from shunter.policy.interleave.affinity import likely_links
from shunter.policy.interleave.graph import makes_loop
from shunter.policy.interleave.padding import candidate_score
from shunter.state.capacity import NodeFilter
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger, Listener
from shunter.state.network.fabric_capacity import FabricCapacity

_PADDING = 0.02
"""Even a perfect score costs something, so a placement that shares nothing is better."""
_DOUBT = 2.0
"""Durations are rough guesses, so waiting must look this much better than starting."""


class _Candidate(NamedTuple):
    """A placement, and how much it would share."""

    placement: Placement
    links: list[tuple[Run, ...]]
    """The runs on each link that it would share. Links with the same runs count once."""
    overlap: float


class Sharing(Listener):
    """Chooses among placements by the jobs that a gang would meet on its links."""

    def __init__(self, ledger: Ledger, estimator: Estimator, interleave: bool) -> None:
        assert ledger.cluster.fabric and isinstance(ledger.capacity, FabricCapacity)
        self._ledger, self._fabric, self._capacity = ledger, ledger.cluster.fabric, ledger.capacity
        self._estimator, self._interleave = estimator, interleave
        self._users: dict[Hashable, dict[Run, None]] = {}
        ledger.listeners.append(self)

    def choose(
        self, draft: Draft, state: JobState, config: Config, allowed: NodeFilter | None
    ) -> Placement | None:
        placement = self._capacity.find(config, allowed)
        if not placement or len(devices_by_leaf(self._fabric, placement)) < 2:
            return placement
        best = self._candidate(placement)
        if best.links:
            rest = islice(self._capacity.candidates(config, allowed), 1, None)
            others = map(self._candidate, rest)
            best = min([best, *others], key=lambda each: self._rank(state, config, each))
        if self._estimator.settings.routing is Routing.AUTO:
            neighbours = _neighbours(best.links)
            wait_s = self._worthwhile_wait_s(state, config, best.placement, neighbours)
            if wait_s < inf:
                draft.wake_at(draft.now_s + max(wait_s, 1.0))
                return None
        return best.placement

    def run_opened(self, run: Run) -> None:
        for link in likely_links(self._fabric, run.placement, run.route):
            self._users.setdefault(link, {})[run] = None

    def run_closed(self, run: Run) -> None:
        for link in likely_links(self._fabric, run.placement, run.route):
            del self._users[link][run]

    def _candidate(self, placement: Placement) -> _Candidate:
        route = self._capacity.route(placement)
        overlap = self._capacity.overlap(placement, route)
        links = likely_links(self._fabric, placement, route) if overlap or not route else ()
        shared = {tuple(users) for link in links if (users := self._users.get(link))}
        in_order = sorted(shared, key=lambda runs: [run.id for run in runs])
        return _Candidate(placement, in_order, overlap if route else len(in_order))

    def _rank(self, state: JobState, config: Config, candidate: _Candidate) -> tuple[bool, float]:
        """CASSINI's order: no loop, then the best score. Scores count by the flows that meet."""
        beliefs, links = self._estimator.traffic, candidate.links
        own = beliefs.of(state.job, config) if self._interleave and links else None
        if not own:
            duties = [beliefs.duty(run.state.job, run.config) for run in _neighbours(links)]
            clash = beliefs.duty(state.job, config) * sum(duties) / (len(duties) or 1)
            return False, candidate.overlap * clash
        known = [
            [t for run in runs if (t := beliefs.of(run.state.job, run.config))] for runs in links
        ]
        existing = {_ids(users) for users in self._users.values() if len(users) > 1}
        score = candidate_score(own, [each for each in known if each])
        return makes_loop(existing, map(_ids, links)), candidate.overlap * (1 + _PADDING - score)

    def _worthwhile_wait_s(
        self, state: JobState, config: Config, placement: Placement, neighbours: list[Run]
    ) -> float:
        """How long to wait for its neighbours to end or a leaf to clear. Infinite: do not."""
        beliefs = self._estimator.traffic
        duty = beliefs.duty(state.job, config)
        own_s = self._left_s(state, RunOption(config, state.job.batch_size))
        others_s = [self._left_s(run.state, run.option) for run in neighbours]
        # Each of two jobs on a link loses the time in which both are Up.
        loss_s = sum(
            2 * min(own_s, other_s) * duty * beliefs.duty(run.state.job, run.config)
            for run, other_s in zip(neighbours, others_s, strict=True)
        )
        choices = [(max(others_s), loss_s)] if neighbours else []
        if squeeze := self._squeeze(placement):
            choices.append((self._until_one_leaf_s(config), loss_s + own_s * duty * squeeze))
        # Its devices stand idle meanwhile, which holds up the whole queue.
        price = _DOUBT * len(self._ledger.waiting)
        return min((wait_s for wait_s, saved_s in choices if price * wait_s < saved_s), default=inf)

    def _left_s(self, state: JobState, option: RunOption) -> float:
        estimator = self._estimator
        return estimator.left(state, self._ledger.now_s) * estimator.total(state.job, option).value

    def _squeeze(self, placement: Placement) -> float:
        """By how much an oversubscribed fabric stretches a gang's Up phases, even alone."""
        fabric, counts = self._fabric, devices_by_leaf(self._fabric, placement).values()
        leaving = max(count * (1 - count / sum(counts)) for count in counts)
        flows = max(leaving / fabric.uplinks, 1.0)
        return max(flows * fabric.nic_gbps / fabric.link_gbps - 1, 0.0)

    def _until_one_leaf_s(self, config: Config) -> float:
        ledger, busy_s = self._ledger, defaultdict[int, float](float)
        for run in ledger.runs.values():
            for node, _ in run.placement:
                busy_s[node] = max(busy_s[node], self._left_s(run.state, run.option))
        by_leaf = defaultdict(list)
        for index, spec in enumerate(ledger.cluster.nodes):
            if self._capacity.healthy[index] and spec.devices.count(config.kind) >= config.parts[0]:
                by_leaf[self._fabric.leaf_of[index]].append(busy_s[index])
        needed = len(config.parts)
        waits_s = (
            sorted(times_s)[needed - 1] for times_s in by_leaf.values() if len(times_s) >= needed
        )
        # A leaf that is clear already was ruled out by something else, such as a reservation.
        return min(waits_s, default=inf) or inf


def _neighbours(links: list[tuple[Run, ...]]) -> list[Run]:
    return list(dict.fromkeys(run for runs in links for run in runs))


def _ids(runs: "dict[Run, None] | tuple[Run, ...]") -> frozenset[int]:
    return frozenset(run.id for run in runs)
