"""What a comparison comes to, in a sentence."""

from collections.abc import Sequence

from shunter.report.metrics import Summary
from shunter.report.tables import readable_time
from shunter.study.groups import GroupFigures

_NOTICED = 0.005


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


def lone_finding(name: str, summary: Summary) -> str:
    if not summary.jobs_finished:
        return f"None of the log's jobs can run under {name}."
    wait, jct = readable_time(summary.mean_wait_s), readable_time(summary.mean_jct_s)
    return f"Under {name}, jobs would wait {wait} on average, and end {jct} after submission."


def finding(
    names: tuple[str, str],
    baseline: Summary,
    challenger: Summary,
    owners: Sequence[GroupFigures],
    word: str,
) -> str:
    """`names` are the baseline's and the challenger's, and `word` is what an owner is."""
    old, new = names
    if (more := challenger.jobs_finished - baseline.jobs_finished) > 0:
        return (
            f"With {new}, {more:,} more of the jobs could run than with {old},"
            f" and the mean wait would be {readable_time(challenger.mean_wait_s)}."
        )
    if not baseline.jobs_finished:
        return lone_finding(old, baseline)
    if not is_better(baseline, challenger):
        wait = readable_time(baseline.mean_wait_s)
        return f"Nothing that was compared does better than {old}, with its mean wait of {wait}."
    wait = _moves("the mean wait", baseline.mean_wait_s, challenger.mean_wait_s)
    jct = _moves("the mean completion time", baseline.mean_jct_s, challenger.mean_jct_s)
    first, second = (wait, jct) if challenger.mean_wait_s < baseline.mean_wait_s else (jct, wait)
    return f"Against {old}, {new} would {first} and {second}{_losers(owners, word)}."


def _moves(what: str, before_s: float, after_s: float) -> str:
    share = change(before_s, after_s)
    if share is not None and abs(share) < _NOTICED:
        return f"leave {what} at {readable_time(after_s)}"
    by = "" if share is None else f" by {abs(share):.0%}"
    verb = "cut" if after_s < before_s else "raise"
    return f"{verb} {what}{by} (from {readable_time(before_s)} to {readable_time(after_s)})"


def _losers(owners: Sequence[GroupFigures], word: str) -> str:
    if len(owners) < 2:
        return ""
    losers = sum(owner.loses for owner in owners)
    return f"; {losers or 'none'} of {len(owners):,} {word}s would be worse off"
