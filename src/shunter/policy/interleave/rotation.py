"""The search for the shifts that put the least demand over capacity.

As one job turns, the excess is piecewise linear, and bends upwards only where one of its edges
meets an opposite edge of another job. Those corners are the only shifts worth trying.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, islice, permutations
from math import inf, lcm
from typing import NamedTuple

from shunter.policy.interleave.demand import Wave, excess, folds_of, walk
from shunter.policy.interleave.graph import Link, has_loop, links_by_job

_TIE = 1e-10
_ORDERS = 6
"""Every order of four jobs, as the first may stay where it is."""
_CENTRING_ROUNDS = 3
_OVERDRAFT = 50_000
"""Further effort that may go into placing every job once, and again into centring it."""

_EFFORT_A_JOB = 15


class _Curve(NamedTuple):
    """The excess that one job adds, by its shift. It is straight between the corners."""

    period: int
    corners: list[int]
    added: list[float]
    dips: set[int]
    """The corners where it may bend upwards."""

    def middle_of_best(self) -> int | None:
        """Of the widest plateau, which tolerates most drift. None if all shifts are alike."""
        least = min(self.added)
        best = [added <= least + _TIE for added in self.added]
        if all(best):
            return None
        count, plateaus = len(best), []
        for first in range(count):
            if best[first] and not best[first - 1]:
                last = first
                while best[(last + 1) % count]:
                    last += 1
                width = (self.corners[last % count] - self.corners[first]) % self.period
                plateaus.append((-width, (self.corners[first] + width // 2) % self.period))
        return min(plateaus)[1]


def find_shifts(
    waves: Sequence[Wave], links: Sequence[Sequence[int]], capacity: float, effort: int
) -> list[int]:
    """Shifts in ticks, the first zero. Each link lists its jobs; `effort` counts arcs walked."""
    search = _Search(waves, links, capacity, effort)
    _, shifts = search.pack()
    search.effort = effort
    search.centre(shifts)
    return [(shifts[job] - shifts[0]) % wave.period for job, wave in enumerate(waves)]


class _Search:
    """One search for shifts, with the effort that it has left."""

    def __init__(
        self, waves: Sequence[Wave], links: Sequence[Sequence[int]], capacity: float, effort: int
    ) -> None:
        self.waves, self.capacity, self.effort = waves, capacity, effort
        self.links_of: list[list[Sequence[int]]] = [[] for _ in waves]
        for link in links:
            for job in link:
                self.links_of[job].append(link)
        duties = [wave.duty for wave in waves]
        self.floor = sum(max(0.0, sum(duties[job] for job in link) - capacity) for link in links)

    def pack(self) -> tuple[float, dict[int, int]]:
        """Branch and bound, best corner first. Corners leave the most room for later jobs."""
        first, *rest = self._order()
        alone = excess(self.waves[first].mix, self.capacity) * len(self.links_of[first])
        least, best = inf, {first: 0}
        for order in islice(permutations(rest), _ORDERS):
            stack: list[tuple[float, dict[int, int], int, int]] = [(alone, {}, first, 0)]
            while stack:
                cost, placed, job, shift = stack.pop()
                if cost >= least - _TIE:
                    continue
                placed = placed | {job: shift}
                if len(placed) == len(self.waves):
                    least, best = cost, placed
                    if least <= self.floor + _TIE:
                        return least, best
                elif self.effort <= 0 and least < inf:
                    return least, best
                elif self.effort <= -_OVERDRAFT:
                    return inf, self._end_to_end(placed)
                else:
                    job = order[len(placed) - 1]
                    curve = self._curve(job, placed)
                    options = [
                        (round(cost + added, 12), corner)
                        for corner, added in zip(curve.corners, curve.added, strict=True)
                        if corner in curve.dips
                    ]
                    stack += [(each, placed, job, at) for each, at in sorted(options, reverse=True)]
        return least, best

    def centre(self, shifts: dict[int, int]) -> None:
        """Moves each job in turn to the middle of its best plateau, which never costs."""
        turns = [1] if len(shifts) == 2 else list(reversed(shifts)) * _CENTRING_ROUNDS
        for turn, job in enumerate(turns):
            if self.effort <= (-_OVERDRAFT if turn < len(shifts) - 1 else 0):
                return
            middle = self._curve(job, shifts).middle_of_best()
            if middle is not None:
                shifts[job] = middle

    def _order(self) -> list[int]:
        """Breadth-first, so that each job meets a placed one; the hardest to fit come first."""

        def ease(job: int) -> tuple[int, float, int]:
            return self.waves[job].period, -self.waves[job].duty, job

        unseen = set(range(len(self.waves)))
        order: list[int] = []
        for visited in range(len(self.waves)):
            if visited == len(order):
                order.append(min(unseen, key=ease))
                unseen.remove(order[-1])
            for link in self.links_of[order[visited]] if unseen else ():
                order += sorted(unseen.intersection(link), key=ease)
                unseen.difference_update(link)
        return order

    def _end_to_end(self, placed: dict[int, int]) -> dict[int, int]:
        """A guess for the jobs that the effort did not reach."""
        lengths = (sum(length for _, length, _ in wave.ups) for wave in self.waves)
        starts = accumulate(lengths, initial=0)
        return dict(zip(range(len(self.waves)), starts, strict=False)) | placed

    def _curve(self, job: int, placed: Mapping[int, int]) -> _Curve:
        wave = self.waves[job]
        mean = 0.0
        bends: list[tuple[int, int, float]] = []
        for link in self.links_of[job]:
            others = [other for other in link if other != job and other in placed]
            waves = [self.waves[other] for other in others]
            *folds, fold = folds_of([*waves, wave])
            arcs = walk(waves, [placed[other] for other in others], folds)
            self.effort -= sum(len(arc.mix) for arc in arcs) * len(wave.ups) + len(link)
            perimeter = lcm(*folds)
            scale = fold / perimeter / wave.period
            for start, length, rate in wave.ups:
                prices = [
                    excess(mix, self.capacity - steady - rate) - excess(mix, self.capacity - steady)
                    for _, _, steady, mix in arcs
                ]
                for arc, price, before in zip(arcs, prices, prices[-1:] + prices[:-1], strict=True):
                    mean += price * (arc.length / perimeter) * (length / wave.period)
                    if abs(price - before) > _TIE:
                        bend = (price - before) * scale
                        bends.append((fold, (arc.start - start - length) % fold, bend))
                        bends.append((fold, (arc.start - start) % fold, -bend))
        return _integrate(bends, mean)


def _integrate(bends: Sequence[tuple[int, int, float]], mean: float) -> _Curve:
    """The periodic curve with this mean. A bend is a period, a place and a change of slope."""
    if not bends:
        return _Curve(1, [0], [mean], {0})
    period = lcm(*{every for every, _, _ in bends})
    bend_at: dict[int, float] = defaultdict(float)
    dips = set()
    for every, first, bend in bends:
        for corner in range(first, period, every):
            bend_at[corner] += bend
            if bend > 0:
                dips.add(corner)
    corners = sorted(bend_at)
    ends = [*corners[1:], corners[0] + period]
    widths = [end - corner for corner, end in zip(corners, ends, strict=True)]
    slopes = list(zip(accumulate(bend_at[corner] for corner in corners), widths, strict=True))
    # The two constants of integration: the curve closes on itself, and has the given mean.
    tilt = sum(slope * width for slope, width in slopes) / period
    heights = list(accumulate(((slope - tilt) * width for slope, width in slopes), initial=0.0))
    area = sum((heights[i] + heights[i + 1]) / 2 * width for i, width in enumerate(widths))
    return _Curve(period, corners, [height + mean - area / period for height in heights[:-1]], dips)


def graph_shifts(waves: Sequence[Wave], links: Sequence[Link], capacity: float) -> list[int]:
    """One shift for each job, in ticks, from the best rotations of the links that it crosses.

    The links are merged, and connect all the jobs, which are numbered from 0.
    """
    if has_loop(links):
        # The links' own best rotations need not agree, so all links are searched together.
        crossings = [sorted(link) for link in links]
        return find_shifts(waves, crossings, capacity, _EFFORT_A_JOB * sum(map(len, links)))
    crossed = links_by_job(links)
    shifts = {0: 0}
    queue = [0]
    for job in queue:
        for link in crossed[job]:
            if link <= shifts.keys():
                continue
            jobs = sorted(link)
            rotation = _link_shifts(tuple(waves[each] for each in jobs), capacity)
            on_link = dict(zip(jobs, rotation, strict=True))
            for other in jobs:
                if other != job:
                    # t(k) = (t(j) - t(j,l) + t(k,l)) mod T(k)
                    shift = shifts[job] - on_link[job] + on_link[other]
                    shifts[other] = shift % waves[other].period
                    queue.append(other)
    return [shifts[job] for job in range(len(waves))]


@lru_cache(maxsize=4096)
def _link_shifts(waves: tuple[Wave, ...], capacity: float) -> tuple[int, ...]:
    return tuple(find_shifts(waves, [range(len(waves))], capacity, _EFFORT_A_JOB * len(waves)))
