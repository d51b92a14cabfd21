"""What is known of a job from its script: that script's runs, and else the model found in it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from math import exp, inf, log
from statistics import fmean
from typing import TYPE_CHECKING

from shunter.estimate.history import DurationHistory
from shunter.estimate.kinds import KindSpeeds
from shunter.estimate.scripts import Scripts, ScriptTimes
from shunter.model.job import Job
from shunter.model.references import Estimate, Origin, Shape

if TYPE_CHECKING:
    from shunter.estimate.similar.model import Similarity

_TIMED_OUT = 0.95
_SAME_SETTINGS, _SAME_MODEL = 0.5, 1.2
"""The spreads of a forecast by length, from runs of other lengths and from a model."""


@dataclass(frozen=True)
class ByScript:
    """The estimator's answers about scripts. The references are loaded only when needed."""

    _scripts: Scripts
    _history: DurationHistory
    _kinds: Callable[[], KindSpeeds]
    _similarity: Callable[[], "Similarity"]

    def times(self, job: Job) -> ScriptTimes | None:
        """What runs of its script have shown, unless it can be resized, or sampled by its steps."""
        if not self.applies_to(job):
            return None
        if len(job.configs) == 1:
            return self._scripts.times(job, 0, lambda: ({job.configs[0].kind: 1.0}, True))
        return self._scripts.times(job, self._kinds().version, partial(self.prior_times, job))

    def forecast(self, job: Job) -> Estimate:
        """Its time on its fastest kind, by its stated length or else by history."""
        return self.by_length(job) or self._history.forecast(job)

    def by_length(self, job: Job) -> Estimate | None:
        """For a first run with these settings: from runs of other lengths, or else its model."""
        if not (job.length and self.applies_to(job)) or self._history.has_seen(job):
            return None
        amount, scaled_s = job.length.amount, self._history.scaled_s
        if time_s := scaled_s(job, amount, is_relative=False):
            estimate = Estimate(time_s, _SAME_SETTINGS, Origin.HISTORY)
        elif step_s := self._step_s(job):
            time_s = scaled_s(job, step_s * amount, is_relative=True) or step_s * amount
            estimate = Estimate(time_s, _SAME_MODEL, Origin.GUESS)
        else:
            return None
        return estimate._replace(value=min(estimate.value, job.time_limit_s or inf))

    def learn_pace(self, job: Job, on_fastest_s: float) -> None:
        if job.length and self.applies_to(job) and on_fastest_s > 0:
            record, amount = self._history.record_pace, job.length.amount
            record(job, amount, on_fastest_s, is_relative=False)
            if step_s := self._step_s(job):
                record(job, step_s * amount, on_fastest_s, is_relative=True)

    def _step_s(self, job: Job) -> float | None:
        """On its fastest kind, if its command names a model and a batch size."""
        size = job.length.batch_size if job.length else 0
        if not (size and (model := self.stand_in(job))):
            return None
        similarity = self._similarity()
        shapes = (Shape(each.kind.lower(), size, each.devices) for each in job.configs)
        rated = (each for each in shapes if each.devices and similarity.has_datasheet(each.kind))
        return min(
            (size * it.devices / similarity.speed(model, it).value for it in rated), default=None
        )

    def usual_gain(self, job: Job, kind: str, other: str) -> float:
        """The logarithm of how much faster its owner's other scripts run on `kind`."""
        gain, speed = self._scripts.others_gain(job, kind, other), self._kinds().speed
        return log(speed(kind, job.user) / speed(other, job.user)) if gain is None else gain

    def has_failed_on(self, job: Job, kind: str) -> bool:
        return kind in dict(self._scripts.of(job).failures)

    def outlasts_limit(self, job: Job, kind: str) -> bool | None:
        """Whether its script's runs there take longer than its time limit. None if none can say."""
        if not (job.time_limit_s and (times := self.times(job))):
            return None
        if dict(self._scripts.of(job).failures).get(kind, 0.0) >= _TIMED_OUT * job.time_limit_s:
            return True
        is_known = times.durations and kind in times.measured
        return times.by_kind_s[kind] >= job.time_limit_s if is_known else None

    def stand_in(self, job: Job) -> str | None:
        """The model in the references that it is taken to be like, if it declares none."""
        parameters = job.parameters or (job.name and self._scripts.of(job).parameters)
        if job.model or not (job.likely_model or parameters):
            return None
        return self._similarity().closest(job.likely_model, parameters or 0)

    def on_fastest_s(self, job: Job, served_s: float, served_on: Mapping[str, float]) -> float:
        speeds = {kind: self._kinds().speed(kind, job.user) for kind in served_on}
        speeds |= {each.kind: self._kinds().speed(each.kind, job.user) for each in job.configs}
        if times := self.times(job):
            speeds = {kind: 1 / time_s for kind, time_s in times.by_kind_s.items()}
        fastest = max([speeds[config.kind] for config in job.configs])
        lost_s = [s * (1 - speeds.get(kind, fastest) / fastest) for kind, s in served_on.items()]
        return served_s - sum(lost_s)

    def applies_to(self, job: Job) -> bool:
        is_declared = job.elastic or (job.model and job.steps and job.sample_kinds)
        return bool(job.name and self._history.by_script and not is_declared)

    def prior_times(self, job: Job) -> tuple[dict[str, float], bool]:
        """Relative, by kind, before any run of its script. With whether all kinds are rated."""
        kinds = self._kinds()
        times = {each.kind: 1 / kinds.speed(each.kind, job.user) for each in job.configs}
        if model := job.model or self.stand_in(job):
            speed, has_sheet = self._similarity().speed, self._similarity().has_datasheet
            shapes = {kind: Shape(kind.lower()) for kind in times if has_sheet(kind.lower())}
            shifts = {
                k: log(speed("", it).value / speed(model, it).value) for k, it in shapes.items()
            }
            for kind, shift in shifts.items():
                times[kind] *= exp(shift - fmean(shifts.values()))
        return times, all(kinds.is_rated(kind, job.user) for kind in times)
