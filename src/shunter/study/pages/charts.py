"""Plotly figures as plain data. The look that they share is in page.js."""

from collections.abc import Mapping
from html import escape
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shunter.report.text import as_text
from shunter.study.details import Floats
from shunter.study.replays import Case
from shunter.study.study import Study

Spec = dict[str, Any]

GREY, BLUE, RED = "#59636e", "#0072b2", "#d55e00"
COLOURS = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", RED, "#7a5195")
SLICES = 200

_DASHES = ("solid", "dot", "dashdot", "longdash", "longdashdot")
_LONGEST_LABEL = 26
_TICKS_S = {"1 s": 1, "1 min": 60, "10 min": 600, "1 h": 3600, "1 day": 86400, "1 week": 604800}


class Unit(NamedTuple):
    """The unit of time on an axis."""

    name: str
    seconds: float

    @classmethod
    def suiting(cls, longest_s: float) -> "Unit":
        units = cls("days", 86400), cls("hours", 3600), cls("minutes", 60)
        return next((each for each in units if longest_s >= 3 * each.seconds), cls("seconds", 1))

    def of(self, times_s: ArrayLike) -> list[float]:
        return short(np.divide(times_s, self.seconds))


def plain(text: str) -> str:
    """Plotly reads tags in every label, and fields such as %{x} in some."""
    return escape(as_text(text), quote=False).replace("%{", "&#37;{")


def label(text: str) -> str:
    """Short enough to leave a narrow chart some room."""
    half = _LONGEST_LABEL // 2
    return plain(text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}")


def short(values: ArrayLike) -> list[float]:
    return [float(f"{value:.5g}") for value in np.ravel(values).tolist()]


def figure(data: list[Spec], x: Spec, y: Spec, **layout: object) -> Spec:
    return {"data": data, "layout": {"xaxis": x, "yaxis": y, **layout}}


def axis(title: str, **more: object) -> Spec:
    return {"title": {"text": title}, "rangemode": "tozero", **more}


def named_rows(names: list[str]) -> Spec:
    """Rows are numbered, since Plotly would merge equal names and read others as dates."""
    ticks = {"tickvals": list(range(len(names))), "ticktext": list(map(label, names))}
    return ticks | {"range": [len(names) - 0.5, -0.5], "showgrid": False, "zeroline": False}


def pen(number: int) -> Spec:
    return {"color": COLOURS[number % len(COLOURS)], "dash": _DASHES[number % len(_DASHES)]}


def pens(study: Study) -> dict[Case, Spec]:
    """The baseline and the challenger stand out, and look the same in every chart."""
    others = {case: pen(n) | {"width": 1.5 if n else 3} for n, case in enumerate(study.cases[1:])}
    return {study.baseline: {"color": GREY, "dash": "dash", "width": 3}} | others


def line(name: str, x: list[float], y: list[float], look: Spec) -> Spec:
    return {"type": "scatter", "mode": "lines", "name": label(name), "x": x, "y": y, "line": look}


def over_time(series: Mapping[str, tuple[ArrayLike, Spec]], end_s: float, y: Spec) -> Spec:
    """Each series holds the means of equal slices of time."""
    lines = [
        line(name, middles(np.size(values), end_s), short(values), look)
        for name, (values, look) in series.items()
    ]
    return figure(lines, time_axis(end_s), y, hovermode="x unified")


def middles(slices: int, end_s: float) -> list[float]:
    return Unit.suiting(end_s).of((np.arange(slices) + 0.5) * end_s / slices)


def time_axis(end_s: float) -> Spec:
    return axis(f"{Unit.suiting(end_s).name} since the first job", hoverformat=",.1f")


def tails(series: Mapping[str, tuple[Floats, Spec]], what: str) -> Spec:
    """The share of jobs above each time."""
    ordered = {name: np.sort(values) for name, (values, _) in series.items() if len(values)}
    longest_s = max([60.0, *(values[-1] for values in ordered.values())])
    times_s, lines = np.geomspace(1, 1.1 * longest_s, SLICES), []
    for name, values in ordered.items():
        above = 1 - np.searchsorted(values, times_s, "right") / len(values)
        lines.append(line(name, short(times_s), short(above), series[name][1]))
    ticks = {"tickvals": list(_TICKS_S.values()), "ticktext": list(_TICKS_S)}
    return figure(
        lines,
        axis(what, type="log", hoverformat=",.0f", **ticks),
        axis("jobs above it", tickformat=".0%", hoverformat=".1%"),
        hovermode="x unified",
    )
