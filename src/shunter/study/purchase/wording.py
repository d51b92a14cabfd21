"""A plan in sentences, as a table, and as JSON."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

import rich.box
import rich.table

from shunter.model.gpu_names import accepts
from shunter.report.tables import readable_time, readable_times
from shunter.sim.scenario import EVERY_JOB
from shunter.sim.speed_ratios import ratio_in_words
from shunter.study.changes import both_moves
from shunter.study.check_text import check_json
from shunter.study.finding import refusal, some_of
from shunter.study.purchase.hardware import first_retired, worded
from shunter.study.purchase.planner import OfferUse, Planning, Tried

_SOONER = 0.95
FIGURES = ("mean_wait_s", "max_wait_s", "mean_jct_s", "utilisation", "jobs_unrunnable")


def money(amount: float) -> str:
    return f"{amount:,.2f}".removesuffix(".00")


def sentences(planning: Planning) -> list[str]:
    """The first is the finding."""
    if not planning.today.gives_advice:
        return [refusal(planning.today)]
    bought = _bought(planning) if planning.request.offers else []
    return [*bought, *_other_policy(planning), *_spare(planning)] or [
        f"Under {planning.policy}, the mean wait is {readable_time(planning.site.mean_wait_s)}."
        " Name hardware with --buy, or another --policy, to see what would change it."
    ]


def _bought(planning: Planning) -> list[str]:
    useless = {offer: use for offer, use in planning.uses.items() if not use.jobs}
    barred = [_barred(planning, kind) for kind in dict.fromkeys(offer.kind for offer in useless)]
    if useless.keys() >= set(planning.request.offers):
        return barred
    if barred and not planning.answer.price:
        return [*barred, f"Of the other offers: {_purchase(planning)}", *_caveats(planning)]
    return [_purchase(planning), *barred, *_caveats(planning)]


def _barred(planning: Planning, kind: str) -> str:
    today, words = planning.today, f"No job could use the {kind} on offer"
    if any(accepts(target, kind) for _, target in today.options.moves):
        return f"{words}, as none of those that --move names fits its nodes."
    waited_s, waits_s = Counter[str](), today.details(today.baseline).wait_s.tolist()
    for row, wait_s in zip(today.facts.rows, waits_s, strict=True):
        if row.devices and wait_s >= 0:
            waited_s[row.partition or row.recorded_kind or next(iter(row.kinds), "")] += wait_s
    source = max(waited_s, key=waited_s.__getitem__, default="")
    move = shlex.quote(f"{source or next(iter(planning.cluster.devices), EVERY_JOB)}={kind}")
    return (
        f"{words}, as each is bound to its partition or its kinds."
        f" Say which may move to it, as in --move {move} or --move {EVERY_JOB}={kind}."
    )


def _purchase(planning: Planning) -> str:
    request, answer, before = planning.request, planning.answer, planning.unchanged
    what = f"{worded(request.offers, answer.purchase)} for {money(answer.price)}"
    effect = f"under {planning.policy} it would {both_moves([(before, answer.summary)])}"
    if (more := answer.summary.jobs_finished - before.jobs_finished) > 0:
        effect += f", with {more:,} more jobs able to run"
    today = f"under {planning.policy} the mean wait is {readable_time(before.mean_wait_s)} today"
    if request.wait_s is None and not answer.price:
        why = (
            "no offer is within the budget"
            if len(planning.tried) == 1
            else "no purchase within the budget would end jobs 1% sooner"
        )
        return f"Buy nothing: {why}, and {today}."
    if request.wait_s is None or planning.meets_target:
        return f"Buy {what}: {effect}." if answer.price else f"Buy nothing: {today}."
    within = "that was tried" if request.budget is None else "within the budget"
    best = f"The best is {what}: {effect}" if answer.price else f"None helps, and {today}"
    return f"No purchase {within} brings the mean wait to {readable_time(request.wait_s)}. {best}."


def _caveats(planning: Planning) -> list[str]:
    answer, count = planning.answer, f"{len(planning.tried):,}"
    caveats: list[str] = []
    for offer, use in planning.uses.items():
        if use.jobs:
            caveats += _about_use(offer.kind, use, len(planning.today.facts.rows))
    caveats.append(
        f"Every purchase that could be the answer was replayed ({count}, with buying nothing)."
        if planning.is_exhaustive
        else f"{count} purchases were replayed, and not all; --replays allows more."
    )
    rivals = (
        each
        for each in planning.tried
        if each.price <= answer.price and each.summary.jobs_finished == answer.summary.jobs_finished
    )
    soonest = min(rivals, key=lambda each: each.summary.mean_jct_s)
    if soonest.summary.mean_jct_s < _SOONER * answer.summary.mean_jct_s:
        jcts = readable_times([each.summary.mean_jct_s for each in (soonest, answer)])
        caveats.append(
            f"Jobs would end sooner with {worded(planning.request.offers, soonest.purchase)}:"
            f" in {jcts[0]} on average, against {jcts[1]}."
        )
    if answer.summary.jobs_unrunnable:
        caveats.append(f"{answer.summary.jobs_unrunnable:,} jobs would not fit, and are left out.")
    return list(dict.fromkeys(caveats))


def _about_use(kind: str, use: OfferUse, jobs: int) -> Iterator[str]:
    if use.jobs < jobs or use.estimated:
        fit = ", if they fit its memory" * bool(use.estimated)
        yield f"{use.jobs:,} of {jobs:,} jobs could use {kind}{fit}."
    if use.partitions[1:]:
        yield f"A new node of {kind} is shared by the partitions {some_of(use.partitions)}."
    if use.features:
        yield f"A new node of {kind} is taken to have the features {some_of(use.features)}."
    for pair, ratio in use.estimated.items():
        said = ratio_in_words(*pair, ratio)
        yield f"{said[0].upper()}{said[1:]}."


def _other_policy(planning: Planning) -> list[str]:
    today, policy = planning.today, planning.sparing_policy
    if not planning.request.offers or policy == planning.site.policy:
        return []
    pair = planning.site, today.summary(today.baseline._replace(policy=policy))
    return [
        f"With no purchase, {policy} in place of {planning.site.policy} would {both_moves([pair])}."
    ]


def _spare(planning: Planning) -> list[str]:
    if not planning.smaller:
        return []
    policy, spare, site = planning.sparing_policy, planning.spare_devices, planning.site
    today = f"today's mean wait ({readable_time(site.mean_wait_s)} under {site.policy})"
    if not spare:
        verb = "does not reach" if spare is None else "needs all of today's devices to keep"
        return [f"Without a purchase, {policy} {verb} {today}."]
    devices = sum(planning.cluster.devices.values())
    share = f"{spare:,} of the {devices:,} devices ({spare / devices:.0%})"
    if len(planning.cluster.devices) > 1:
        share += ": " + ", ".join(
            f"{n:,} {kind}" for kind, n in first_retired(planning.cluster, spare).items()
        )
    return [f"Under {policy}, {today} could be kept without {share}."]


def frontier_table(planning: Planning) -> rich.table.Table:
    table = rich.table.Table("simulated purchase", box=rich.box.SIMPLE_HEAD, pad_edge=False)
    for title in ("price", "mean JCT", "mean wait"):
        table.add_column(title, justify="right", no_wrap=True)
    today = dict.fromkeys((planning.site.policy, planning.policy), planning.site) | {
        planning.policy: planning.unchanged
    }
    rows = [(f"today, under {policy}", 0.0, summary) for policy, summary in today.items()]
    rows += [
        (worded(planning.request.offers, it.purchase), *it[1:])
        for it in planning.frontier
        if it.price
    ]
    for name, price, summary in rows:
        table.add_row(
            name, money(price), *map(readable_time, (summary.mean_jct_s, summary.mean_wait_s))
        )
    return table


def purchase_rows(planning: Planning) -> list[dict[str, Any]]:
    return [_row(planning, each) for each in planning.tried]


def as_json(planning: Planning) -> dict[str, object]:
    answer = {
        "best": _row(planning, planning.answer),
        "meets_target": None if planning.request.wait_s is None else planning.meets_target,
        "exhaustive": planning.is_exhaustive,
    }
    return check_json(planning.today) | {
        "finding": " ".join(sentences(planning)),
        "policy": planning.policy,
        "today": planning.site.as_json(),
        "unusable": [offer.kind for offer, use in planning.uses.items() if not use.jobs],
        **(answer if planning.today.gives_advice else dict.fromkeys(answer)),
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
