"""`shunter plan`."""

import json
import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shunter.cli.flags import read_flags, with_flags
from shunter.cli.options import AsJson, duration
from shunter.cli.replays.compare import CLUSTER_HELP, POLICY_NAMES, print_account, replaying
from shunter.cli.replays.options import (
    Out,
    Report,
    SitePolicy,
    TraceArgument,
    Workers,
)
from shunter.model.errors import InputError, quoted
from shunter.study.options import REPLAYS_IN_A_PLAN, Options

if TYPE_CHECKING:
    from shunter.study.purchase.hardware import Offer
    from shunter.study.purchase.planner import Planning

_OFFER = re.compile(r"\s*([^=\s,]+)\s*=\s*(\d{1,9})\s*@(.*)")
_AMOUNT = re.compile(r"\s*(\d{1,18}(?:\.\d{1,2})?)\s*([km]?)\s*", re.IGNORECASE)
_MULTIPLES = {"": 1, "k": 1000, "m": 1_000_000}


@with_flags(Options)
def plan(
    trace: TraceArgument,
    cluster: Annotated[str, typer.Option(help=f"Today's. {CLUSTER_HELP}")],
    buy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND=DEVICES@PRICE", help="A node on offer, such as h100=8@250k. Repeatable."
        ),
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="PRICE", help="Find the least mean wait for this much.")
    ] = None,
    wait: Annotated[
        float | None,
        typer.Option(parser=duration, metavar="TIME", help="Find the cheapest way to this mean."),
    ] = None,
    policy: Annotated[
        str, typer.Option(help=f"What purchases are replayed under: {POLICY_NAMES}.")
    ] = "shunter",
    site_policy: SitePolicy = None,
    replays: Annotated[int, typer.Option(help="The most purchases to try.")] = REPLAYS_IN_A_PLAN,
    workers: Workers = None,
    as_json: AsJson = False,
    out: Out = None,
    report: Report = None,
    **given: Any,
) -> None:
    """Find which hardware to buy, and how much a better policy would spare."""
    flags = read_flags(Options, given)
    from shunter.formats.traces.results import write_csv
    from shunter.study.purchase import wording
    from shunter.study.purchase.planner import PlanRequest, make_plan
    from shunter.study.replays import checked_policy, read_clusters

    options = Options(**flags)
    offers = list(map(_offer, buy or ()))
    request = PlanRequest(offers, None if budget is None else _amount(budget), wait, replays)
    request.check()
    policy, site_policy = checked_policy(policy), site_policy and checked_policy(site_policy)
    clusters = read_clusters([cluster], options, [offer.kind for offer in offers])
    with replaying(trace, options, workers, out, report) as pool:
        planning = make_plan(pool, clusters, policy, site_policy, request, options)
    print_account(trace, cluster, planning.today.replays.results.values(), as_json)
    if out:
        table = wording.purchases_table(planning)
        del table["nodes"]
        write_csv(out / "purchases.csv", ",".join(table), zip(*table.values(), strict=True))
    if report:
        from shunter.study.pages.plan_page import write_plan

        write_plan(planning, report)
    if as_json:
        print(json.dumps(wording.as_json(planning), indent=2))
    else:
        _print(planning)


def _offer(text: str) -> "Offer":
    from shunter.study.purchase.hardware import Offer

    if not (match := _OFFER.fullmatch(text)):
        raise InputError(f"--buy has {quoted(text)}, and not KIND=DEVICES@PRICE, as in h100=8@250k")
    return Offer(match[1], int(match[2]), _amount(match[3]))


def _amount(text: str) -> float:
    """250.000 and 250,000 mean different things in different places, so both are refused."""
    if not (match := _AMOUNT.fullmatch(text)):
        cause = "write it without a currency or grouped digits, as 250000, 250k or 1.5m"
        raise InputError(f"{quoted(text)} is not a price; {cause}")
    return round(float(match[1]) * _MULTIPLES[match[2].lower()], 2)


def _print(planning: "Planning") -> None:
    from rich.console import Console

    from shunter.study.purchase.wording import frontier_table, sentences

    console = Console(markup=False, highlight=False, emoji=False)
    console.print(frontier_table(planning) if planning.request.offers else "")
    for sentence in sentences(planning):
        console.print(sentence)
