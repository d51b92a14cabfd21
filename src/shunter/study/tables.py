"""A study's results as columns by name, which pandas and Polars take as they are."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isnan
from typing import Any

from shunter.report.metrics import Summary
from shunter.study.details import Floats
from shunter.study.groups import GroupFigures
from shunter.study.replays import Case
from shunter.study.study import Study

Table = dict[str, list[Any]]

_RETESTED = ("mean_wait_s", "mean_jct_s")


def table_of(rows: Iterable[Mapping[str, object]], columns: Sequence[str] = ()) -> Table:
    """A row without a column has None there. An empty table still has `columns`."""
    listed = list(rows)
    names = dict.fromkeys([*columns, *(name for row in listed for name in row)])
    return {name: [row.get(name) for row in listed] for name in names}


def figures(summary: Summary) -> dict[str, object]:
    return {key: value for key, value in summary.as_json().items() if key != "skipped_because"}


def summary_table(study: Study) -> Table:
    return table_of(case._asdict() | figures(study.summary(case)) for case in study.replays.results)


def seeds_table(study: Study) -> Table:
    rows = (
        case._asdict() | {"seed": seed} | figures(summary)
        for case, result in study.replays.results.items()
        for seed, summary in study.replays.by_seed.get(
            case, {study.options.seed: result.summary}
        ).items()
    )
    return table_of(rows)


def jobs_table(study: Study) -> Table:
    rows = study.facts.rows
    declared: Table = {
        name: [getattr(row, name) for row in rows] for name in ("id", "user", "team", "devices")
    }
    recorded = {"recorded_wait_s": _cells(study.facts.recorded_wait_s)}
    names = ("submit_s", "start_s", "end_s", "wait_s", "jct_s", "slowdown")
    return _stacked(
        (case, declared | {n: _cells(getattr(study.details(case), n)) for n in names} | recorded)
        for case in study.replays.results
    )


def runs_table(study: Study) -> Table:
    return _stacked((case, _runs(study, case)) for case in study.replays.results)


def groups_table(study: Study) -> Table:
    facts = study.facts
    rows = (
        case._asdict() | {"by": by} | group._asdict()
        for case in study.replays.results
        for by, grouping in ((facts.owner_word, facts.owners), ("size", facts.sizes))
        for group in study.groups(grouping, case)
    )
    return table_of(rows, [*Case._fields, "by", *GroupFigures._fields])


def retests_table(study: Study) -> Table:
    table: Table = {
        "topic": [each.topic for each in study.retests],
        "what_if": [each.what_if for each in study.retests],
    }
    for side in ("baseline", "challenger"):
        summaries = [getattr(each, side) for each in study.retests]
        table |= {f"{side}_{key}": [s and getattr(s, key) for s in summaries] for key in _RETESTED}
    return table


def _runs(study: Study, case: Case) -> Table:
    details, nodes = study.details(case), study.replays.trials[case].cluster.nodes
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


def _stacked(parts: Iterable[tuple[Case, Table]]) -> Table:
    table: Table = {}
    for case, part in parts:
        length = len(next(iter(part.values())))
        labels: Table = {name: [value] * length for name, value in case._asdict().items()}
        for name, cells in (labels | part).items():
            table.setdefault(name, []).extend(cells)
    return table
