"""Charts of the load on links, and CASSINI's circles of the jobs that met on one."""

from math import lcm
from typing import NamedTuple

import numpy as np

from shunter.model.links import LinkLog, LinkTurn, Meeting
from shunter.policy.interleave.demand import TICKS_A_MS, ticks
from shunter.study.details import Floats, Mask
from shunter.study.pages.charts import (
    COLOURS,
    GREY,
    RED,
    Spec,
    axis,
    figure,
    label,
    middles,
    named_rows,
    over_time,
    pen,
    short,
    time_axis,
)

_MOST_LEAVES = 32
_MOST_CIRCLES = 3
_MOST_TURNS = 60
"""Of one job around a circle. With more, the jobs belong to groups that were planned apart."""
_POINTS = 7200
_JOB_COLOURS = [each for each in COLOURS if each != RED]


class Circle(NamedTuple):
    """A chart of jobs' bursts around one period that they share."""

    chart: Spec
    overloaded: float
    """The share of the circle in which the jobs ask for more than the link has."""


class Circles(NamedTuple):
    """The jobs that met on a link, drawn without their shifts and with them."""

    meeting: Meeting
    perimeter_ms: float
    unshifted: Circle
    shifted: Circle


class LinkCharts(NamedTuple):
    """One replay's charts of the network."""

    log: LinkLog
    load: Spec
    crowded: Spec
    by_leaf: Spec
    leaves_left_out: int
    circles: list[Circles]


def links_of(log: LinkLog) -> LinkCharts:
    end_s, busiest = log.slice_s * len(log.mean), np.array(list(log.busiest.values()))
    loads = {"busiest link": (busiest.max(axis=0), pen(0)), "all links": (log.mean, pen(1))}
    crowded = {"on overloaded links": (np.round(log.crowded_jobs, 3), {"color": RED})}
    drawable = [(m, length) for m in log.meetings if (length := _perimeter_ms(m))]
    return LinkCharts(
        log,
        over_time(loads, end_s, axis("share of capacity", tickformat=".0%", hoverformat=".1%")),
        over_time(crowded, end_s, axis("jobs", rangemode="nonnegative")),
        _leaves_chart(list(log.busiest), busiest, end_s),
        max(len(busiest) - _MOST_LEAVES, 0),
        [
            Circles(meeting, length, _circle(meeting, length, 0), _circle(meeting, length, 1))
            for meeting, length in drawable[:_MOST_CIRCLES]
        ],
    )


def _leaves_chart(names: list[str], busiest: Floats, end_s: float) -> Spec:
    shown = np.sort(np.argsort(-busiest.mean(axis=1), kind="stable")[:_MOST_LEAVES])
    heat = {
        "type": "heatmap",
        "x": middles(busiest.shape[1], end_s),
        "z": np.rint(100 * busiest[shown]).astype(int).tolist(),
        "zmin": 0,
        "zmax": 100,
        "colorscale": [[0, "#ffffff"], [0.3, "#6fb1dc"], [1, "#08306b"]],
        "colorbar": {"ticksuffix": "%", "thickness": 10, "outlinewidth": 0},
        "hovertemplate": "%{y}: %{z}%<extra></extra>",
    }
    rows = named_rows([names[at] for at in shown])
    return figure([heat], time_axis(end_s), rows, height=140 + 16 * len(shown))


def _perimeter_ms(meeting: Meeting) -> float | None:
    periods = [ticks(turn.cadence.period_ms) for turn in meeting.turns]
    return lcm(*periods) / TICKS_A_MS if lcm(*periods) <= _MOST_TURNS * min(periods) else None


def _circle(meeting: Meeting, perimeter_ms: float, of_shift: float) -> Circle:
    times_ms = (np.arange(_POINTS) + 0.5) * perimeter_ms / _POINTS
    demands = [_demand(t, times_ms - of_shift * t.cadence.shift_ms) for t in meeting.turns]
    overloaded = np.sum(demands, axis=0) > 1 + 1e-9
    rings = [
        _arcs(f"job {turn.job_id}", demand > 0, 2 + at, 0.85, _JOB_COLOURS[at % len(_JOB_COLOURS)])
        for at, (turn, demand) in enumerate(zip(meeting.turns, demands, strict=True))
    ]
    rim = _arcs("link overloaded", overloaded, 2.1 + len(rings), 0.3, RED)
    quarters = [f"{quarter * perimeter_ms / 4:,.0f} ms" for quarter in range(4)]
    around = {"tickvals": [0, 90, 180, 270], "ticktext": quarters, "linecolor": GREY}
    polar = {
        "barmode": "overlay",
        "angularaxis": around | {"direction": "clockwise", "rotation": 90},
        "radialaxis": {"visible": False, "range": [0, 2.5 + len(rings)]},
    }
    margin, legend = {"l": 62, "r": 62, "t": 28, "b": 95}, {"y": -0.12, "yanchor": "top"}
    layout = {"polar": polar, "margin": margin, "legend": legend, "dragmode": False, "height": 360}
    return Circle({"data": [*rings, rim], "layout": layout}, float(overloaded.mean()))


def _demand(turn: LinkTurn, times_ms: Floats) -> Floats:
    demand = np.zeros(len(times_ms))
    for burst in turn.bursts:
        is_on = (times_ms - burst.start_ms) % turn.cadence.period_ms < burst.length_ms
        demand[is_on] = burst.rate
    return demand


def _arcs(name: str, is_on: Mask, radius: float, thickness: float, colour: str) -> Spec:
    edges = np.flatnonzero(np.diff(is_on, prepend=False, append=False)) * 360 / _POINTS
    starts, ends = edges[::2], edges[1::2]
    return {
        "type": "barpolar",
        "name": label(name),
        "theta": short((starts + ends) / 2),
        "width": short(ends - starts),
        "base": radius,
        "r": [thickness] * len(starts),
        "marker": {"color": colour, "line": {"width": 0}},
        "hoverinfo": "name",
    }
