"""Who gains and loses under each policy, and how evenly each serves its owners."""

from operator import attrgetter
from typing import NamedTuple

from shunter.report.tables import readable_time
from shunter.study.facts import Grouping
from shunter.study.groups import GroupFigures, evenness
from shunter.study.pages.charts import (
    BLUE,
    RED,
    Spec,
    Unit,
    axis,
    figure,
    named_rows,
    pens,
    plain,
    short,
)
from shunter.study.replays import Case
from shunter.study.study import Study

_MOST_BARS = 20
_MOST_ROWS = 200


class GainsAndLosses(NamedTuple):
    groups: list[GroupFigures]
    left_out: int
    """How many from the middle are not in `groups`."""
    chart: Spec
    is_chart_whole: bool


class Fairness(NamedTuple):
    evenness: float
    worst: GroupFigures
    losers: int
    owners: int


def changes(study: Study, case: Case) -> dict[str, GainsAndLosses]:
    """By what the jobs are grouped. Owners are in order of loss."""
    owners = sorted(study.groups(study.facts.owners, case), key=_loss_s, reverse=True)
    sizes = study.groups(study.facts.sizes, case)
    return {
        by: GainsAndLosses(
            _ends(groups, _MOST_ROWS),
            max(len(groups) - _MOST_ROWS, 0),
            _change_chart(_ends(groups, _MOST_BARS), by),
            len(groups) <= _MOST_BARS,
        )
        for by, groups in ((study.facts.owner_word, owners), ("job size", sizes))
        if len(groups) > 1 or (groups and groups is sizes)
    }


def parties(study: Study) -> tuple[str, Grouping]:
    """Among whom fairness is judged: owners or, in a log of one owner, sizes of job."""
    facts = study.facts
    if len(facts.owners.names) > 1:
        return facts.owner_word, facts.owners
    return "job size", facts.sizes


def fairness(study: Study) -> dict[Case, Fairness]:
    return {
        case: Fairness(
            evenness(owners),
            max(owners, key=attrgetter("mean_slowdown")),
            sum(owner.loses for owner in owners),
            len(owners),
        )
        for case in study.cases
        if (owners := study.groups(parties(study)[1], case))
    }


def slowdowns_chart(study: Study) -> Spec:
    dots: list[Spec] = []
    for row, (case, look) in enumerate(pens(study).items()):
        owners = sorted(study.groups(parties(study)[1], case), key=attrgetter("mean_slowdown"))
        owners = _ends(owners, _MOST_ROWS)
        dots.append(
            {
                "type": "scatter",
                "mode": "markers",
                "x": short([owner.mean_slowdown for owner in owners]),
                "y": [row] * len(owners),
                "hovertext": [plain(f"{each.name}: {each.mean_slowdown:,.1f}") for each in owners],
                "hoverinfo": "text",
                "marker": {"color": look["color"], "size": 11, "opacity": 0.55},
            }
        )
    ticks = [first * 10**power for power in range(7) for first in (1, 2, 5)]
    is_wide = any(value > 10 for each in dots for value in each["x"])
    scale: Spec = {"type": "log", "tickvals": ticks} if is_wide else {"rangemode": "normal"}
    rows = named_rows(list(map(study.name, study.cases))) | {"showgrid": True}
    x = axis("mean slowdown", **scale)
    return figure(dots, x, rows, height=90 + 32 * len(dots), showlegend=False)


def _loss_s(group: GroupFigures) -> float:
    return group.mean_jct_s - group.baseline_jct_s


def _ends(groups: list[GroupFigures], most: int) -> list[GroupFigures]:
    return groups if len(groups) <= most else groups[: most // 2] + groups[-most // 2 :]


def _change_chart(groups: list[GroupFigures], by: str) -> Spec:
    losses_s = list(map(_loss_s, groups))
    unit = Unit.suiting(max(map(abs, losses_s)))
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": unit.of(losses_s),
        "y": list(range(len(groups))),
        "marker": {"color": [RED if each > 0 else BLUE for each in losses_s]},
        "hovertext": [plain(f"{group.name}: {group.jobs:,} jobs") for group in groups],
        "hoverinfo": "text",
    }
    names = [f"{by} {each.name}" if each.name.isdigit() else each.name for each in groups]
    in_margin = {"xref": "paper", "x": 1, "xanchor": "left", "showarrow": False}
    amounts = [
        in_margin | {"y": row, "text": f"{'+' if s > 0 else '-' * (s < 0)}{readable_time(abs(s))}"}
        for row, s in enumerate(losses_s)
    ]
    return figure(
        [bars],
        axis(f"← sooner · {unit.name} · later →"),
        named_rows(names) | {"showgrid": True},
        annotations=amounts,
        margin={"r": 80},
        height=90 + 26 * len(groups),
        showlegend=False,
    )
