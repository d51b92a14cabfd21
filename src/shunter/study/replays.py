"""One log under each policy on each cluster."""

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from shunter.formats.clusters.reader import read_cluster
from shunter.model.cluster import Cluster
from shunter.model.declaration import check_range
from shunter.model.errors import InputError, quoted
from shunter.model.gpu_names import accepts
from shunter.model.spelling import suggestion
from shunter.model.trace import Trace
from shunter.policy.registry import policy_named
from shunter.sim.inference import with_inferred_rules
from shunter.sim.scenario import EVERY_JOB
from shunter.study.options import FilePath, Options
from shunter.study.trials import PolicyFailure, Result, Trial, TrialPool

_MOST_SEEDS = 100


class Case(NamedTuple):
    """A cluster, as the user named it, and a policy."""

    cluster: str
    policy: str


def checked_policy(name: str) -> str:
    policy_named(name)
    return name.lower()


def checked_policies(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(checked_policy, names)))


def read_clusters(
    names: Sequence[FilePath], options: Options, on_offer: Sequence[str] = ()
) -> dict[str, Cluster]:
    clusters = {str(name): read_cluster(str(name)) for name in names}
    kinds = {kind.lower(): None for cluster in clusters.values() for kind in cluster.devices}
    kinds |= dict.fromkeys(map(str.lower, on_offer))
    for kind in options.speeds:
        if kind.lower() not in kinds:
            cause = f"--speeds names the kind {quoted(kind)}, which no cluster has"
            raise InputError(f"{cause}; {suggestion(kind, kinds)}")
    for _, kind in options.moves:
        if not any(accepts(kind, each) for each in kinds):
            cause = f"--move names the kind {quoted(kind)}, which no cluster or offer has"
            raise InputError(f"{cause}; {suggestion(kind, kinds)}")
    return clusters


def as_the_log_shows(
    clusters: dict[str, Cluster], trace: Trace, options: Options
) -> dict[str, Cluster]:
    """With the rules that only the whole log can tell."""
    clusters = {name: with_inferred_rules(each, trace) for name, each in clusters.items()}
    if options.moves:
        kinds = {kind for each in clusters.values() for kind in each.devices}
        kinds.update(kind for row in trace.rows for kind in (*row.kinds, row.recorded_kind) if kind)
        names = [EVERY_JOB, *next(iter(clusters.values())).rules.partitions]
        for source, _ in options.moves:
            if source not in names and not any(accepts(source, kind) for kind in kinds):
                cause = f"--move names {quoted(source)}, which is neither a partition nor a kind"
                raise InputError(f"{cause}; {suggestion(source, [*names, *sorted(kinds)])}")
    return clusters


def trials_for(
    clusters: dict[str, Cluster],
    policies: list[str],
    options: Options,
    out: Path | None,
    **rest: Any,
) -> dict[Case, Trial]:
    trials, first = {}, next(iter(clusters.values()))
    for number, (name, cluster) in enumerate(clusters.items(), 1):
        folder = out / f"cluster-{number}" if out and len(clusters) > 1 else out
        today = first.devices if number > 1 else None
        for policy in policies:
            own = folder and folder / policy
            trials[Case(name, policy)] = Trial(
                policy, cluster, options, out=own, today=today, **rest
            )
    return trials


class Replays(NamedTuple):
    """The outcome of each case's trial, and of its other seeds."""

    trials: dict[Case, Trial]
    results: dict[Case, Result]
    failures: dict[Case, str]
    by_seed: dict[Case, dict[int, Result]]
    """Only for the cases where chance matters. The result's own seed is the first."""

    def of(self, policies: Container[str]) -> "Replays":
        results = {case: each for case, each in self.results.items() if case.policy in policies}
        return self._replace(results=results)

    def as_json(self) -> dict[str, object]:
        replays = []
        for case, result in self.results.items():
            seeds = [
                {"seed": seed, "mean_jct_s": each.mean_jct_s, "mean_wait_s": each.mean_wait_s}
                for seed, (each, *_) in self.by_seed.get(case, {}).items()
            ]
            replays.append({"cluster": case.cluster, **result.summary.as_json(), "seeds": seeds})
        failures = [case._asdict() | {"error": text} for case, text in self.failures.items()]
        return {"replays": replays, "failures": failures}


def replay_all(pool: TrialPool, trials: dict[Case, Trial], seeds: int = 1) -> Replays:
    check_range("--seeds", seeds, 1, _MOST_SEEDS)
    # People list the simple policies first, and the slowest replay should not be the last to begin.
    outcomes = reversed(pool.run(list(reversed(trials.values())), "Replaying"))
    replays = Replays(trials, {}, {}, {})
    for case, outcome in zip(trials, outcomes, strict=True):
        if isinstance(outcome, PolicyFailure):
            replays.failures[case] = outcome.message
        else:
            replays.results[case] = outcome
    if seeds > 1:
        _add_seeds(pool, replays, seeds)
    return replays


def _add_seeds(pool: TrialPool, replays: Replays, seeds: int) -> None:
    again: dict[tuple[Case, int], Trial] = {}
    for case, result in reversed(replays.results.items()):
        if result.by_chance:
            trial = replays.trials[case]._replace(out=None, record_links=False)
            replays.by_seed[case] = {(options := trial.options).seed: result}
            for seed in range(options.seed + 1, options.seed + seeds):
                again[case, seed] = trial._replace(options=replace(options, seed=seed))
    outcomes = pool.run(list(again.values()), "Trying other seeds")
    for (case, seed), outcome in zip(again, outcomes, strict=True):
        if isinstance(outcome, PolicyFailure):
            replays.failures[case] = f"with seed {seed}: {outcome.message}"
        else:
            replays.by_seed[case][seed] = outcome
