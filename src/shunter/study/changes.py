"""How one replay differs from another, in words that hold for every seed."""

from collections.abc import Sequence

from shunter.report.metrics import Summary
from shunter.report.tables import readable_times

Pair = tuple[Summary, Summary]
"""Before and after, with one seed."""

WAIT, JCT = "mean_wait_s", "mean_jct_s"

_NOTICED = 0.005
_NAMES = {WAIT: "the mean wait", JCT: "the mean completion time"}


def change(before: float, after: float) -> float | None:
    """As a fraction, negative for a fall. None for a rise from nothing."""
    return after / before - 1 if before else None if after else 0.0


def is_better(baseline: Summary, challenger: Summary) -> bool:
    """By mean completion time, since a short wait can be bought with a slow device."""
    falls = (change(baseline.mean_jct_s, challenger.mean_jct_s) or 0) <= -_NOTICED
    waits_less = (change(baseline.mean_wait_s, challenger.mean_wait_s) or 0) <= -10 * _NOTICED
    ends_no_later = challenger.mean_jct_s <= baseline.mean_jct_s
    finishes_as_many = challenger.jobs_finished >= baseline.jobs_finished
    return finishes_as_many and (falls or (waits_less and ends_no_later))


def by_how_much(baseline: Summary, challenger: Summary) -> str:
    """Such as "56% worse", by mean completion time."""
    share = change(baseline.mean_jct_s, challenger.mean_jct_s) or 0.0
    if (fewer := baseline.jobs_finished - challenger.jobs_finished) > 0:
        return f"{fewer:,} jobs worse"
    if abs(share) < _NOTICED:
        return "about as well"
    return f"{abs(share):.0%} {'better' if share < 0 else 'worse'}"


def both_moves(pairs: Sequence[Pair]) -> str:
    return f"{moves(JCT, pairs)} and {moves(WAIT, pairs)}"


def moves(key: str, pairs: Sequence[Pair]) -> str:
    """It follows "would"."""
    befores_s, afters_s = (
        [getattr(each, key) for each in side] for side in zip(*pairs, strict=True)
    )
    what, shares = _NAMES[key], list(map(change, befores_s, afters_s))
    times = f"(from {span(befores_s)} to {span(afters_s)})"
    if None in shares:
        return f"raise {what} {times}"
    low, high = min(filter(None, shares), default=0.0), max(filter(None, shares), default=0.0)
    if max(-low, high) < _NOTICED:
        return f"leave {what} at {span(afters_s)}"
    if low < 0 < high or 0.0 in shares:
        return f"change {what} by {min(low, 0):+.0%} to {max(high, 0):+.0%} {times}"
    # Rounding must not make all of a wait vanish.
    ends = sorted(0.99 if -1 < each < -0.99 else abs(each) for each in (low, high))
    sizes = dict.fromkeys(f"{each:.0%}" for each in ends)
    return f"{'cut' if low < 0 else 'raise'} {what} by {' to '.join(sizes)} {times}"


def span(times_s: Sequence[float]) -> str:
    low, high = readable_times([min(times_s), max(times_s)])
    return low if low == high else f"between {low} and {high}"
