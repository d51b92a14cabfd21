"""How long each script takes on each kind, from its runs' durations and their progress."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import permutations
from math import exp, log, sqrt
from statistics import fmean, median, median_low
from typing import NamedTuple

from shunter.estimate.news import News
from shunter.estimate.ratios import is_slower, times_by_kind_s, without_early_ends
from shunter.estimate.sums import Part, Sums
from shunter.estimate.time_left import Durations
from shunter.model.job import Config, Job
from shunter.model.logs import LogOutline

ScriptKey = tuple[str, str, str, str | None, int | None, float | None]

_ALL = "scatter"
_SCRIPTS_KEPT = 20_000
_RUNS_A_KIND = 12

_LEAST_USUAL_NOISE = 0.15
_USUAL_NOISE_RUNS, _OWNERS_NOISE_RUNS = 2, 4
"""What the noise of other people's scripts, and of the owner's other ones, is worth."""
_STEADY_NOISE = 0.25
_CRASH_S, _CRASH_PART = 300.0, 0.1
"""A run this short, beside one that is far longer, has crashed even if its exit code was 0."""


class ScriptRun(NamedTuple):
    """The time of a whole job on one kind."""

    job_id: str
    kind: str
    devices: int
    total_s: float
    is_projected: bool
    """From its progress, as it has not finished there."""


class ScriptLesson(NamedTuple):
    """What one user's runs of one script have shown."""

    runs: tuple[ScriptRun, ...] = ()
    failures: tuple[tuple[str, float], ...] = ()
    """The kinds on which its last run failed, each with how long that had run."""
    outline: LogOutline | None = None
    parameters: int = 0


class ScriptTimes(NamedTuple):
    """What a script's runs say of one job."""

    by_kind_s: dict[str, float]
    measured: dict[str, int]
    """The runs on each kind that has had any."""
    noise: float
    """The standard deviation of the logarithm of its durations on one kind."""
    durations: Durations | None
    """On its fastest kind, if its runs agree well enough to stand for the next."""
    served_s: float
    projected_s: dict[str, float]
    """By job, what each unfinished run would take on its fastest kind, by its progress."""
    known: set[str]
    """The kinds of which its runs, and not just the prior, say how they compare with another."""


def script_of(job: Job) -> ScriptKey:
    return job.user, job.name, job.variant, job.model, job.batch_size, job.steps


class Scripts:
    """The recent runs of each script. Users share only how much whole runs usually differ."""

    def __init__(self, news: News) -> None:
        self.lessons: OrderedDict[ScriptKey, ScriptLesson] = OrderedDict()
        self._news = news
        self._sums: dict[str, Sums] = defaultdict(Sums)
        """By user: the scatter of the logarithms of durations, and the gain for each two kinds."""
        self._whole: dict[str, Sums] = defaultdict(Sums)
        """The scatter of finished runs alone."""
        self._usual_noise = _LEAST_USUAL_NOISE
        self._times: dict[str, dict[object, ScriptTimes | None]] = defaultdict(dict)

    def of(self, job: Job) -> ScriptLesson:
        return self.lessons.get(script_of(job), _NOTHING)

    def record(self, job: Job, config: Config, total_s: float, *, is_projected: bool) -> None:
        """It replaces what the same job has shown of that kind."""
        new = ScriptRun(job.id, config.kind, config.devices, total_s, is_projected)
        lesson = self.of(job)
        earlier = [each for each in lesson.runs if each[:2] != new[:2]]
        stale = [each for each in earlier if each.kind == new.kind][: 1 - _RUNS_A_KIND]
        runs = (*(each for each in earlier if each not in stale), new)
        failures = tuple(each for each in lesson.failures if is_projected or each[0] != new.kind)
        self.revise(job, runs=runs, failures=failures)

    def drop_projections(self, job: Job, *, keep_lone: bool = False) -> None:
        """`keep_lone` spares those on kinds where no run has finished."""
        runs = self.of(job).runs
        kinds = {each.kind for each in runs if not (each.is_projected and keep_lone)}
        kept = tuple(
            it for it in runs if not (it.is_projected and it.job_id == job.id and it.kind in kinds)
        )
        if kept != runs:
            self.revise(job, runs=kept)

    def revise(self, job: Job, **changes: object) -> None:
        key = script_of(job)
        self.recall(key, self.of(job)._replace(**changes))  # type: ignore[arg-type]
        self.lessons.move_to_end(key)
        self._news.note("script", key)
        if len(self.lessons) > _SCRIPTS_KEPT:
            self.recall(oldest := next(iter(self.lessons)), _NOTHING)
            del self.lessons[oldest]
            self._news.note("script", oldest)

    def recall(self, key: ScriptKey, lesson: ScriptLesson) -> None:
        self.lessons[key], user = lesson, key[0]
        self._times.pop(user, None)
        self._sums[user].put(key, {_ALL: _scatter_of(lesson.runs), **_gains_in(lesson.runs)})
        # Progress is in its owner's hands, so only whole runs count for other users.
        before = self._whole[user].total(_ALL)
        self._whole[user].put(
            key, {_ALL: _scatter_of([it for it in lesson.runs if not it.is_projected])}
        )
        if self._whole[user].total(_ALL) == before:
            return
        scatters = (each.total(_ALL) for each in self._whole.values())
        variances = [squares / runs for squares, runs in scatters if runs >= _OWNERS_NOISE_RUNS]
        # Rounded, so that most runs outdate only their owner's estimates.
        usual = round(max(sqrt(median_low(variances or [0.0])), _LEAST_USUAL_NOISE), 2)
        if usual != self._usual_noise:
            self._usual_noise = usual
            self._times.clear()

    def times(
        self, job: Job, version: object, prior: Callable[[], tuple[dict[str, float], bool]]
    ) -> ScriptTimes | None:
        """`prior` gives relative times by kind, and whether all are rated. `version` dates it."""
        if (key := script_of(job)) not in self.lessons:
            return None
        cached, what = self._times[job.user], (key, job.configs, job.preemptible, version)
        if what not in cached:
            cached[what] = self._fit(job, key, *prior())
        return cached[what]

    def others_gain(self, job: Job, kind: str, other: str) -> float | None:
        """The mean logarithm of the ratio of times, among those that have run on both kinds."""
        sums, pair = self._sums[job.user], (kind, other)
        (gains, count), (own_gain, own_count) = sums.total(pair), sums.part(script_of(job), pair)
        return (gains - own_gain) / (count - own_count) if count > own_count else None

    def _fit(
        self, job: Job, key: ScriptKey, prior: dict[str, float], is_rated: bool
    ) -> ScriptTimes | None:
        runs, by_size = self.lessons[key].runs, _timed(self.lessons[key].runs)
        sizes = [(each.kind, each.devices) for each in job.configs]
        if not (logs := {size[0]: by_size[size] for size in sizes if size in by_size}):
            return None
        logs, noise = without_early_ends(logs, prior), self._noise(key)
        # Where runs differ much, the long ones tend to get other kinds, above all if they can move.
        doubt = noise * max(noise / _STEADY_NOISE, 1.0) ** (1 + 2 * job.preemptible)
        times_s = times_by_kind_s(logs, prior, doubt, is_rated)
        fastest_s = min(times_s.values())
        on_fastest_s = [exp(it) * fastest_s / times_s[kind] for kind in logs for it in logs[kind]]
        # One short run may be a crash, unless its progress was seen.
        is_steady = noise <= _STEADY_NOISE and (on_fastest_s[1:] or runs[-1].is_projected)
        durations = Durations.of_steady(on_fastest_s) if is_steady else None
        served_s = sum(each.total_s for each in runs if not each.is_projected)
        projected_s = {
            it.job_id: it.total_s * fastest_s / times_s[it.kind]
            for it in runs
            if it.is_projected and (it.kind, it.devices) in sizes
        }
        pairs = permutations(logs, 2)
        known = {it for it, other in pairs if is_steady or is_slower(logs[it], logs[other], noise)}
        measured = {kind: len(own) for kind, own in logs.items()}
        return ScriptTimes(times_s, measured, noise, durations, served_s, projected_s, known)

    def _noise(self, key: ScriptKey) -> float:
        """Its own, drawn towards its owner's, and that towards the median owner's."""
        squares, runs = self._sums[key[0]].total(_ALL)
        owners = (squares + _USUAL_NOISE_RUNS * self._usual_noise**2) / (runs + _USUAL_NOISE_RUNS)
        squares, runs = self._sums[key[0]].part(key, _ALL)
        return sqrt((squares + _OWNERS_NOISE_RUNS * owners) / (runs + _OWNERS_NOISE_RUNS))


_NOTHING = ScriptLesson()


def _logs_by_size(runs: Sequence[ScriptRun]) -> dict[tuple[str, int], list[float]]:
    longest_s = max((each.total_s for each in runs), default=0.0)
    least_s = min(_CRASH_S, _CRASH_PART * longest_s) if longest_s > _CRASH_S else 0.0
    logs = defaultdict(list)
    for each in runs:
        if each.total_s > least_s:
            logs[each.kind, each.devices].append(log(each.total_s))
    return logs


def _timed(runs: Sequence[ScriptRun]) -> dict[tuple[str, int], list[float]]:
    """A projection stands in only until a run has finished on that kind."""
    finished = {each.kind for each in runs if not each.is_projected}
    return _logs_by_size([it for it in runs if not (it.is_projected and it.kind in finished)])


def _scatter_of(runs: Sequence[ScriptRun]) -> Part:
    """Squared deviations, and their degrees of freedom."""
    logs = _logs_by_size(runs).values()
    squares = sum((each - mean) ** 2 for own in logs for mean in [fmean(own)] for each in own)
    return squares, sum(len(own) - 1 for own in logs)


def _gains_in(runs: Sequence[ScriptRun]) -> dict[Hashable, Part]:
    usual = {size: median(own) for size, own in _timed(runs).items()}
    pairs = (each for each in permutations(usual, 2) if each[0][1] == each[1][1])
    return {(one[0], other[0]): (usual[other] - usual[one], 1) for one, other in pairs}
