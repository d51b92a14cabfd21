"""Which jobs keep a cadence, and what it is."""

from collections.abc import Hashable, Iterable, Mapping
from math import frexp, fsum

from shunter.model.commands import SetPhase
from shunter.model.traffic import Cadence, Traffic
from shunter.policy.interleave.graph import Link, components, has_loop, links_by_job, shared
from shunter.policy.interleave.padding import (
    MARGIN,
    MOST_FAMILIES,
    CadencePlan,
    ContendingJobs,
    best_plan,
)
from shunter.policy.interleave.stretch import at_worst, free_slowdown, least_share, peak

_FAMILY_SPREAD = 1.06
_PARTS_TRIED = 4
_MOST_EXPOSURE = 2.5
"""A part and its neighbours, over the part. Outsiders' stretch soon eats up the gain."""
_MOST_LOOPED_CROSSINGS = 32
"""A group with loops is searched whole, so its size bounds the work."""


class Interleaver:
    """Keeps the running jobs' cadences up to date, beside whichever policy starts them."""

    def __init__(self) -> None:
        self._traffic: dict[int, Traffic] = {}
        self._links: dict[int, frozenset[Hashable]] = {}
        self._users: dict[Hashable, set[int]] = {}
        self._planned: dict[int, Cadence] = {}
        self._cadences: dict[int, Cadence] = {}
        """The same, as they were sent."""
        self._changed: set[int] = set()
        self._in_doubt: set[int] = set()

    def doubt(self, run_id: int) -> None:
        """An earlier scheduler may have given it a cadence."""
        self._in_doubt.add(run_id)

    def traffic(self, run_id: int) -> Traffic | None:
        return self._traffic.get(run_id)

    def learn(self, run_id: int, traffic: Traffic, links: frozenset[Hashable]) -> None:
        self._leave_links(run_id)
        self._traffic[run_id], self._links[run_id] = traffic, links
        for link in links:
            self._users.setdefault(link, set()).add(run_id)
        self._changed.add(run_id)

    def forget(self, run_id: int) -> None:
        self._leave_links(run_id)
        self._traffic.pop(run_id, None)
        self._planned.pop(run_id, None)
        self._cadences.pop(run_id, None)
        self._changed.discard(run_id)
        self._in_doubt.discard(run_id)

    def phases(self, now_s: float) -> list[SetPhase]:
        """Plans again each part of the graph that has changed."""
        commands = []
        while self._changed:
            members, links = self._component(min(self._changed))
            self._changed -= members
            jobs = {run_id: self._traffic[run_id] for run_id in sorted(members)}
            planned = plan_cadences(jobs, sorted(links, key=sorted)) if links else {}
            if all(planned.get(run_id) == self._planned.get(run_id) for run_id in jobs):
                continue
            cadences = self._without_a_jump(planned, 1000 * now_s)
            for run_id in jobs:
                self._planned.pop(run_id, None)
                if (cadence := cadences.get(run_id)) != self._cadences.pop(run_id, None):
                    commands.append(SetPhase(run_id, cadence))
            self._planned |= planned
            self._cadences |= cadences
        doubted, self._in_doubt = self._in_doubt - self._cadences.keys(), set()
        return [*(SetPhase(run_id, None) for run_id in sorted(doubted)), *commands]

    def _without_a_jump(self, planned: dict[int, Cadence], now_ms: float) -> dict[int, Cadence]:
        """Turned together, so that the next turn of one that has a cadence stays where it is.

        Otherwise each would idle for up to a period, after which TCP starts slowly again.
        """
        if (anchor := next(filter(self._cadences.__contains__, planned), None)) is None:
            return planned
        period_ms, shift_ms = self._cadences[anchor]
        turn_ms = now_ms + (shift_ms - now_ms) % period_ms - planned[anchor].shift_ms
        return {
            run_id: Cadence(period_ms, (shift_ms + turn_ms % period_ms) % period_ms)
            for run_id, (period_ms, shift_ms) in planned.items()
        }

    def _component(self, first: int) -> tuple[set[int], set[frozenset[int]]]:
        members, links, frontier = {first}, set(), [first]
        while frontier:
            for link in self._links[frontier.pop()]:
                if len(users := self._users[link]) > 1:
                    links.add(frozenset(users))
                    frontier += users - members
                    members |= users
        return members, links

    def _leave_links(self, run_id: int) -> None:
        for link in self._links.pop(run_id, ()):
            self._users[link].discard(run_id)
            self._changed |= self._users[link]


def plan_cadences(
    jobs: Mapping[int, Traffic], links: Iterable[frozenset[int]], capacity: float = 1.0
) -> dict[int, Cadence]:
    """Cadences for the jobs that gain, as a group, over running freely.

    Each link is the set of jobs that cross it, and carries `capacity` NIC rates.
    """
    planner = _Planner(jobs, links, capacity)
    cadences: dict[int, Cadence] = {}
    for component in components(planner.links):
        cadences |= planner.plan_component(component)
    return cadences


class _Planner:
    """Chooses which of the jobs on contended links are planned together."""

    def __init__(self, jobs: Mapping[int, Traffic], links: Iterable[Link], capacity: float) -> None:
        self.jobs, self.capacity = jobs, capacity
        self.duties = {job: duty for job, traffic in jobs.items() if (duty := traffic.duty) > 0}
        self.peaks = {job: peak(jobs[job]) for job in self.duties}
        self.links = [
            link
            for link in shared(links, frozenset(self.duties))
            if sum(map(self.peaks.__getitem__, link)) > capacity
        ]
        self.crossed = links_by_job(self.links)
        self.neighbours = {job: frozenset[int]().union(*on) for job, on in self.crossed.items()}

    def plan_component(self, component: Link) -> dict[int, Cadence]:
        """Plans it whole or in disjoint parts, whichever gains more."""
        families = self._families(component)
        whole = self._plan(component) if len(families) <= MOST_FAMILIES else None
        # A plan that costs no more than the margin cannot be bettered.
        if whole and whole.slowdown <= len(component) * MARGIN * 1.001:
            return dict(zip(sorted(component), whole.cadences, strict=True))
        parts = self._parts(component, families)
        plans = [(part, plan) for part in parts if (plan := self._plan(part))]
        cadences: dict[int, Cadence] = {}
        gain = 0.0
        for part, plan in sorted(plans, key=lambda each: -self._gain(*each)):
            if part.isdisjoint(cadences):
                cadences |= zip(sorted(part), plan.cadences, strict=True)
                gain += self._gain(part, plan)
        if whole and self._gain(component, whole) >= gain:
            return dict(zip(sorted(component), whole.cadences, strict=True))
        return cadences

    def _gain(self, jobs: Link, plan: CadencePlan) -> float:
        return sum(map(self._free_slowdown, sorted(jobs))) - plan.slowdown

    def _free_slowdown(self, job: int) -> float:
        load = max([fsum(map(self.duties.__getitem__, link)) for link in self.crossed[job]])
        return free_slowdown(self.jobs[job], load - self.duties[job], self.capacity)

    def _parts(self, component: Link, families: Iterable[Link]) -> list[Link]:
        """Single links, and connected jobs of one family: those with the fewest outsiders."""
        parts = {link for link in self.links if link <= component}
        for family in families:
            kin = (self.neighbours[job] & family for job in family)
            parts.update(components([each for each in kin if len(each) > 1]))
        ranked = []
        for part in parts - {component}:
            exposure = len(part.union(*map(self.neighbours.__getitem__, part))) / len(part)
            if exposure <= _MOST_EXPOSURE:
                ranked.append((exposure, sorted(part)))
        return [frozenset(part) for _, part in sorted(ranked)[:_PARTS_TRIED]]

    def _families(self, jobs: Link) -> list[Link]:
        """Sets of jobs whose periods are nearly equal, but for powers of two."""
        families: list[list[int]] = []
        limit = 0.0
        for mantissa, job in sorted((frexp(self.jobs[job].iteration_ms)[0], job) for job in jobs):
            if mantissa > limit:
                families.append([])
                limit = mantissa * _FAMILY_SPREAD
            families[-1].append(job)
        return [frozenset(family) for family in families]

    def _plan(self, members: Link) -> CadencePlan | None:
        if len(members) > MOST_FAMILIES and len(self._families(members)) > MOST_FAMILIES:
            return None
        inner = shared({link for job in members for link in self.crossed[job]}, members)
        if sum(map(len, inner)) > _MOST_LOOPED_CROSSINGS and has_loop(inner):
            return None
        order = sorted(members)
        free = sum(map(self._free_slowdown, order))
        alone_ms = tuple(self.jobs[job].iteration_ms for job in order)
        to_gain = free - MARGIN * len(order)
        exposed = []
        for job, alone in zip(order, alone_ms, strict=True):
            exposed.append(self._exposed(job, members))
            to_gain -= (exposed[-1].iteration_ms / alone - 1) * MARGIN
            if to_gain <= 0:
                return None
        number = {job: index for index, job in enumerate(order)}
        links = tuple(frozenset(map(number.__getitem__, on)) for on in inner)
        return best_plan(ContendingJobs(tuple(exposed), alone_ms, links, self.capacity), free)

    def _exposed(self, job: int, members: Link) -> Traffic:
        """The job's traffic at its worst, given the jobs that are left out."""
        outsiders = [self.jobs[other] for other in sorted(self.neighbours[job] - members)]
        if not outsiders and self.peaks[job] <= self.capacity:
            return self.jobs[job]
        shares = [
            least_share(
                self.peaks[job],
                sum(self.peaks[other] for other in link & members),
                [self.peaks[other] for other in link - members],
                self.capacity,
            )
            for link in self.crossed[job]
            if not link <= members
        ]
        share = min(shares, default=self.capacity)
        return at_worst(self.jobs[job], share, outsiders, self.capacity)
