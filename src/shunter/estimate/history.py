from collections import OrderedDict, deque
from collections.abc import Hashable
from itertools import islice
from statistics import median
from typing import NamedTuple

from shunter.estimate.news import News
from shunter.estimate.time_left import Durations
from shunter.model.job import Job
from shunter.model.references import Estimate, Origin

_UNKNOWN = Estimate(3600.0, 2.0, Origin.GUESS)
_LIKE, _OWNER, _EVERYONE = 1.4, 1.8, 2.0
"""The spread of a forecast from like jobs, from the owner's, and from everyone's."""

_RUNS_KEPT = 50
_RUNS_OF_EVERYONE = 100
_PACES_USED, _MOST_SCALED = 9, 10
_GROUPS_KEPT = 100_000
"""Some sites give every job a name of its own."""

_SHORTEST_TO_COMPARE_S = 300.0
"""Shorter runs are mostly crashes and start-up, which say nothing of a kind's speed."""


class DurationLesson(NamedTuple):
    """One group, as it is kept."""

    recent_s: list[float]
    typical_s: list[float]
    has_finished: bool
    last_on: tuple[str, float] | None


class _Group:
    """The recent durations of jobs that are alike in one respect."""

    __slots__ = ("durations", "has_finished", "last_on", "recent_s", "typical_s")

    def __init__(self, kept: int) -> None:
        self.recent_s: deque[float] = deque(maxlen=kept)
        self.durations: dict[float | None, Durations] = {}
        """By time limit, made when first asked for."""
        self.typical_s: deque[float] = deque(maxlen=kept)
        """The same without early crashes."""
        self.has_finished = False
        """Crashes alone do not show how long such a job runs once it is mended."""
        self.last_on: tuple[str, float] | None = None


class DurationHistory:
    """What earlier jobs took, kept by how like each other they are.

    By default as Tsafrir, Etsion and Feitelson (2007) keep it, for the baselines.
    """

    def __init__(self, news: News | None = None) -> None:
        self._news = news or News()
        self.by_script = False
        """Whether names tell jobs apart, and enough runs are kept to give distributions."""
        self._groups: OrderedDict[Hashable, _Group] = OrderedDict()

    def record(self, job: Job, duration_s: float, has_finished: bool = True) -> None:
        groups = self._groups
        for key, _ in self._keys(job):
            if group := groups.get(key):
                groups.move_to_end(key)
                group.durations.clear()
            else:
                group = self._new_group(key)
            self._news.note("durations", self.by_script, key)
            group.recent_s.append(duration_s)
            group.has_finished |= has_finished
            if has_finished or duration_s >= _SHORTEST_TO_COMPARE_S:
                group.typical_s.append(duration_s)
        while len(groups) > _GROUPS_KEPT:
            self._news.note("durations", self.by_script, groups.popitem(last=False)[0])

    def record_pace(self, job: Job, size: float, took_s: float, *, is_relative: bool) -> None:
        """`size` is its count of steps or epochs, or what its model should take for them."""
        key = _pace_key(job, is_relative)
        group = self._groups.get(key) or self._new_group(key)
        self._groups.move_to_end(key)
        self._news.note("durations", self.by_script, key)
        group.recent_s.append(size)
        group.typical_s.append(took_s)

    def scaled_s(self, job: Job, size: float, *, is_relative: bool) -> float | None:
        """Far shorter runs do not count, as they may have been mostly start-up."""
        group = self._groups.get(_pace_key(job, is_relative))
        runs = zip(group.recent_s, group.typical_s, strict=True) if group else ()
        paces = [took_s / own for own, took_s in runs if own * _MOST_SCALED >= size]
        return size * median(paces[-_PACES_USED:]) if paces else None

    def has_seen(self, job: Job) -> bool:
        return self._nearest(job, is_typical=True)[1] == _LIKE

    @property
    def is_empty(self) -> bool:
        return not self._groups

    def lesson(self, key: Hashable) -> DurationLesson | None:
        if not (group := self._groups.get(key)):
            return None
        return DurationLesson(
            [*group.recent_s], [*group.typical_s], group.has_finished, group.last_on
        )

    def recall(self, key: Hashable, lesson: DurationLesson) -> None:
        group = self._new_group(key)
        group.recent_s += lesson.recent_s
        group.typical_s += lesson.typical_s
        group.has_finished, group.last_on = lesson.has_finished, lesson.last_on

    def ratio_to_last_run(self, job: Job, kind: str, took_s: float) -> tuple[str, float] | None:
        """Note a run just recorded. If the last like one was on another kind, compare the two."""
        if took_s < _SHORTEST_TO_COMPARE_S:
            return None
        group = self._groups[self._keys(job)[0][0]]
        last, group.last_on = group.last_on, (kind, took_s)
        return (last[0], took_s / last[1]) if last and last[0] != kind else None

    def forecast(self, job: Job) -> Estimate:
        """One typical duration: the mean of the last two like jobs, early crashes apart.

        By script it is that of the last five, by their cube roots, as run times have a heavy tail.
        """
        limit_s, (group, spread) = job.time_limit_s, self._nearest(job, is_typical=True)
        is_unlike = bool(job.name and self.by_script and spread != _LIKE)
        if not group or (is_unlike and limit_s):
            return _UNKNOWN._replace(value=limit_s) if limit_s else _UNKNOWN
        if self.by_script:
            last_s = [*islice(reversed(group.typical_s), None if spread == _EVERYONE else 5)]
            # A few runs of other scripts are no more than a hint.
            last_s += [_UNKNOWN.value] * (5 - len(last_s)) * is_unlike
            roots = [each ** (1 / 3) for each in last_s]
            mean_s = (sum(roots) / len(roots)) ** 3
        else:
            mean_s = sum(group.typical_s) / len(group.typical_s)
        return Estimate(min(mean_s, limit_s or mean_s), spread, Origin.HISTORY)

    def durations(self, job: Job) -> Durations:
        limit_s, (group, spread) = job.time_limit_s, self._nearest(job)
        if not group:
            return Durations((), limit_s, is_familiar=False)
        if not (durations := group.durations.get(limit_s)):
            is_familiar = spread == _LIKE and group.has_finished
            durations = group.durations[limit_s] = Durations(group.recent_s, limit_s, is_familiar)
        return durations

    def _new_group(self, key: Hashable) -> _Group:
        kept = _RUNS_OF_EVERYONE if key is None else _RUNS_KEPT if self.by_script else 2
        group = self._groups[key] = _Group(kept)
        return group

    def _nearest(self, job: Job, is_typical: bool = False) -> tuple[_Group | None, float]:
        for key, spread in self._keys(job):
            # A stranger's own limit says more than other people's jobs do.
            group = None if key is None and job.time_limit_s else self._groups.get(key)
            if group and (group.typical_s or not is_typical):
                return group, spread
        return None, _EVERYONE

    def _keys(self, job: Job) -> tuple[tuple[Hashable, float], ...]:
        """The groups that a job belongs to, the narrowest first."""
        like = job.user, job.time_limit_s, job.model, job.configs[0].parts
        wider = (job.user, _OWNER), (None, _EVERYONE)
        if not (job.name and self.by_script):
            return (like, _LIKE), *wider
        script = (job.name, job.variant) if job.variant else (job.name,)
        own = ((*like, *script), _LIKE), ((job.user, *script), _LIKE)
        siblings = [((job.user, job.name, None), _OWNER)] if job.variant else []
        return *own, *siblings, (like, _OWNER), *wider


def _pace_key(job: Job, is_relative: bool) -> Hashable:
    """All of a script's variants share the relative one."""
    assert job.length
    like = () if is_relative else (job.length.variant, job.configs[0].parts)
    return job.user, job.name, ("pace", *like)
