"""A plan in sentences, as a table, and as JSON."""

from typing import Any

import rich.box
import rich.table

from shunter.report.tables import readable_time
from shunter.study.purchase.hardware import worded
from shunter.study.purchase.planner import Planning, Tried

_SOONER = 0.95
FIGURES = ("mean_wait_s", "max_wait_s", "mean_jct_s", "utilisation", "jobs_unrunnable")


def money(amount: float) -> str:
    return f"{amount:,.2f}".removesuffix(".00")


def sentences(planning: Planning) -> list[str]:
    """The first is the finding."""
    bought = [_purchase(planning), *_caveats(planning)] if planning.request.offers else []
    return [*bought, *_spare(planning)] or [
        f"Under {planning.policy}, the mean wait is {readable_time(planning.site.mean_wait_s)}."
        " Name hardware with --buy, or another --policy, to see what would change it."
    ]


def _purchase(planning: Planning) -> str:
    request, answer, site = planning.request, planning.answer, planning.site
    wait = readable_time(answer.summary.mean_wait_s)
    effect = (
        f"under {planning.policy} the mean wait would be {wait},"
        f" against {readable_time(site.mean_wait_s)} today under {site.policy}."
    )
    what = worded(request.offers, answer.purchase)
    what += f" for {money(answer.price)}" if answer.price else ""
    if request.wait_s is None or planning.meets_target:
        return f"Buy {what}: {effect}"
    within = "that was tried" if request.budget is None else "within the budget"
    target = readable_time(request.wait_s)
    return f"No purchase {within} brings the mean wait to {target}. The best is {what}: {effect}"


def _caveats(planning: Planning) -> list[str]:
    request, answer, options = planning.request, planning.answer, planning.today.options
    count = f"{len(planning.tried):,}"
    caveats = [
        f"Every purchase that could be the answer was replayed ({count}, with buying nothing)."
        if planning.is_exhaustive
        else f"{count} purchases were replayed, and not all; --replays allows more."
    ]
    rivals = (
        each
        for each in planning.tried
        if each.price <= (answer.price if planning.meets_target else request.budget or answer.price)
        and each.summary.jobs_finished == answer.summary.jobs_finished
    )
    soonest = min(rivals, key=lambda each: each.summary.mean_jct_s)
    if soonest.summary.mean_jct_s < _SOONER * answer.summary.mean_jct_s:
        jcts = [readable_time(each.summary.mean_jct_s) for each in (soonest, answer)]
        caveats.append(
            f"Jobs would end sooner with {worded(request.offers, soonest.purchase)}:"
            f" in {jcts[0]} on average, against {jcts[1]}."
        )
    if answer.summary.jobs_unrunnable:
        caveats.append(f"{answer.summary.jobs_unrunnable:,} jobs would not fit, and are left out.")
    known = {kind.lower() for kind in (*planning.cluster.devices, *options.speeds)}
    unrated = {offer.kind: None for offer in request.offers if offer.kind.lower() not in known}
    if unrated and any(row.duration_s is not None for row in planning.today.facts.rows):
        caveats.append(
            f"The log holds no speeds, so {' and '.join(unrated)} counted as no faster than"
            f" today's devices; say otherwise with --speeds {next(iter(unrated))}=2."
        )
    return caveats


def _spare(planning: Planning) -> list[str]:
    if not planning.smaller:
        return []
    policy, spare, site = planning.policy, planning.spare_devices, planning.site
    today = f"today's mean wait ({readable_time(site.mean_wait_s)} under {site.policy})"
    if not spare:
        verb = "does not reach" if spare is None else "needs all of today's devices to keep"
        return [f"Without a purchase, {policy} {verb} {today}."]
    devices = sum(planning.cluster.devices.values())
    share = f"{spare:,} of the {devices:,} devices ({spare / devices:.0%})"
    return [f"Under {policy}, {today} could be kept without {share}."]


def frontier_table(planning: Planning) -> rich.table.Table:
    table = rich.table.Table("simulated purchase", box=rich.box.SIMPLE_HEAD, pad_edge=False)
    for title in ("price", "mean wait", "mean JCT"):
        table.add_column(title, justify="right", no_wrap=True)
    for purchase, price, summary in planning.frontier:
        times = map(readable_time, (summary.mean_wait_s, summary.mean_jct_s))
        table.add_row(worded(planning.request.offers, purchase), money(price), *times)
    return table


def purchase_rows(planning: Planning) -> list[dict[str, Any]]:
    return [_row(planning, each) for each in planning.tried]


def as_json(planning: Planning) -> dict[str, object]:
    return {
        "finding": " ".join(sentences(planning)),
        "policy": planning.policy,
        "today": planning.site.as_json(),
        "best": _row(planning, planning.answer),
        "meets_target": None if planning.request.wait_s is None else planning.meets_target,
        "exhaustive": planning.is_exhaustive,
        "spare_devices": planning.spare_devices,
        "purchases": purchase_rows(planning),
    }


def _row(planning: Planning, tried: Tried) -> dict[str, object]:
    return {
        "purchase": worded(planning.request.offers, tried.purchase),
        "nodes": list(tried.purchase),
        "price": tried.price,
        **{key: getattr(tried.summary, key) for key in FIGURES},
        "on_frontier": any(each is tried for each in planning.frontier),
    }
