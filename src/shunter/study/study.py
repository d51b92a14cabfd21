"""Compares policies against the site's own, and tests how far the result can be trusted."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from shunter.model.cluster import Cluster
from shunter.model.errors import InputError
from shunter.model.trace import Trace
from shunter.report.metrics import Summary
from shunter.study.assumptions import Assumption, Doubt, assumptions_of
from shunter.study.details import Details
from shunter.study.facts import Check, Facts, GroupFigures, Grouping, check_against_log, groups_of
from shunter.study.inputs import Inputs
from shunter.study.options import Options
from shunter.study.replays import Case, Replays, replay_all, trials_for
from shunter.study.trials import Result, TrialPool

_SITE_POLICIES = {"sacct": "fairshare"}
"""By the log's format. Slurm ranks by fair share unless told not to; most others by age."""
_USUAL_SITE_POLICY = "backfill"
_AS_ASSUMED = "As assumed"


class Retest(NamedTuple):
    """The baseline and the challenger, replayed with one assumption wrong."""

    topic: str
    what_if: str
    baseline: Summary | None
    challenger: Summary | None
    """None where the replay failed."""


@dataclass
class Study:
    """The replays of one log, held against a baseline."""

    inputs: Inputs
    options: Options
    replays: Replays
    baseline: Case
    """The site's policy on the first cluster or, if that failed, the first replay that did not."""
    is_site_policy: bool
    """Whether the baseline stands for what the site runs today."""
    retests: list[Retest] = field(default_factory=list)
    """The first is as assumed, to hold the others against."""
    window: range | None = None
    """The rows that the retests replayed, if not all."""

    def details(self, case: Case) -> Details:
        details = self.replays.results[case].details
        assert details
        return details

    def summary(self, case: Case) -> Summary:
        return self.replays.results[case].summary

    def cluster(self, case: Case) -> Cluster:
        return self.replays.trials[case].cluster

    def seeds(self, case: Case) -> list[Summary]:
        """One alone where chance plays no part."""
        return list(self.replays.by_seed.get(case, {}).values()) or [self.summary(case)]

    def name(self, case: Case) -> str:
        is_one_cluster = len({each.cluster for each in self.replays.trials}) == 1
        return case.policy if is_one_cluster else f"{case.policy} on {case.cluster}"

    def groups(self, grouping: Grouping, case: Case) -> list[GroupFigures]:
        return groups_of(grouping, self.details(case), self.details(self.baseline))

    @cached_property
    def facts(self) -> Facts:
        return Facts(self.inputs.trace, self.details(self.baseline))

    @cached_property
    def challenger(self) -> Case | None:
        """The best of the others. One that was told the truth counts only if the baseline was."""
        told = self.summary(self.baseline).estimates
        others = [
            case
            for case in self.replays.results
            if case != self.baseline and self.summary(case).estimates in ("learned", told)
        ]
        return min(others, key=self._rank, default=None)

    @cached_property
    def cases(self) -> list[Case]:
        """The baseline, the challenger, and then the others that did not fail."""
        ordered = self.baseline, self.challenger, *self.replays.results
        return list(dict.fromkeys(filter(None, ordered)))

    @cached_property
    def end_s(self) -> float:
        """Of the longest replay, so that all charts share one scale."""
        return max(self.summary(case).makespan_s for case in self.cases) or 1.0

    @cached_property
    def check(self) -> Check | None:
        """Recorded waits say nothing of another load."""
        if not self.is_site_policy or self.options.load != 1:
            return None
        return check_against_log(self.facts, self.details(self.baseline))

    @cached_property
    def assumptions(self) -> list[Assumption]:
        clusters = [trial.cluster for trial in self.replays.trials.values()]
        return assumptions_of(self.facts.rows, self.inputs.speeds, clusters, self.options)

    def retest(self, pool: TrialPool, thorough: bool) -> None:
        """Replay the baseline and the challenger with each assumption wrong."""
        if self.challenger is None:
            return
        pair = self.baseline, self.challenger
        window = self.window = None if thorough else self.facts.busiest_window(self.inputs.trace)
        doubts = [(each.topic, doubt) for each in self.assumptions for doubt in each.doubts]
        if window:
            doubts.insert(0, ("", Doubt(_AS_ASSUMED, self.options)))
        both = [self.replays.trials[case] for case in pair]
        trials = [doubt.applied_to(trial, window) for _, doubt in doubts for trial in both]
        outcomes = pool.run(trials, "Testing assumptions")
        summaries = (each.summary if isinstance(each, Result) else None for each in outcomes)
        self.retests = [] if window else [Retest("", _AS_ASSUMED, *map(self.summary, pair))]
        for topic, doubt in doubts:
            self.retests.append(Retest(topic, doubt.what_if, next(summaries), next(summaries)))

    def _rank(self, case: Case) -> tuple[int, float]:
        summary = self.summary(case)
        return -summary.jobs_finished, summary.mean_jct_s


def usual_policy(trace: Trace) -> str:
    """The policy most like that of the site which wrote the log."""
    return _SITE_POLICIES.get(trace.format, _USUAL_SITE_POLICY)


def run_study(
    pool: TrialPool,
    clusters: dict[str, Cluster],
    policies: list[str],
    options: Options,
    site_policy: str | None,
    seeds: int,
    out: Path | None = None,
    record_links: bool = True,
) -> Study:
    trace = pool.inputs.trace
    has_waits = any(row.recorded_wait_s is not None for row in trace.rows)
    if not site_policy and (has_waits or usual_policy(trace) in policies):
        site_policy = usual_policy(trace)
    if site_policy and site_policy not in policies:
        policies = [site_policy, *policies]
    trials = trials_for(clusters, policies, options, out, detailed=True, record_links=record_links)
    replays = replay_all(pool, trials, seeds)
    if not replays.results:
        causes = "; ".join(f"{case.policy}: {text}" for case, text in replays.failures.items())
        raise InputError(f"every policy failed ({causes})")
    site = Case(next(iter(clusters)), site_policy or "")
    baseline = site if site in replays.results else next(iter(replays.results))
    return Study(pool.inputs, options, replays, baseline, is_site_policy=baseline == site)
