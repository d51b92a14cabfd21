"""The finding again, with each assumption wrong in turn."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from shunter.model.trace import Trace
from shunter.report.metrics import Summary
from shunter.study.assumptions import Assumption, Doubt
from shunter.study.facts import Facts
from shunter.study.options import Options
from shunter.study.trials import PolicyFailure, Result, Trial

_WHOLE_BELOW = 4000
_SHARE_OF_A_LONG_LOG = 0.03
AS_ASSUMED = "As assumed"


class Retest(NamedTuple):
    topic: str
    what_if: str
    baseline: Summary | None
    challenger: Summary | None
    """None where the replay failed."""


def busiest_window(trace: Trace, facts: Facts) -> range | None:
    """The run of jobs with the most work in it, as rows in submit order. None for a short log.

    It is chosen by demand alone, so it favours no policy.
    """
    if len(facts.rows) <= _WHOLE_BELOW:
        return None
    length = max(_WHOLE_BELOW // 2, round(_SHARE_OF_A_LONG_LOG * len(facts.rows)))
    sums = np.concatenate(([0.0], facts.work_s.cumsum()))
    first = int(np.argmax(sums[length:] - sums[:-length]))
    ids = [row.id for row in sorted(trace.rows, key=attrgetter("submit_s"))]
    return range(ids.index(facts.rows[first].id), ids.index(facts.rows[first + length - 1].id) + 1)


class Retests:
    """Names the trials to run, and reads their results."""

    def __init__(
        self, assumptions: Sequence[Assumption], options: Options, window: range | None
    ) -> None:
        self._window = window
        self._doubts = [(each.topic, doubt) for each in assumptions for doubt in each.doubts]
        if window:
            self._doubts.insert(0, ("", Doubt(AS_ASSUMED, options)))

    def trials(self, baseline: Trial, challenger: Trial) -> list[Trial]:
        return [
            self._narrowed(doubt.applied_to(trial))
            for _, doubt in self._doubts
            for trial in (baseline, challenger)
        ]

    def read(
        self, outcomes: Sequence[Result | PolicyFailure], baseline: Summary, challenger: Summary
    ) -> list[Retest]:
        """The first is the one to hold the others against."""
        summaries = [each.summary if isinstance(each, Result) else None for each in outcomes]
        retests = [
            Retest(topic, doubt.what_if, *summaries[2 * at : 2 * at + 2])
            for at, (topic, doubt) in enumerate(self._doubts)
        ]
        return retests if self._window else [Retest("", AS_ASSUMED, baseline, challenger), *retests]

    def _narrowed(self, trial: Trial) -> Trial:
        options = replace(trial.options, limit=None) if self._window else trial.options
        return Trial(
            trial.policy, trial.cluster, options, window=self._window, traffic=trial.traffic
        )
