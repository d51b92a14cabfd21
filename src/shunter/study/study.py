"""Compares policies against the site's own, and tests how far the result can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from shunter.model.cluster import Cluster
from shunter.model.errors import InputError
from shunter.model.trace import Trace
from shunter.report.metrics import Summary
from shunter.study.assumptions import Assumption, assumptions_of
from shunter.study.details import Details
from shunter.study.facts import Facts, Grouping
from shunter.study.finding import finding, lone_finding
from shunter.study.groups import GroupFigures, groups_of
from shunter.study.inputs import Inputs
from shunter.study.options import Options
from shunter.study.pool import TrialPool
from shunter.study.recorded import Check, check_against_log
from shunter.study.replays import Case, Replays, replay_all, trials_for
from shunter.study.sensitivity import Retest, Retests, busiest_window

_SITE_POLICIES = {"sacct": "fairshare"}
"""By the log's format. Slurm ranks by fair share unless told not to; most others by age."""
_USUAL_SITE_POLICY = "backfill"


@dataclass
class Study:
    inputs: Inputs
    options: Options
    replays: Replays
    baseline: Case
    """The site's policy on the first cluster or, if that failed, the first replay that did not."""
    is_site_policy: bool
    """Whether the baseline stands for what the site runs today."""
    retests: list[Retest] = field(default_factory=list)
    window: range | None = None
    """The rows that the retests replayed, if not all."""

    def details(self, case: Case) -> Details:
        details = self.replays.results[case].details
        assert details
        return details

    def summary(self, case: Case) -> Summary:
        return self.replays.results[case].summary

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
        return list(
            dict.fromkeys(filter(None, (self.baseline, self.challenger, *self.replays.results)))
        )

    @cached_property
    def finding(self) -> str:
        old, new = self.baseline, self.challenger
        if new is None:
            return lone_finding(self.name(old), self.summary(old))
        names, owners = (self.name(old), self.name(new)), self.groups(self.facts.owners, new)
        return finding(names, self.summary(old), self.summary(new), owners, self.facts.owner_word)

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
        self.window = None if thorough else busiest_window(pool.inputs.trace, self.facts)
        retests = Retests(self.assumptions, self.options, self.window)
        trials = retests.trials(*(self.replays.trials[case] for case in pair))
        outcomes = pool.run(trials, "Testing assumptions")
        self.retests = retests.read(outcomes, *map(self.summary, pair))

    def _rank(self, case: Case) -> tuple[int, float]:
        summary = self.summary(case)
        return -summary.jobs_finished, summary.mean_jct_s


def usual_policy(trace: Trace) -> str:
    """The policy most like that of the site which wrote the log."""
    return _SITE_POLICIES.get(trace.format, _USUAL_SITE_POLICY)


def run_study(
    pool: TrialPool,
    clusters: dict[str, Cluster],
    policies: Sequence[str],
    options: Options,
    *,
    site_policy: str | None,
    seeds: int,
    out: Path | None = None,
    record_links: bool = False,
) -> Study:
    trace = pool.inputs.trace
    has_waits = any(row.recorded_wait_s is not None for row in trace.rows)
    if not site_policy and (has_waits or usual_policy(trace) in policies):
        site_policy = usual_policy(trace)
    if site_policy and site_policy not in policies:
        policies = [site_policy, *policies]
    trials = trials_for(clusters, policies, options, out, detailed=True)
    trials = {case: each._replace(record_links=record_links) for case, each in trials.items()}
    replays = replay_all(pool, trials, seeds)
    if not replays.results:
        causes = "; ".join(f"{case.policy}: {text}" for case, text in replays.failures.items())
        raise InputError(f"every policy failed ({causes})")
    site = Case(next(iter(clusters)), site_policy or "")
    baseline = site if site in replays.results else next(iter(replays.results))
    return Study(pool.inputs, options, replays, baseline, is_site_policy=baseline == site)
