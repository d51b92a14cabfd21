"""The page of `shunter compare --report`, and its charts of waits, fairness and use."""

from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shunter.model.cluster import Cluster
from shunter.report.tables import readable_time
from shunter.study.details import Floats, PastRuns
from shunter.study.facts import GroupFigures, Grouping, evenness
from shunter.study.finding import finding, losers_by_seed, other_answers, overturns, verdict
from shunter.study.pages.charts import (
    BLUE,
    GREY,
    RED,
    SLICES,
    Spec,
    Unit,
    axis,
    figure,
    named_rows,
    over_time,
    pen,
    pens,
    plain,
    short,
    tails,
)
from shunter.study.pages.document import write_page
from shunter.study.pages.links import links_of
from shunter.study.pages.timeline import timeline
from shunter.study.replays import Case
from shunter.study.study import Study

_MOST_BARS = 20
_MOST_ROWS = 200


def write_comparison(study: Study, path: Path) -> None:
    ran = [case for case in study.cases if study.summary(case).jobs_finished]
    logs = {case: log for case in ran if (log := study.details(case).links)}
    write_page(
        path,
        "comparison.html",
        ["page.js", "runs.js", "timeline.js"],
        study,
        finding=finding(study),
        answers=other_answers(study),
        tiles=_tiles(study)
        if study.gives_advice and study.challenger in ran and study.baseline in ran
        else {},
        ran=ran,
        figures={case: study.summary(case).as_json() for case in study.cases},
        means={key: _means_chart(study, key) for key in ("mean_wait_s", "mean_jct_s")},
        wait_tails=_tails_chart(study, "wait_s", "wait"),
        jct_tails=_tails_chart(study, "jct_s", "completion time"),
        changes={case: by for case in study.cases[1:] if (by := _changes(study, case))},
        party=_parties(study)[0],
        fairness=_fairness(study),
        slowdowns=_slowdowns_chart(study),
        use={case: _use_chart(study, case) for case in ran},
        queue=_queue_chart(study),
        timeline=timeline(study),
        links={case: links_of(log) for case, log in logs.items()},
        retests=[(each, verdict(each), overturns(each, study)) for each in study.retests],
    )


def _tiles(study: Study) -> dict[str, list[tuple[float, float]]]:
    """Each figure before and after, with every seed."""
    assert study.challenger
    titles = {
        "mean_jct_s": "Mean completion time",
        "mean_wait_s": "Mean wait",
        "max_wait_s": "Longest wait",
    }
    pairs = study.pairs(study.challenger)
    return {
        title: [(getattr(old.summary, key), getattr(new.summary, key)) for old, new in pairs]
        for key, title in titles.items()
    }


def _means_chart(study: Study, key: str) -> Spec:
    """A bar for each case, with whiskers over its seeds."""
    means_s = np.array([getattr(study.summary(case), key) for case in study.cases])
    seeds_s = [[getattr(each, key) for each in study.seeds(case)] for case in study.cases]
    lows_s, highs_s = (np.array(list(map(extreme, seeds_s))) for extreme in (min, max))
    unit, rows = Unit.suiting(highs_s.max()), list(range(len(means_s)))
    whiskers = {"array": unit.of(highs_s - means_s), "arrayminus": unit.of(means_s - lows_s)}
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": unit.of(means_s),
        "y": rows,
        "marker": {"color": [GREY, BLUE, *["#b8c0c8"] * len(rows)][: len(rows)]},
        "error_x": whiskers | {"visible": bool((highs_s > lows_s).any()), "color": "#1f2328"},
    }
    texts = {
        "type": "scatter",
        "mode": "text",
        "x": unit.of(highs_s),
        "y": rows,
        "text": [f"  {readable_time(each)}" for each in means_s],
        "textposition": "middle right",
        "cliponaxis": False,
    }
    return figure(
        [bars, texts],
        axis(unit.name, range=[0, 1.3 * highs_s.max() / unit.seconds or 1]),
        named_rows(list(map(study.name, study.cases))),
        height=80 + 30 * len(rows),
        showlegend=False,
        hovermode=False,
    )


def _tails_chart(study: Study, column: str, what: str) -> Spec:
    series = {}
    for case, look in pens(study).items():
        details = study.details(case)
        series[study.name(case)] = getattr(details, column)[details.finished], look
    return tails(series, what)


class GainsAndLosses(NamedTuple):
    """How much sooner or later each group would end its jobs than under the baseline."""

    groups: list[GroupFigures]
    left_out: int
    """How many from the middle are not in `groups`."""
    chart: Spec
    is_chart_whole: bool


class Fairness(NamedTuple):
    """How evenly one policy serves the owners of jobs."""

    evenness: float
    worst: GroupFigures
    losers: str
    owners: int


def _changes(study: Study, case: Case) -> dict[str, GainsAndLosses]:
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


def _parties(study: Study) -> tuple[str, Grouping]:
    """Among whom fairness is judged: owners or, in a log of one owner, sizes of job."""
    facts = study.facts
    if len(facts.owners.names) > 1:
        return facts.owner_word, facts.owners
    return "job size", facts.sizes


def _fairness(study: Study) -> dict[Case, Fairness]:
    return {
        case: Fairness(
            evenness(owners),
            max(owners, key=attrgetter("mean_slowdown")),
            losers_by_seed(study, _parties(study)[1], case),
            len(owners),
        )
        for case in study.cases
        if (owners := study.groups(_parties(study)[1], case))
    }


def _slowdowns_chart(study: Study) -> Spec:
    dots: list[Spec] = []
    for row, (case, look) in enumerate(pens(study).items()):
        owners = sorted(study.groups(_parties(study)[1], case), key=attrgetter("mean_slowdown"))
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


def _use_chart(study: Study, case: Case) -> Spec:
    end_s, cluster = study.end_s, study.cluster(case)
    shares = shares_in_use(study.details(case).runs, cluster, end_s)
    series = {
        f"{kind} ({cluster.devices[kind]:,})": (share, pen(number) | {"width": 1.8})
        for number, (kind, share) in enumerate(shares.items())
    }
    return over_time(series, end_s, axis("devices in use", tickformat=".0%", range=[0, 1.04]))


def _queue_chart(study: Study) -> Spec:
    end_s, series = study.end_s, {}
    for case, look in pens(study).items():
        details = study.details(case)
        done, runs = details.finished, details.runs
        present = _mean_sums(details.submit_s[done], details.end_s[done], 1.0, end_s)
        running = _mean_sums(runs.start_s, runs.end_s, 1.0, end_s)
        series[study.name(case)] = (present - running).clip(0).round(2), look
    return over_time(series, end_s, axis("jobs waiting", hoverformat=",.1f"))


def shares_in_use(runs: PastRuns, cluster: Cluster, end_s: float) -> dict[str, Floats]:
    kinds, shares = np.array(runs.kind), {}
    for kind, devices in cluster.devices.items():
        own = kinds == kind
        held = _mean_sums(runs.held_from_s[own], runs.end_s[own], runs.size[own], end_s)
        shares[kind] = (held / devices).round(4)
    return shares


def _mean_sums(from_s: Floats, to_s: Floats, weights: Floats | float, end_s: float) -> Floats:
    """In each slice of time, the mean sum of the weights of the spans that are open."""
    sums = np.zeros(SLICES)
    for times_s, sign in ((from_s, 1.0), (to_s, -1.0)):
        places = times_s * SLICES / end_s
        slices = np.minimum(places.astype(int), SLICES - 1)
        steps = sign * np.broadcast_to(weights, places.shape)
        sums += np.bincount(slices, steps, SLICES).cumsum()
        sums -= np.bincount(slices, steps * (places - slices), SLICES)
    return sums
