"""A script's time on every kind, from the logarithms of its durations on some, and a prior."""

from collections.abc import Collection, Mapping
from math import exp, log, sqrt
from statistics import fmean, median, median_high

_APPETITE = 0.5
"""Some scripts gain nothing from a faster kind, and some more than its datasheet promises."""
_QUIRK, _UNRATED_QUIRK = 0.3, 0.7
"""How far a script's speed on one kind may lie from what that leads one to expect."""

_EARLY_PART = 0.2
_SURELY_FASTER = 1.2
_SURE_ERRORS = 3.0
"""Standard errors. The question is asked anew after every run, so two would often mislead."""


def without_early_ends(
    logs: Mapping[str, list[float]], prior: Mapping[str, float]
) -> dict[str, list[float]]:
    """A run far shorter than those on its own kind, or on a faster one, did not do their work.

    Crashes seldom take equally long, so runs that agree stand.
    """
    usual = {kind: median_high(own) for kind, own in logs.items()}
    kept = {}
    for kind, own in logs.items():
        if len(own) > 1 and max(own) - min(own) < log(_SURELY_FASTER):
            kept[kind] = own
            continue
        bar = max(
            it
            for other, it in usual.items()
            if other == kind or _SURELY_FASTER * prior[other] < prior[kind]
        )
        if whole := [each for each in own if each > bar + log(_EARLY_PART)]:
            kept[kind] = whole
    return kept


def times_by_kind_s(
    logs: Mapping[str, list[float]], prior: Mapping[str, float], noise: float, is_rated: bool
) -> dict[str, float]:
    """The posterior mean of: log time = level + (1 + slope) * log prior + the kind's own quirk."""
    quirk = _QUIRK if is_rated else _UNRATED_QUIRK
    x = {kind: log(time) for kind, time in prior.items()}
    y = {kind: median(own) - x[kind] for kind, own in logs.items()}
    weights = {kind: 1 / (quirk**2 + noise**2 / len(own)) for kind, own in logs.items()}
    mean_x, mean_y = (fmean([it[k] for k in weights], list(weights.values())) for it in (x, y))
    stiffness = sum(w * (x[k] - mean_x) ** 2 for k, w in weights.items()) + 1 / _APPETITE**2
    slope = sum(w * (x[k] - mean_x) * (y[k] - mean_y) for k, w in weights.items()) / stiffness
    line = {kind: mean_y + slope * (x[kind] - mean_x) for kind in x}
    quirks = {kind: quirk**2 * w * (y[kind] - line[kind]) for kind, w in weights.items()}
    misfit = sum(w * (y[k] - line[k]) ** 2 for k, w in weights.items()) + (slope / _APPETITE) ** 2
    misfit += _doubt(weights.values()) + log(stiffness * _APPETITE**2)
    # The other possibility, as likely beforehand, is that it follows the prior exactly.
    plain = {kind: len(own) / noise**2 for kind, own in logs.items()}
    level = fmean([y[kind] for kind in plain], list(plain.values()))
    plain_misfit = sum(w * (y[k] - level) ** 2 for k, w in plain.items()) + _doubt(plain.values())
    trust = 1 / (1 + exp((misfit - plain_misfit) / 2))
    shifts = {kind: line[kind] + quirks.get(kind, 0.0) - level for kind in x}
    return {kind: exp(x[kind] + level + trust * shifts[kind]) for kind in x}


def is_slower(logs: list[float], other: list[float], noise: float) -> bool:
    """By more than chance would make it, given how much runs differ."""
    error = noise * sqrt(1 / len(logs) + 1 / len(other))
    return fmean(logs) - fmean(other) > _SURE_ERRORS * error


def _doubt(weights: Collection[float]) -> float:
    """The part of minus twice a log likelihood that comes from variances, at an unknown level."""
    return log(sum(weights)) - sum(map(log, weights))
