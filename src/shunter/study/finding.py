"""What a comparison comes to, in a sentence, and the cautions that belong right beside it."""

from collections.abc import Iterator, Sequence

from shunter.model.errors import quoted
from shunter.report.metrics import Summary
from shunter.report.tables import readable_time, readable_times
from shunter.study.changes import both_moves, by_how_much, is_better, span
from shunter.study.check import CLOSE, POOR
from shunter.study.diagnosis import likely_holds
from shunter.study.facts import Grouping, groups_of
from shunter.study.replays import Case
from shunter.study.study import Retest, Study

_ALIKE_S = 600.0
_NAMED = 3


def refusal(study: Study) -> str:
    """In place of any advice, where the replay does not match the log."""
    if not study.check:
        return "No advice: the site's policy failed, so no replay was checked against the log."
    return f"No advice: the replay does not match what the site recorded. {_mismatch(study)}"


def some_of(names: Sequence[str]) -> str:
    rest = len(names[_NAMED:])
    return ", ".join(map(quoted, names[:_NAMED])) + f" and {rest:,} more" * bool(rest)


def finding(study: Study) -> str:
    """What another scheduler would give under the same rules."""
    old, baseline = study.name(study.baseline), study.summary(study.baseline)
    if not study.gives_advice:
        return refusal(study)
    if study.challenger is None:
        return _lone_finding(old, baseline)
    new, challenger = study.name(study.challenger), study.summary(study.challenger)
    pairs = [(before.summary, after.summary) for before, after in study.pairs(study.challenger)]
    if (more := challenger.jobs_finished - baseline.jobs_finished) > 0:
        return (
            f"With {new}, {more:,} more of the jobs could run than with {old},"
            f" and the mean wait would be {span([after.mean_wait_s for _, after in pairs])}."
        )
    if not baseline.jobs_finished:
        return _lone_finding(old, baseline)
    gains, seeds = (
        [is_better(*pair) for pair in pairs],
        f", over {len(pairs)} seeds" * bool(pairs[1:]),
    )
    if not any(gains):
        return (
            f"Nothing that was compared does better than {old}{seeds}."
            f" The nearest, {new}, would {both_moves(pairs)}."
        )
    if not all(gains):
        return (
            f"Whether {new} does better than {old} is a matter of chance: it does with"
            f" {sum(gains)} of {len(pairs)} seeds, and would {both_moves(pairs)}."
        )
    return (
        f"Against {old}{seeds}, {new} would {both_moves(pairs)}{_losers(study, study.challenger)}."
    )


def other_answers(study: Study) -> list[str]:
    """To the questions that the finding leaves apart."""
    return [*_hardware_alone(study), *filter(None, [pooling(study)])] if study.gives_advice else []


def pooling(study: Study) -> str:
    if study.has_partitions and study.overstated:
        return (
            f"No advice on pooling: the replay has far more room in {some_of(study.overstated)}"
            " than the site had."
        )
    if not (study.pooled and study.pooled.details):
        return ""
    pair = study.summary(study.baseline), study.pooled.summary
    groups = groups_of(study.facts.partitions, study.pooled.details, study.details(study.baseline))
    losers = [each.name for each in groups if each.loses]
    who = f"the jobs of {some_of(losers)}" if losers else "no partition's jobs"
    said = {
        frozenset(kinds): f"{kinds[0]} is {ratio or 1:g} times as fast as {kinds[1]}"
        for kinds, ratio in study.pooled.estimated.items()
    }
    supposed = ", and that ".join(["jobs fit any GPU's memory", *list(said.values())[:_NAMED]])
    return (
        f"Pooling the partitions, still under {study.baseline.policy}, would {both_moves([pair])};"
        f" {who} would be worse off. That supposes that {supposed}."
    )


def _hardware_alone(study: Study) -> Iterator[str]:
    """For a challenger that has both another cluster and another policy."""
    same = study.baseline._replace(cluster=(study.challenger or study.baseline).cluster)
    if same not in (study.challenger, study.baseline) and same in study.replays.results:
        pairs = [(before.summary, after.summary) for before, after in study.pairs(same)]
        yield f"The other cluster alone, still under {same.policy}, would {both_moves(pairs)}."


def _lone_finding(name: str, summary: Summary) -> str:
    if not summary.jobs_finished:
        return f"None of the log's jobs can run under {name}."
    wait, jct = readable_time(summary.mean_wait_s), readable_time(summary.mean_jct_s)
    return f"Under {name}, jobs would wait {wait} on average, and end {jct} after submission."


def losers_by_seed(study: Study, grouping: Grouping, case: Case) -> str:
    """Such as "none", "2" or "up to 1"."""
    counts = [
        sum(each.loses for each in groups_of(grouping, after.details, before.details))
        for before, after in study.pairs(case)
        if before.details and after.details
    ]
    low, high = min(counts), max(counts)
    return f"{high or 'none'}" if low == high else f"{low} to {high}" if low else f"up to {high}"


def _losers(study: Study, case: Case) -> str:
    owners, word = study.facts.owners, study.facts.owner_word
    if (count := len(study.groups(owners, case))) < 2:
        return ""
    return f"; {losers_by_seed(study, owners, case)} of {count:,} {word}s would be worse off"


def cautions(study: Study) -> list[str]:
    """What limits trust in the finding, the gravest first."""
    return [
        *_failures(study),
        *against_the_log(study),
        *dict.fromkeys(it for each in study.replays.results.values() for it in each.unusable),
        *_overturned(study),
        *_longest_wait(study),
        *_left_out(study),
    ]


def verdict(retest: Retest) -> bool | None:
    """Whether the challenger does better. None where a replay failed, or tested nothing."""
    if retest.baseline and retest.challenger and not retest.why_untested:
        return is_better(retest.baseline, retest.challenger)
    return None


def overturns(retest: Retest, study: Study) -> bool:
    """Whether its verdict is not that of the same jobs as assumed."""
    return {verdict(retest), verdict(study.retests[0])} == {True, False}


def _failures(study: Study) -> Iterator[str]:
    for case, message in study.replays.failures.items():
        fate = "" if case in study.replays.results else ", and is left out"
        yield f"{study.name(case)} failed{fate} ({message})."


def _mismatch(study: Study) -> str:
    check = study.check
    gap = check and check.to_explain
    assert check and gap
    where = f"In partition {quoted(gap.partition)} jobs" if gap.partition else "Jobs"
    recorded, replayed = readable_times([gap.recorded.mean_s, gap.replayed.mean_s])
    what = (
        f"{where} waited {recorded} on average, and {replayed} when replayed under {check.policy}."
    )
    if check.lacks_jobs:
        ran = check.left_out + check.overall.jobs
        what = f"Of the jobs that ran, {check.left_out:,} of {ran:,} cannot run here."
    return f"{what} Most likely {study.likely_missing}."


def against_the_log(study: Study) -> Iterator[str]:
    name, check = study.name(study.baseline), study.check
    if not study.gives_advice:
        mend = "the cluster file" if check else "that policy"
        yield f"No simulated figure here is a forecast. Mend {mend}, or give --unchecked."
    elif check and check.agreement != CLOSE:
        degree = "poorly" if check.agreement == POOR else "only roughly"
        yield (
            f"The replay agrees {degree} with the log, so do not take these times as a forecast."
            f" {_mismatch(study)}"
        )
    elif check and check.poor_partitions:
        names = some_of([each.partition or "" for each in check.poor_partitions])
        yield f"Trust nothing here about {names}, where the replay is poor. {_mismatch(study)}"
    elif check and _differ((whole := check.overall).recorded.p90_s, whole.replayed.p90_s):
        holds = likely_holds(study.facts, study.inputs.trace)
        recorded, replayed = readable_times([whole.recorded.p90_s, whole.replayed.p90_s])
        yield (
            "The replay matches the log's mean wait, but not who waited: 9 in 10 jobs waited at"
            f" most {recorded} at the site, and at most {replayed} in the replay of {name}."
        ) + f" Most likely {holds}." * bool(holds)
    elif not study.is_site_policy:
        yield f"The baseline, {name}, may not be what the site runs; --site-policy names that."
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
        does = _size(study.retests[0])
        yield f"On the log's busiest stretch alone, {name} does {does} the baseline."
    where = "On the log's busiest stretch, " if study.window else ""
    if contrary := [each for each in study.retests if overturns(each, study)]:
        cases = (f"{_size(each)} the baseline {_condition(each)}" for each in contrary)
        yield f"{where}{name} would do {', and '.join(cases)}."
    if failed := [each for each in study.retests if not (each.baseline and each.challenger)]:
        conditions = ", or ".join(map(_condition, failed))
        yield f"A policy failed in the test of what happens {conditions}."


def _size(retest: Retest) -> str:
    assert retest.baseline and retest.challenger
    words = by_how_much(retest.baseline, retest.challenger)
    return f"{words} {'as' if words.endswith('well') else 'than'}"


def _condition(retest: Retest) -> str:
    # A doubt about speeds begins with the name of a kind, which keeps its letters.
    text = retest.what_if
    return f"if {text if retest.topic == 'Speeds' else text[0].lower() + text[1:]}"


def _is_gain(study: Study, case: Case) -> bool:
    return is_better(study.summary(study.baseline), study.summary(case))


def _longest_wait(study: Study) -> Iterator[str]:
    if study.gives_advice and study.challenger and _is_gain(study, study.challenger):
        pairs = study.pairs(study.challenger)
        old_s, new_s = (
            max(each.summary.max_wait_s for each in side) for side in zip(*pairs, strict=True)
        )
        if new_s > old_s and _differ(old_s, new_s):
            new, old = readable_times([new_s, old_s])
            yield (
                f"Some job would wait {new} under {study.name(study.challenger)},"
                f" where none waits over {old} under {study.name(study.baseline)}."
            )


def _left_out(study: Study) -> Iterator[str]:
    summary = study.summary(study.baseline)
    if missing := summary.jobs_skipped + summary.jobs_unrunnable:
        yield (
            f"The figures leave out {missing:,} of {missing + summary.jobs_finished:,} jobs:"
            f" {summary.jobs_skipped:,} skipped, and {summary.jobs_unrunnable:,} that cannot run"
            f" under {study.name(study.baseline)}."
        )
