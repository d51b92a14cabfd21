"""Compares policies against the site's own, and tests how far the result can be trusted."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from shunter.model.cluster import Cluster
from shunter.model.errors import InputError
from shunter.model.trace import Trace
from shunter.report.metrics import Summary, mean
from shunter.study.assumptions import Assumption, Doubt, assumptions_of
from shunter.study.check import GRADES, POOR, Check, check_against_log
from shunter.study.details import Details
from shunter.study.diagnosis import likely_missing
from shunter.study.facts import Facts, GroupFigures, Grouping, groups_of
from shunter.study.inputs import Inputs
from shunter.study.options import Options
from shunter.study.replays import Case, Replays, as_the_log_shows, replay_all, trials_for
from shunter.study.trials import PolicyFailure, Result, TrialPool

_AS_ASSUMED = "As assumed"
_LONG_WAIT_S = 600.0


class Retest(NamedTuple):
    """The baseline and the challenger, replayed with one assumption wrong."""

    topic: str
    what_if: str
    baseline: Summary | None
    challenger: Summary | None
    """None where the replay failed."""
    why_untested: str = ""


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
    is_unchecked: bool = False
    """Whether the user wants advice even if the replay does not match the log."""
    check: Check | None = None
    """Of the site's policy on its cluster, without what the options only suppose."""
    has_partitions: bool = False
    """Whether pooling is a question to answer."""
    pooled: Result | None = None
    """The baseline with its partitions pooled, if it has some."""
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
        return [each.summary for each in self._by_seed(case).values()]

    def pairs(self, case: Case) -> list[tuple[Result, Result]]:
        """The baseline and this case, with each seed that was tried."""
        own, other = self._by_seed(case), self._by_seed(self.baseline)
        first = self.options.seed
        return [(other.get(seed, other[first]), own.get(seed, own[first])) for seed in own | other]

    def _by_seed(self, case: Case) -> dict[int, Result]:
        return self.replays.by_seed.get(case) or {self.options.seed: self.replays.results[case]}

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

    def check_against(self, pool: TrialPool) -> None:
        """A teams file may be the site's own, or only supposed. The log tells which."""
        trial, recorded = self.replays.trials[self.baseline], self.options.as_recorded()
        checks = []
        for options in (recorded, *[replace(recorded, teams=None)] * bool(recorded.teams)):
            outcome: Result | PolicyFailure = self.replays.results[self.baseline]
            if options != self.options:
                own = trial._replace(options=options, out=None, record_links=False)
                [outcome] = pool.run([own], "Checking against the log")
            if isinstance(outcome, Result) and outcome.details:
                checks.append(check_against_log(self.facts, trial.policy, outcome.details))
        self.check = min(
            filter(None, checks), key=lambda it: GRADES.index(it.agreement), default=None
        )

    @cached_property
    def likely_missing(self) -> str:
        """Empty where the replay matches closely, or cannot be checked."""
        if not self.check:
            return ""
        return likely_missing(
            self.check, self.facts, self.inputs.trace, self.cluster(self.baseline)
        )

    @cached_property
    def gives_advice(self) -> bool:
        if self.is_unchecked or not records_waits(self.inputs.trace):
            return True
        return self.check is not None and self.check.agreement != POOR

    @property
    def overstated(self) -> list[str]:
        """The partitions with far more room in the replay than at the site, which pooling lends."""
        poor = self.check.poor_partitions if self.check and not self.is_unchecked else []
        return [it.partition or "" for it in poor if -it.error_s > _LONG_WAIT_S * it.jobs]

    def pool_partitions(self, pool: TrialPool) -> None:
        trial, names = (
            self.replays.trials[self.baseline],
            {it.partition for it in self.facts.rows if it.devices},
        )
        places = {it.nodes for name, it in trial.cluster.rules.partitions.items() if name in names}
        self.has_partitions = len(places) > 1 and self.gives_advice and not self.options.pool
        if self.has_partitions and not self.overstated:
            pooled = trial._replace(
                options=replace(self.options, pool=True), out=None, record_links=False
            )
            [outcome] = pool.run([pooled], "Pooling the partitions")
            self.pooled = outcome if isinstance(outcome, Result) else None

    @cached_property
    def assumptions(self) -> list[Assumption]:
        clusters = [trial.cluster for trial in self.replays.trials.values()]
        return assumptions_of(self.facts.rows, self.inputs.speeds, clusters, self.options)

    def retest(self, pool: TrialPool, thorough: bool) -> None:
        """Replay the baseline and the challenger with each assumption wrong."""
        if self.challenger is None or not self.gives_advice:
            return
        pair = self.baseline, self.challenger
        window = self.window = None if thorough else self.facts.busiest_window(self.inputs.trace)
        doubts = [(each.topic, doubt) for each in self.assumptions for doubt in each.doubts]
        if window:
            doubts.insert(0, ("", Doubt(_AS_ASSUMED, self.options)))
        both = [self.replays.trials[case] for case in pair]
        trials = [doubt.applied_to(trial, window) for _, doubt in doubts for trial in both]
        outcomes = pool.run(trials, "Testing assumptions")
        results = (each if isinstance(each, Result) else None for each in outcomes)
        self.retests = (
            []
            if window
            else [Retest("", _AS_ASSUMED, self.summary(pair[0]), self.summary(pair[1]))]
        )
        for topic, doubt in doubts:
            old, new = next(results), next(results)
            summaries = old and old.summary, new and new.summary
            why = ""
            if doubt.options.node_mtbf and not self.options.node_mtbf and old and new:
                why = (
                    ""
                    if old.node_failures and new.node_failures
                    else "no node failed in so short a time"
                )
            if not why and self.retests and summaries == self.retests[0][2:4]:
                why = "it changed neither replay"
            self.retests.append(Retest(topic, doubt.what_if, *summaries, why))

    def _rank(self, case: Case) -> tuple[int, float]:
        return -self.summary(case).jobs_finished, mean([it.mean_jct_s for it in self.seeds(case)])


def usual_policy(trace: Trace, cluster: Cluster) -> str:
    """The policy most like that of the site which wrote the log."""
    return "slurm" if trace.format == "sacct" or cluster.rules.scheduler else "backfill"


def records_waits(trace: Trace) -> bool:
    return any(row.recorded_wait_s is not None for row in trace.rows)


def run_study(
    pool: TrialPool,
    clusters: dict[str, Cluster],
    policies: list[str],
    options: Options,
    site_policy: str | None,
    seeds: int,
    out: Path | None = None,
    record_links: bool = True,
    unchecked: bool = False,
) -> Study:
    trace = pool.inputs.trace
    clusters, has_waits = as_the_log_shows(clusters, trace, options), records_waits(trace)
    usual = usual_policy(trace, next(iter(clusters.values())))
    site_policy = site_policy or (
        usual if has_waits or usual in policies or usual == "slurm" else None
    )
    if site_policy and site_policy not in policies:
        policies = [site_policy, *policies]
    trials = trials_for(clusters, policies, options, out, detailed=True, record_links=record_links)
    replays = replay_all(pool, trials, seeds)
    if not replays.results:
        causes = "; ".join(f"{case.policy}: {text}" for case, text in replays.failures.items())
        raise InputError(f"every policy failed ({causes})")
    site = Case(next(iter(clusters)), site_policy or "")
    baseline = site if site in replays.results else next(iter(replays.results))
    study = Study(pool.inputs, options, replays, baseline, baseline == site, unchecked)
    if has_waits and baseline == site:
        study.check_against(pool)
    return study
