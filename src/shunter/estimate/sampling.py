"""AlloX's estimator: two short samples on a kind, and a line through them."""

from typing import NamedTuple

from shunter.model.references import Estimate, Origin

TRUSTED_SPREAD = 0.12
_ROUGH_SPREAD = 0.6
_OUTLASTS_START_UP_S = 60.0


class Sample(NamedTuple):
    """A short run of a fraction of a job, and how long it took."""

    fraction: float
    took_s: float


def extrapolate(samples: list[Sample]) -> Estimate:
    """The whole job's time, with start-up counted once instead of scaled up with the work."""
    first, last = samples[0], samples[-1]
    ceiling_s = last.took_s / last.fraction
    if last.took_s <= first.took_s:
        # One sample, or start-up noise has swamped the work between the two.
        long = last.took_s >= _OUTLASTS_START_UP_S
        return Estimate(ceiling_s, TRUSTED_SPREAD if long else _ROUGH_SPREAD, Origin.SAMPLED)
    slope_s = (last.took_s - first.took_s) / (last.fraction - first.fraction)
    # A line above the ceiling would mean a negative start-up time.
    total_s = min(last.took_s + slope_s * (1 - last.fraction), ceiling_s)
    return Estimate(total_s, TRUSTED_SPREAD, Origin.SAMPLED)
