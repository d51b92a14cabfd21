"""Charts of waits and completion times: by policy, and against the log's own."""

import numpy as np

from shunter.report.tables import readable_time
from shunter.study.details import Floats
from shunter.study.pages.charts import (
    BLUE,
    GREY,
    Spec,
    Unit,
    axis,
    figure,
    line,
    middles,
    named_rows,
    pens,
    tails,
    time_axis,
)
from shunter.study.study import Study

_PERIODS = 40


def recorded_charts(study: Study) -> dict[str, Spec]:
    if not study.check:
        return {}
    jobs, details = study.check.jobs, study.details(study.baseline)
    series: dict[str, tuple[Floats, Spec]] = {
        "recorded": (study.facts.recorded_wait_s[jobs], {"color": "#1f2328", "width": 2}),
        "replayed": (details.wait_s[jobs], {"color": BLUE, "dash": "dash"}),
    }
    submit_s = details.submit_s[jobs]
    end_s, periods = float(submit_s.max()) or 1.0, min(_PERIODS, len(submit_s))
    period = np.minimum((submit_s / end_s * periods).astype(int), periods - 1)
    used, period, counts = np.unique(period, return_inverse=True, return_counts=True)
    means = {name: np.bincount(period, s) / counts for name, (s, _) in series.items()}
    unit = Unit.suiting(max(each.max() for each in means.values()))
    x = np.take(middles(periods, end_s), used).tolist()
    lines = [
        line(name, x, unit.of(means[name]), look) | {"mode": "lines+markers"}
        for name, (_, look) in series.items()
    ]
    y = axis(f"mean wait, {unit.name}")
    return {
        "tails": tails(series, "wait"),
        "over_time": figure(lines, time_axis(end_s), y, hovermode="x unified"),
    }


def means_chart(study: Study, key: str) -> Spec:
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


def tails_chart(study: Study, column: str, what: str) -> Spec:
    series = {}
    for case, look in pens(study).items():
        details = study.details(case)
        series[study.name(case)] = getattr(details, column)[details.finished], look
    return tails(series, what)
