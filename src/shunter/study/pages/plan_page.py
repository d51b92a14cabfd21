"""The page of `shunter plan --report`."""

from collections.abc import Sequence
from pathlib import Path

from shunter.report.metrics import Summary
from shunter.report.tables import readable_time
from shunter.study.changes import JCT, WAIT
from shunter.study.pages.charts import BLUE, GREY, RED, Spec, Unit, axis, figure, line, plain
from shunter.study.pages.document import write_page
from shunter.study.purchase import wording
from shunter.study.purchase.hardware import worded
from shunter.study.purchase.planner import Planning, Tried

_CHOSEN = {"symbol": "star", "size": 18, "color": RED}
_UNFIT = {"symbol": "x", "size": 10, "color": "#1f2328"}


def write_plan(planning: Planning, path: Path) -> None:
    finding, *notes = wording.sentences(planning)
    write_page(
        path,
        "plan.html",
        ["page.js"],
        planning.today,
        planning=planning,
        finding=finding,
        notes=notes,
        purchases=wording.purchase_rows(planning),
        costs=_costs_chart(planning),
        fewer=_fewer_chart(planning),
    )


def _costs_chart(planning: Planning) -> Spec:
    request, tried = planning.request, planning.tried
    key, title = (JCT, "completion time") if request.wait_s is None else (WAIT, "wait")
    unit = Unit.suiting(max(getattr(each.summary, key) for each in tried))

    def dots(name: str, purchases: Sequence[Tried], marker: Spec) -> Spec:
        points = [(each.price, getattr(each.summary, key)) for each in purchases]
        names = [worded(request.offers, each.purchase) for each in purchases]
        return _dots(name, points, names, unit, marker)

    dearest = max(tried[-1].price, request.budget or 0)
    steps = {"mode": "lines+markers", "line": {"color": BLUE, "shape": "hv"}}
    data = [
        dots("replayed", tried, {"symbol": "circle-open", "size": 8, "color": GREY}),
        dots("best for its price", planning.frontier, {"size": 8, "color": BLUE}) | steps,
        _today(planning.unchanged, key, dearest, unit),
        dots("the answer", [planning.answer], _CHOSEN),
    ]
    if request.wait_s is not None:
        target = unit.of([request.wait_s] * 2)
        data.append(line("target", [0, dearest], target, {"color": RED, "dash": "dot"}))
    return figure(data, axis("price"), axis(f"mean {title}, {unit.name}"), height=400)


def _fewer_chart(planning: Planning) -> Spec:
    smaller, site = planning.smaller, planning.site
    unit = Unit.suiting(max(each.mean_wait_s for each in (site, *smaller.values())))

    def dots(name: str, cuts: Sequence[int], marker: Spec) -> Spec:
        points = [(cut, smaller[cut].mean_wait_s) for cut in cuts]
        return _dots(name, points, [f"{cut:,} fewer" for cut in cuts], unit, marker)

    unfit = [cut for cut, each in smaller.items() if each.jobs_unrunnable > site.jobs_unrunnable]
    fit, spare = [cut for cut in smaller if cut not in unfit], planning.spare_devices
    data = [
        dots(planning.sparing_policy, fit, {"size": 8, "color": BLUE}) | {"mode": "lines+markers"},
        _today(site, WAIT, max([1, *smaller]), unit),
        dots("some jobs no longer fit", unfit, _UNFIT),
        dots("the answer", [spare] if spare else [], _CHOSEN),
    ]
    x = axis("devices taken away", dtick=1 if max([1, *smaller]) < 10 else None)
    return figure(data, x, axis(f"mean wait, {unit.name}"), height=360)


def _today(summary: Summary, key: str, width: float, unit: Unit) -> Spec:
    level, look = unit.of([getattr(summary, key)] * 2), {"color": GREY, "dash": "dash"}
    return line(f"today, {summary.policy}", [0, width], level, look)


def _dots(
    name: str, points: Sequence[tuple[float, float]], texts: list[str], unit: Unit, marker: Spec
) -> Spec:
    waits_s = [wait_s for _, wait_s in points]
    hovers = [f"{text}: {readable_time(s)}" for text, s in zip(texts, waits_s, strict=True)]
    return line(name, [x for x, _ in points], unit.of(waits_s), {"color": BLUE}) | {
        "mode": "markers",
        "marker": marker,
        "hovertext": list(map(plain, hovers)),
        "hoverinfo": "text",
        "cliponaxis": False,
    }
