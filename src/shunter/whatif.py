"""What-if studies for scripts and notebooks. Tables go into pandas or Polars as they are."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import isnan
from os import PathLike
from pathlib import Path
from typing import Any

from shunter.model.errors import InputError
from shunter.report.metrics import Summary
from shunter.study.details import Floats
from shunter.study.facts import GroupFigures
from shunter.study.finding import finding, pooling
from shunter.study.inputs import read_inputs
from shunter.study.options import COMPARED, REPLAYS_IN_A_PLAN, SEEDS_IN_A_STUDY, FilePath, Options
from shunter.study.purchase import wording
from shunter.study.purchase.hardware import Offer
from shunter.study.purchase.planner import Planning, PlanRequest, make_plan
from shunter.study.replays import Case, checked_policies, checked_policy, read_clusters
from shunter.study.study import Study, run_study
from shunter.study.trials import TrialPool

__all__ = ["Comparison", "InputError", "Offer", "Options", "Plan", "Table", "compare", "plan"]

Table = dict[str, list[Any]]
"""Columns by name."""


class Comparison:
    """What `compare` gives. Every figure is simulated, except `recorded_wait_s`."""

    def __init__(self, study: Study, pool: TrialPool, thorough: bool) -> None:
        self._study = study
        self._pool = pool
        self._thorough = thorough

    def __repr__(self) -> str:
        return f"<Comparison: {self.finding}>"

    @property
    def finding(self) -> str:
        return finding(self._study)

    @property
    def advice(self) -> bool:
        """False where the replay does not match the log."""
        return self._study.gives_advice

    @property
    def check(self) -> Table:
        return _check(self._study)

    @property
    def pooling(self) -> str:
        """What pooling the partitions would give, if there are several."""
        return pooling(self._study)

    @property
    def failures(self) -> Table:
        """The replays in which a policy failed."""
        failures = self._study.replays.failures
        rows = (case._asdict() | {"error": message} for case, message in failures.items())
        return _table_of(rows, ["cluster", "policy", "error"])

    @property
    def summary(self) -> Table:
        """A row for each cluster and policy, with the keys of `--json`."""
        results = self._study.replays.results
        return _table_of(case._asdict() | _figures(each.summary) for case, each in results.items())

    @property
    def seeds(self) -> Table:
        """As `summary`, with a row for each seed that was tried."""
        study = self._study
        return _table_of(
            case._asdict() | {"seed": seed} | _figures(each.summary)
            for case, result in study.replays.results.items()
            for seed, each in study.replays.by_seed.get(case, {study.options.seed: result}).items()
        )

    @property
    def jobs(self) -> Table:
        return _stacked(self._study, _jobs)

    @property
    def runs(self) -> Table:
        """Each run of a job on a set of devices."""
        return _stacked(self._study, _runs)

    @property
    def groups(self) -> Table:
        """Each team and size of job, beside the same jobs under the baseline."""
        study, facts = self._study, self._study.facts
        rows = (
            case._asdict() | {"by": by} | group._asdict()
            for case in study.replays.results
            for by, grouping in ((facts.owner_word, facts.owners), ("size", facts.sizes))
            for group in study.groups(grouping, case)
        )
        return _table_of(rows, [*Case._fields, "by", *GroupFigures._fields])

    @property
    def assumptions(self) -> Table:
        rows = self._study.assumptions
        return _table_of({"topic": each.topic, "statement": each.statement} for each in rows)

    def sensitivity(self) -> Table:
        """The baseline and the best other case replayed with each assumption wrong."""
        self._retest()
        retests = self._study.retests
        table: Table = {key: [getattr(r, key) for r in retests] for key in ("topic", "what_if")}
        for side, key in product(("baseline", "challenger"), ("mean_wait_s", "mean_jct_s")):
            summaries = (getattr(each, side) for each in retests)
            table[f"{side}_{key}"] = [each and getattr(each, key) for each in summaries]
        return table

    def write_report(self, path: FilePath) -> None:
        """The page of `--report`. It needs the replays of `sensitivity`."""
        from shunter.study.pages.comparison_page import write_comparison
        from shunter.study.pages.document import check_writable

        check_writable(Path(path))
        self._retest()
        write_comparison(self._study, Path(path))

    def _retest(self) -> None:
        if not self._study.retests:
            self._study.retest(self._pool, self._thorough)


def compare(
    trace: FilePath,
    cluster: FilePath | Sequence[FilePath],
    policies: str | Sequence[str] = COMPARED,
    options: Options | None = None,
    *,
    site_policy: str | None = None,
    seeds: int = SEEDS_IN_A_STUDY,
    thorough: bool = False,
    unchecked: bool = False,
    workers: int | None = None,
) -> Comparison:
    """Replay a log under each policy on each cluster, as `shunter compare --report` does."""
    options = options or Options()
    names = checked_policies([policies] if isinstance(policies, str) else policies)
    clusters = read_clusters([cluster] if isinstance(cluster, str | PathLike) else cluster, options)
    if not names or not clusters:
        raise InputError("name at least one policy and one cluster")
    site_policy = site_policy and checked_policy(site_policy)
    pool = TrialPool(read_inputs(trace, options), workers)
    study = run_study(pool, clusters, names, options, site_policy, seeds, unchecked=unchecked)
    study.pool_partitions(pool)
    return Comparison(study, pool, thorough)


@dataclass(frozen=True, eq=False)
class Plan:
    """What `plan` gives. Every figure is simulated."""

    finding: str
    nodes: list[int]
    """How many to buy of each offer."""
    price: float
    meets_target: bool
    exhaustive: bool
    """Whether every purchase that could have been the answer was replayed."""
    spare_devices: int | None
    """How many fewer give today's waits. None if the policy is the site's, or waits longer."""
    purchases: Table
    """All that were replayed, cheapest first."""
    smaller: Table
    """The replays of today's cluster with devices taken away."""
    advice: bool
    """False where the replay does not match the log. No purchase is then tried."""
    check: Table
    _planning: Planning

    def __repr__(self) -> str:
        return f"<Plan: {self.finding}>"

    def write_report(self, path: FilePath) -> None:
        """The page of `--report`."""
        from shunter.study.pages.document import check_writable
        from shunter.study.pages.plan_page import write_plan

        check_writable(Path(path))
        write_plan(self._planning, Path(path))


def plan(
    trace: FilePath,
    cluster: FilePath,
    buy: Sequence[Offer] = (),
    options: Options | None = None,
    *,
    budget: float | None = None,
    wait: float | None = None,
    policy: str | None = None,
    site_policy: str | None = None,
    replays: int = REPLAYS_IN_A_PLAN,
    unchecked: bool = False,
    workers: int | None = None,
) -> Plan:
    """Search the purchases, as `shunter plan` does. `wait` is a mean, in seconds."""
    options, request = options or Options(), PlanRequest(buy, budget, wait, replays)
    policy, site_policy = (
        policy and checked_policy(policy),
        site_policy and checked_policy(site_policy),
    )
    clusters = read_clusters([cluster], options, [offer.kind for offer in buy])
    pool = TrialPool(read_inputs(trace, options), workers)
    planning = make_plan(pool, clusters, policy, site_policy, request, options, unchecked)
    cuts = planning.smaller
    figures = {key: [getattr(each, key) for each in cuts.values()] for key in wording.FIGURES}
    return Plan(
        " ".join(wording.sentences(planning)),
        list(planning.answer.purchase),
        planning.answer.price,
        planning.meets_target,
        planning.is_exhaustive,
        planning.spare_devices,
        _table_of(wording.purchase_rows(planning)),
        {"fewer_devices": list(cuts)} | figures,
        planning.today.gives_advice,
        _check(planning.today),
        planning,
    )


def _check(study: Study) -> Table:
    """The first row, whose partition is None, is of all jobs."""
    matches = [study.check.overall, *study.check.partitions] if study.check else []
    return _table_of(each.as_json() for each in matches)


def _table_of(rows: Iterable[Mapping[str, object]], columns: Sequence[str] = ()) -> Table:
    """A row without a column has None there. An empty table still has `columns`."""
    listed = list(rows)
    names = dict.fromkeys([*columns, *(name for row in listed for name in row)])
    return {name: [row.get(name) for row in listed] for name in names}


def _figures(summary: Summary) -> dict[str, object]:
    return {key: value for key, value in summary.as_json().items() if key != "skipped_because"}


def _jobs(study: Study, case: Case) -> Table:
    facts, details = study.facts, study.details(case)
    declared = ("id", "user", "team", "partition", "devices")
    replayed = ("submit_s", "start_s", "end_s", "wait_s", "jct_s", "slowdown")
    return {
        **{name: [getattr(row, name) for row in facts.rows] for name in declared},
        **{name: _cells(getattr(details, name)) for name in replayed},
        "recorded_wait_s": _cells(facts.recorded_wait_s),
    }


def _runs(study: Study, case: Case) -> Table:
    details, nodes = study.details(case), study.cluster(case).nodes
    runs = details.runs
    names = [f"{node.name}:{index}" for node in nodes for index in range(len(node.devices))]
    held: Iterator[str] = map(names.__getitem__, runs.devices.tolist())
    return {
        "job": [details.ids[at] for at in runs.job.tolist()],
        "start_s": runs.start_s.tolist(),
        "end_s": runs.end_s.tolist(),
        "kind": runs.kind,
        "devices": [" ".join([next(held) for _ in range(n)]) for n in runs.counts.tolist()],
    }


def _cells(column: Floats) -> list[float | None]:
    return [None if isnan(value) else value for value in column.tolist()]


def _stacked(study: Study, part_of: Callable[[Study, Case], Table]) -> Table:
    table: Table = {}
    for case in study.replays.results:
        part = part_of(study, case)
        length = len(next(iter(part.values())))
        labels: Table = {name: [value] * length for name, value in case._asdict().items()}
        for name, cells in (labels | part).items():
            table.setdefault(name, []).extend(cells)
    return table
