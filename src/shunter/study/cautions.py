"""What limits trust in a finding. Each is a sentence that belongs right beside it."""

from collections.abc import Iterator
from operator import attrgetter

from shunter.report.tables import readable_time
from shunter.study.finding import is_better
from shunter.study.replays import Case
from shunter.study.sensitivity import Retest
from shunter.study.study import Study

_ALIKE_S = 600.0


def cautions(study: Study) -> list[str]:
    """The gravest first."""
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
