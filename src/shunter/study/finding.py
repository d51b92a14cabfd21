"""What a comparison comes to, in a sentence, and the cautions that belong right beside it."""

from collections.abc import Iterator
from operator import attrgetter

from shunter.report.metrics import Summary
from shunter.report.tables import readable_time
from shunter.study.replays import Case
from shunter.study.study import Retest, Study

_NOTICED = 0.005
_ALIKE_S = 600.0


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


def finding(study: Study) -> str:
    old, baseline = study.name(study.baseline), study.summary(study.baseline)
    if study.challenger is None:
        return _lone_finding(old, baseline)
    new, challenger = study.name(study.challenger), study.summary(study.challenger)
    if (more := challenger.jobs_finished - baseline.jobs_finished) > 0:
        return (
            f"With {new}, {more:,} more of the jobs could run than with {old},"
            f" and the mean wait would be {readable_time(challenger.mean_wait_s)}."
        )
    if not baseline.jobs_finished:
        return _lone_finding(old, baseline)
    if not is_better(baseline, challenger):
        wait = readable_time(baseline.mean_wait_s)
        return f"Nothing that was compared does better than {old}, with its mean wait of {wait}."
    wait = _moves("the mean wait", baseline.mean_wait_s, challenger.mean_wait_s)
    jct = _moves("the mean completion time", baseline.mean_jct_s, challenger.mean_jct_s)
    first, second = (wait, jct) if challenger.mean_wait_s < baseline.mean_wait_s else (jct, wait)
    return f"Against {old}, {new} would {first} and {second}{_losers(study, study.challenger)}."


def _lone_finding(name: str, summary: Summary) -> str:
    if not summary.jobs_finished:
        return f"None of the log's jobs can run under {name}."
    wait, jct = readable_time(summary.mean_wait_s), readable_time(summary.mean_jct_s)
    return f"Under {name}, jobs would wait {wait} on average, and end {jct} after submission."


def _moves(what: str, before_s: float, after_s: float) -> str:
    share = change(before_s, after_s)
    if share is not None and abs(share) < _NOTICED:
        return f"leave {what} at {readable_time(after_s)}"
    by = "" if share is None else f" by {abs(share):.0%}"
    verb = "cut" if after_s < before_s else "raise"
    return f"{verb} {what}{by} (from {readable_time(before_s)} to {readable_time(after_s)})"


def _losers(study: Study, case: Case) -> str:
    owners, word = study.groups(study.facts.owners, case), study.facts.owner_word
    if len(owners) < 2:
        return ""
    losers = sum(owner.loses for owner in owners)
    return f"; {losers or 'none'} of {len(owners):,} {word}s would be worse off"


def cautions(study: Study) -> list[str]:
    """What limits trust in the finding, the gravest first."""
    return [
        *_failures(study),
        *_against_the_log(study),
        *_overturned(study),
        *_within_chance(study),
        *_left_out(study),
    ]


def verdict(retest: Retest) -> bool | None:
    """Whether the challenger does better. None where a replay failed."""
    if retest.baseline and retest.challenger:
        return is_better(retest.baseline, retest.challenger)
    return None


def overturns(retest: Retest, study: Study) -> bool:
    """Whether its verdict is not that of the same jobs as assumed."""
    return {verdict(retest), verdict(study.retests[0])} == {True, False}


def _failures(study: Study) -> Iterator[str]:
    for case, message in study.replays.failures.items():
        fate = "" if case in study.replays.results else ", and is left out"
        yield f"{study.name(case)} failed{fate} ({message})."


def _against_the_log(study: Study) -> Iterator[str]:
    name, check = study.name(study.baseline), study.check
    if check and check.agreement != "close":
        degree = "poorly" if check.agreement == "poor" else "only roughly"
        yield (
            f"The replay agrees {degree} with the log: it gives {name} a mean wait of"
            f" {readable_time(check.replayed.mean_s)}, where the site recorded"
            f" {readable_time(check.recorded.mean_s)}. Do not take these times as a forecast."
        )
    elif check and _differ(check.recorded.p90_s, check.replayed.p90_s):
        yield (
            "The replay matches the log's mean wait, but not who waited: 9 in 10 jobs waited at"
            f" most {readable_time(check.recorded.p90_s)} at the site, and at most"
            f" {readable_time(check.replayed.p90_s)} in the replay of {name}."
        )
    elif not study.is_site_policy:
        yield f"The baseline, {name}, may not be what the site runs; --site-policy names that."
    elif not check and study.options.load != 1:
        load = f"{study.options.load:g} times the log's"
        yield f"Demand is {load}, so the replay cannot be checked against recorded waits."
    elif not check and study.summary(study.baseline).jobs_finished:
        yield "The log records no waits, so the replay could not be checked against the real site."


def _differ(*waits_s: float) -> bool:
    return max(waits_s) > max(2 * min(waits_s), min(waits_s) + _ALIKE_S)


def _overturned(study: Study) -> Iterator[str]:
    if not (study.challenger and study.retests):
        return
    name = study.name(study.challenger)
    holds, as_assumed = _is_gain(study, study.challenger), verdict(study.retests[0])
    if as_assumed not in (holds, None):
        does = "does better" if as_assumed else "does no better"
        yield f"On the log's busiest stretch alone, {name} {does} than the baseline."
    if contrary := [each for each in study.retests if overturns(each, study)]:
        does = "would do no better than" if as_assumed else "would do better than"
        where = "On the log's busiest stretch, " if study.window else ""
        yield f"{where}{name} {does} the baseline {_listed(contrary)}."
    if failed := [each for each in study.retests if verdict(each) is None]:
        yield f"A policy failed in the test of what happens {_listed(failed)}."


def _listed(retests: list[Retest]) -> str:
    # A doubt about speeds begins with the name of a kind, which keeps its letters.
    texts = ((each.what_if, each.topic != "Speeds") for each in retests)
    return ", or ".join(f"if {text[0].lower() + text[1:] if own else text}" for text, own in texts)


def _is_gain(study: Study, case: Case) -> bool:
    return is_better(study.summary(study.baseline), study.summary(case))


def _within_chance(study: Study) -> Iterator[str]:
    if not (study.challenger and _is_gain(study, study.challenger)):
        return
    old, new = (
        sorted(study.seeds(case), key=attrgetter("mean_jct_s"))
        for case in (study.baseline, study.challenger)
    )
    if not all(is_better(before, after) for before in old for after in new):
        yield (
            "The gain is within the spread of the seeds, so it may be chance: the mean completion"
            f" time is {readable_time(old[0].mean_jct_s)} at best under"
            f" {study.name(study.baseline)}, and {readable_time(new[-1].mean_jct_s)} at worst"
            f" under {study.name(study.challenger)}."
        )


def _left_out(study: Study) -> Iterator[str]:
    summary = study.summary(study.baseline)
    if missing := summary.jobs_skipped + summary.jobs_unrunnable:
        yield (
            f"The figures leave out {missing:,} of {missing + summary.jobs_finished:,} jobs:"
            f" {summary.jobs_skipped:,} skipped, and {summary.jobs_unrunnable:,} that cannot run"
            f" under {study.name(study.baseline)}."
        )
