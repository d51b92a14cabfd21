"""A whole job's time in each run option, from relative times and whatever gives them a scale."""

from collections.abc import Callable, Mapping, Sequence
from math import hypot, sqrt

from shunter.estimate.history import DurationHistory
from shunter.estimate.kinds import KindSpeeds
from shunter.estimate.scripts import ScriptTimes
from shunter.model.job import Job, RunOption
from shunter.model.references import Estimate, Origin

SHORTEST_S = 1e-3
"""Estimates are divided by, so none is zero."""

_KIND_RATIO_SPREAD = 0.6
_TIE = 1e-3
"""An exponent. A guess that one kind is faster only breaks ties, if nothing would correct it."""


def positive(time_s: float, spread: float, origin: Origin) -> Estimate:
    return Estimate(max(time_s, SHORTEST_S), spread, origin)


def times_by_kind(kinds: KindSpeeds, user: str, options: Sequence[RunOption]) -> list[Estimate]:
    """Relative times for a job that names no model."""
    return [
        Estimate(1 / kinds.speed(option[0].kind, user), _KIND_RATIO_SPREAD, Origin.GUESS)
        for option in options
    ]


def times_of(by_kind: Mapping[str, float], options: Sequence[RunOption]) -> list[Estimate]:
    """Relative times that are known by kind."""
    fastest = min(by_kind.values())
    times = (by_kind.get(option.config.kind, fastest) for option in options)
    return [Estimate(time, _KIND_RATIO_SPREAD, Origin.HISTORY) for time in times]


def steady_total(times: ScriptTimes, kind: str) -> Estimate:
    """For a script whose runs agree."""
    runs = times.measured.get(kind)
    doubt = times.noise / sqrt(runs) if runs else _KIND_RATIO_SPREAD
    return positive(times.by_kind_s[kind], hypot(times.noise, doubt), Origin.HISTORY)


def forecast_by_kind(
    job: Job,
    options: Sequence[RunOption],
    history: DurationHistory,
    kinds: KindSpeeds,
    forecast: Estimate,
) -> list[Estimate]:
    """`scaled_totals` in short, for the commonest job: only its owner's history tells of it."""
    speed, user = kinds.speed, job.user
    power = 1 if job.sample_kinds or job.steps or history.by_script else _TIE
    best = max([speed(config.kind, user) for config in job.configs])
    spread = hypot(forecast.spread, _KIND_RATIO_SPREAD)
    times_s = [
        forecast.value * (best / speed(option.config.kind, user)) ** power for option in options
    ]
    return [positive(time_s, spread, forecast.origin) for time_s in times_s]


def scaled_totals(
    job: Job,
    options: Sequence[RunOption],
    relative_times: Callable[[Sequence[RunOption]], list[Estimate]],
    own: Mapping[RunOption, Estimate],
    samples: float | None,
    history: DurationHistory,
    forecast_of: Callable[[Job], Estimate],
) -> list[Estimate]:
    """Relative times, brought to scale by the most trusted thing that is known of the job.

    That is its `own` measured totals, the count of `samples` that it trains on, or else a forecast.
    """
    anchors = list(own) or [RunOption(config, job.batch_size) for config in job.configs]
    relative = relative_times([*options, *anchors])
    if not (own or job.sample_kinds or job.steps or job.elastic or history.by_script):
        relative = [
            each if each.origin >= Origin.SAME_MODEL else each._replace(value=each.value**_TIE)
            for each in relative
        ]
    at_anchors = dict(zip(anchors, relative[len(options) :], strict=True))
    if samples and (job.elastic or not own):
        scale = Estimate(samples, 0.0, Origin.OBSERVED)
    elif own:
        anchor = min(own, key=lambda option: own[option].spread)
        scale = own[anchor]._replace(value=own[anchor].value / at_anchors[anchor].value)
    else:
        forecast = forecast_of(job)
        scale = forecast._replace(value=forecast.value / min(at_anchors.values()).value)
    return [
        own[option]
        if option in own and not (job.elastic and samples)
        else positive(value * scale.value, hypot(spread, scale.spread), min(origin, scale.origin))
        for option, (value, spread, origin) in zip(options, relative, strict=False)
    ]
