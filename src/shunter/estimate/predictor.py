from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from math import exp, inf
from typing import TYPE_CHECKING

from shunter.estimate.by_script import ByScript
from shunter.estimate.history import DurationHistory
from shunter.estimate.kinds import KindSpeeds
from shunter.estimate.news import News, Subject
from shunter.estimate.pairs import Pairs
from shunter.estimate.restarts import RestartCosts
from shunter.estimate.sampling import Sample
from shunter.estimate.scripts import Scripts
from shunter.estimate.sizing import run_options
from shunter.estimate.time_left import Durations, TimeLeft
from shunter.estimate.totals import (
    SHORTEST_S,
    forecast_by_kind,
    positive,
    scaled_totals,
    steady_total,
    times_by_kind,
    times_of,
)
from shunter.estimate.traffic import TrafficBeliefs
from shunter.model.cluster import Cluster
from shunter.model.datasheets import memory_by_kind
from shunter.model.job import Job, RunOption
from shunter.model.references import Estimate, Origin, References, Shape
from shunter.model.settings import Settings
from shunter.state.entries import JobState

if TYPE_CHECKING:
    from shunter.estimate.similar.model import Similarity
    from shunter.estimate.training import Trainings

_ENDLESS_S = 366 * 86400.0
_ENDLESS_TURN_S = 3600.0
"""An endless job queues as one of this length, or it would always come last."""
_UNRATED_SPEED = 0.9

_HIGH_SPREADS = 1.3
"""The 90th percentile of a normal distribution."""

_LEAST_LEFT = 0.02
"""Of what was left at its last report, however long a job has run since."""


@dataclass(slots=True)
class Evidence:
    """What one job has shown of itself."""

    samples: dict[str, list[Sample]] = field(default_factory=dict)
    failed_samples: set[str] = field(default_factory=set)
    totals: dict[RunOption, Estimate] = field(default_factory=dict)


class Predictor:
    """Answers what policies ask about time.

    In rising order of trust: the owner's history, similar models, the owner's jobs of that model,
    the job's own samples, and its own progress.
    """

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        references: Callable[[], References] = References,
        *,
        hide_own_family: bool = False,
        news: News | None = None,
        history: DurationHistory | None = None,
    ) -> None:
        """`references` is called only once they are needed, as most logs name no model."""
        self.settings = settings
        self._cluster = cluster
        self._references = references
        self._hide_own_family = hide_own_family
        self.users: set[str] = set()
        """Those who have had jobs."""
        self._news = news or News()
        self._recalled: set[Subject] = set()
        self.history = history or DurationHistory(self._news)
        self.scripts = Scripts(self._news)
        self.restarts = RestartCosts(settings.restart_cost, self._news)
        self.by_script = ByScript(
            self.scripts, self.history, lambda: self.kinds, lambda: self._similarity
        )
        self._elastic_options = lru_cache(maxsize=1024)(partial(run_options, cluster))
        self._evidence: dict[str, Evidence] = {}
        self._cached: dict[str | None, dict[str, dict[RunOption, Estimate]]] = {}
        self._best_options: dict[str | None, dict[str, dict[RunOption, Estimate]]] = {}
        self._declared_s: dict[str | None, dict[str, dict[str, float]]] = {}

    @cached_property
    def kinds(self) -> KindSpeeds:
        gpus = [kind for kind in self._cluster.devices if kind.lower() != "cpu"]
        rated = gpus if len(gpus) > 1 else []
        speeds = {kind: self._similarity.speed("", Shape(kind.lower())).value for kind in rated}
        unrated = {kind for kind in rated if not self._similarity.has_datasheet(kind.lower())}
        if known := [speed for kind, speed in speeds.items() if kind not in unrated]:
            # Most GPUs without a datasheet are newer than the datasheets, and must get tried.
            unknown = (it for it in unrated if self._similarity.is_unknown_gpu(it.lower()))
            speeds |= dict.fromkeys(unknown, _UNRATED_SPEED * max(known))
        return KindSpeeds(self._cluster, speeds, unrated, self.users)

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self._cluster, self._similarity, self._news)

    @cached_property
    def traffic(self) -> TrafficBeliefs:
        fabric = self._cluster.fabric
        return TrafficBeliefs(
            fabric.nic_gbps if fabric else inf,
            lambda model: self._similarity.characteristics(model).parameters,
            self.total_s,
            self._news,
        )

    def total(self, job: Job, option: RunOption) -> Estimate:
        """The whole job's time alone, at its present efficiency."""
        if not (job.model or job.elastic or job.id in self._evidence):
            return self._totals(job, [option])[0]
        cached = self._cached.setdefault(job.model, {}).setdefault(job.id, {})
        return cached.get(option) or self._kept_totals(job, [option])[0]

    def total_s(self, job: Job, kind: str) -> float:
        if not job.model:
            return self.total(job, _declared(job, kind)).value
        cached = self._declared_s.setdefault(job.model, {}).setdefault(job.id, {})
        if kind not in cached:
            cached[kind] = self.total(job, _declared(job, kind)).value
        return cached[kind]

    def options(self, state: JobState) -> dict[RunOption, Estimate]:
        """What a job may be given: if it is elastic, each size with its best batch size."""
        job = state.job
        cached = self._best_options.setdefault(job.model, {})
        if job.id in cached:
            return cached[job.id]
        if not (job.elastic and self.settings.resize):
            options = [RunOption(config, job.batch_size) for config in state.configs]
            if not (job.model or job.id in self._evidence):
                return dict(zip(options, self._totals(job, options), strict=True))
            cached[job.id] = {option: self.total(job, option) for option in options}
            return cached[job.id]
        options = self._elastic_options(state.configs, job.elastic)
        options = options or [RunOption(config, job.batch_size) for config in state.configs]
        slowest_first = sorted(
            zip(self._kept_totals(job, options), options, strict=True), reverse=True
        )
        best = {option.config: (option, total) for total, option in slowest_first}
        cached[job.id] = dict(best.values())
        return cached[job.id]

    def left(self, state: JobState, now_s: float) -> float:
        """The fraction of its work that remains. Above 1 for a silent job that overstays."""
        run = state.run
        if state.done is None:
            option = run.option if run else RunOption(state.configs[0], state.job.batch_size)
            served_s = state.served_by(now_s)
            done = served_s and served_s / self.total(state.job, option).value
            # A job that outlives its estimate is expected to run as long again.
            return 1 - done if done < 1 else done
        left = 1 - state.done
        if run and run.reported_s is not None:
            return max(left - run.done_per_s * (now_s - run.reported_s), left * _LEAST_LEFT)
        return left

    def remaining_s(self, state: JobState, kind: str, now_s: float) -> float:
        """The time that its unfinished work would take on a kind."""
        return self.left(state, now_s) * self.total_s(state.job, kind)

    def fitting_options(self, state: JobState) -> dict[RunOption, Estimate]:
        """Those of its options in which it should fit, or all if there are none."""
        totals = self.options(state)
        if not state.job.model:
            return totals
        return {it: total for it, total in totals.items() if self.fits(state.job, it)} or totals

    def fits(self, job: Job, option: RunOption) -> bool:
        """Whether its declared language model should fit there, unless it states its memory."""
        if not job.model or job.device_memory_mib or job.elastic or not job.configs[1:]:
            return True
        if not self._similarity.language_model(job.model):
            return True
        kind = option.config.kind
        shape = Shape(kind.lower(), option.batch_size, option.config.devices or 1)
        return self._similarity.fits(job.model, shape, self._memory_mib.get(kind)) is not False

    def restart_s(self, job: Job) -> float:
        """The device time that it loses each time that it resumes."""
        return self.restarts.of(job)

    def is_measured(self, state: JobState) -> bool:
        """Whether its own work or progress tells its length. Otherwise only history does."""
        job = state.job
        return bool(
            state.done is not None
            or job.elastic
            or (job.model and job.steps)
            or (job.id in self._evidence and self._evidence[job.id].totals)
            or (job.length and self.by_script.by_length(job))
        )

    def knows_speed(self, state: JobState, kind: str) -> bool:
        """Whether more than a datasheet says how fast it runs there. No device idles on less."""
        if self.is_measured(state) or self.kinds.is_checked(kind, state.job.user):
            return True
        times = self.by_script.times(state.job)
        return bool(times and kind in times.known)

    def durations(self, job: Job) -> Durations:
        times = self.by_script.times(job)
        if times and times.durations:
            return times.durations
        past = self.history.durations(job)
        projected = times.projected_s.items() if times else ()
        under_way_s = [total_s for job_id, total_s in projected if job_id in self._evidence]
        return past.beside(under_way_s) if under_way_s else past

    def time_left(self, state: JobState, now_s: float) -> TimeLeft:
        """A job that has run for long is expected to run on, though not past its time limit."""
        job, run, served_s = state.job, state.run, state.served_by(now_s)
        most_s = state.limit_left_s(now_s)
        if job.endless:
            left_s = min(_ENDLESS_S, most_s)
            return TimeLeft(left_s, left_s, min(_ENDLESS_TURN_S, left_s), served_s)
        if not self.is_measured(state):
            served_on = state.served_on_by(now_s)
            age_s = self.by_script.on_fastest_s(job, served_s, served_on) if served_on else served_s
            restart_s = self.restart_s(job) if job.preemptible else None
            return self.durations(job).left(age_s, most_s, restart_s)
        total = min(self.total(job, RunOption(config, job.batch_size)) for config in state.configs)
        left_s = max(self.left(state, now_s) * total.value, SHORTEST_S)
        if run and run.reported_s is not None and run.done_per_s:
            late_s = now_s - run.reported_s - (1 - (state.done or 0.0)) / run.done_per_s
            left_s = max(left_s, late_s)
        mean_s = min(left_s, most_s)
        high_s = min(left_s * exp(_HIGH_SPREADS * total.spread), most_s)
        return TimeLeft(mean_s, high_s, mean_s, min(max(total.value - left_s, 0.0), served_s))

    def next_sample(self, job: Job, kind: str, longest_s: float = inf) -> float | None:
        """The fraction of the job to sample next on a kind, if any."""
        evidence = self._evidence.get(job.id) or Evidence()
        if kind not in job.sample_kinds or kind in evidence.failed_samples:
            return None
        first, second = self.settings.sample_fractions
        if taken := evidence.samples.get(kind):
            return None if taken[1:] else taken[0].fraction * second / first
        if longest_s == inf or job.steps is None:
            return first
        return min(first, longest_s / self.total_s(job, kind))

    @cached_property
    def _similarity(self) -> "Similarity":
        from shunter.estimate.similar.model import Similarity

        return Similarity(self._references(), hide_own_family=self._hide_own_family)

    @cached_property
    def _memory_mib(self) -> dict[str, int | None]:
        return memory_by_kind(self._cluster, self._similarity.references.devices)

    @cached_property
    def _trainings(self) -> "Trainings":
        from shunter.estimate.training import Trainings

        return Trainings(self._similarity, self.settings.rounds, self._news)

    def _kept_totals(self, job: Job, options: Sequence[RunOption]) -> list[Estimate]:
        """All on the scale of the first that were kept, although history has moved on since."""
        cached = self._cached.setdefault(job.model, {}).setdefault(job.id, {})
        declared = [RunOption(config, job.batch_size) for config in job.configs]
        wanted = list(dict.fromkeys([*declared, *options]))
        totals = self._totals(job, wanted)
        drift = cached.get(wanted[0], totals[0]).value / totals[0].value
        for option, total in zip(wanted, totals, strict=True):
            cached.setdefault(
                option, total if drift == 1 else total._replace(value=total.value * drift)
            )
        return [cached[option] for option in options]

    def _totals(self, job: Job, options: Sequence[RunOption]) -> list[Estimate]:
        if job.endless:
            return [Estimate(job.time_limit_s or _ENDLESS_S, 0.0, Origin.GUESS)] * len(options)
        own = self._evidence[job.id].totals if job.id in self._evidence else {}
        times, forecast = self.by_script.times(job), self.by_script.forecast
        if times and times.durations and not own and all(o.config in job.configs for o in options):
            return [steady_total(times, option.config.kind) for option in options]
        if job.configs[1:] and (
            times or (self.by_script.applies_to(job) and self.by_script.stand_in(job))
        ):
            by_kind = times.by_kind_s if times else self.by_script.prior_times(job)[0]
            if all(option.config.kind in by_kind for option in options):
                return scaled_totals(
                    job, options, partial(times_of, by_kind), own, None, self.history, forecast
                )
        if job.model or job.elastic:
            samples = self._trainings.samples(job)
            relative_times = partial(self._trainings.seconds_per_sample, job)
            return scaled_totals(job, options, relative_times, own, samples, self.history, forecast)
        if own:
            relative_times = partial(times_by_kind, self.kinds, job.user)
            return scaled_totals(job, options, relative_times, own, None, self.history, forecast)
        if len(job.configs) == 1:
            return [positive(*forecast(job))] * len(options)
        return forecast_by_kind(job, options, self.history, self.kinds, forecast(job))


def _declared(job: Job, kind: str) -> RunOption:
    for config in job.configs:
        if config.kind == kind:
            return RunOption(config, job.batch_size)
    raise KeyError(kind)
