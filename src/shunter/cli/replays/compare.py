"""`shunter simulate`, `shunter compare` and `shunter plan`."""

import gc
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shunter.cli.flags import read_flags, with_flags
from shunter.cli.options import AsJson, print_json, time_option
from shunter.cli.replays.progress import progress_bar
from shunter.model.errors import InputError, quoted
from shunter.report.text import as_text
from shunter.study.options import COMPARED, REPLAYS_IN_A_PLAN, SEEDS_IN_A_STUDY, Options

if TYPE_CHECKING:
    from shunter.study.purchase.hardware import Offer
    from shunter.study.replays import Replays
    from shunter.study.study import Study
    from shunter.study.trials import Result, TrialPool

_CLUSTER_HELP = "A cluster file, slurm.conf, or KIND=NODESxDEVICES,... such as v100=3x4,k80=2x8."
_POLICY_NAMES = (
    "shunter, fifo, backfill, fairshare, slurm, tiresias, srpt, allox, similarity, es, drff, drfs,"
    " drfa or an installed plug-in"
)

TraceArgument = Annotated[Path, typer.Argument(help="A job log: native CSV or a public format.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write CSV files here.")]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Write a page that opens offline.")
]
SitePolicy = Annotated[
    str | None,
    typer.Option(
        help="The policy most like the site's own, which the others are held against.",
        show_default="slurm for a Slurm log, else backfill",
    ),
]
Unchecked = Annotated[
    bool, typer.Option("--unchecked", help="Advise even if the replay does not match the log.")
]
Workers = Annotated[
    int | None, typer.Option(help="How many replays run at once.", show_default="one a core")
]

_OFFER = re.compile(r"\s*([^=\s,]+)\s*=\s*(\d{1,9})\s*@(.*)")
_AMOUNT = re.compile(r"\s*(\d{1,18}(?:\.\d{1,2})?)\s*([km]?)\s*", re.IGNORECASE)
_MULTIPLES = {"": 1, "k": 1000, "m": 1_000_000}


@with_flags(Options)
def simulate(
    trace: TraceArgument,
    cluster: Annotated[str, typer.Option(help=_CLUSTER_HELP)],
    policy: Annotated[str, typer.Option(help=f"One of {_POLICY_NAMES}.")] = "shunter",
    as_json: AsJson = False,
    out: Out = None,
    **given: Any,
) -> None:
    """Replay a job log under one policy."""
    from shunter.study.replays import (
        as_the_log_shows,
        checked_policies,
        read_clusters,
        replay_all,
        trials_for,
    )

    options = Options(**read_flags(Options, given))
    policies, clusters = checked_policies([policy]), read_clusters([cluster], options)
    with _replaying(trace, options, 1, out) as pool:
        clusters = as_the_log_shows(clusters, pool.inputs.trace, options)
        [(case, trial)] = trials_for(clusters, policies, options, None).items()
        replays = replay_all(pool, {case: trial._replace(out=out)})
    _print_tables(trace, replays, as_json)
    if as_json and replays.results:
        print_json(replays.results[case].summary.as_json())
    _exit_if_failed(replays)


@with_flags(Options)
def compare(
    trace: TraceArgument,
    cluster: Annotated[list[str], typer.Option(help=f"{_CLUSTER_HELP} Repeatable.")],
    policy: Annotated[
        list[str] | None,
        typer.Option(help=f"One of {_POLICY_NAMES}. Repeatable.", show_default=" ".join(COMPARED)),
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(
            help="How many seeds to try where chance matters.",
            show_default=f"1, or {SEEDS_IN_A_STUDY} with --report",
        ),
    ] = None,
    report: Report = None,
    site_policy: SitePolicy = None,
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Test a report's assumptions on all of a long log.")
    ] = False,
    unchecked: Unchecked = False,
    workers: Workers = None,
    as_json: AsJson = False,
    out: Out = None,
    **given: Any,
) -> None:
    """Replay a job log under several policies, on one cluster or several."""
    from shunter.study.check_text import check_json
    from shunter.study.finding import cautions, finding, other_answers, pooling
    from shunter.study.replays import (
        as_the_log_shows,
        checked_policies,
        checked_policy,
        read_clusters,
        replay_all,
        trials_for,
    )
    from shunter.study.study import records_waits, run_study

    options = Options(**read_flags(Options, given))
    if thorough and not report:
        raise InputError("--thorough needs --report")
    policies, clusters = checked_policies(policy or COMPARED), read_clusters(cluster, options)
    site_policy, study = site_policy and checked_policy(site_policy), None
    if seeds is None:
        seeds = SEEDS_IN_A_STUDY if report else 1
    with _replaying(trace, options, workers, out, report) as pool:
        if report or site_policy or records_waits(pool.inputs.trace):
            study = run_study(
                pool, clusters, policies, options, site_policy, seeds, out, bool(report), unchecked
            )
            study.pool_partitions(pool)
            replays = study.replays
        else:
            clusters = as_the_log_shows(clusters, pool.inputs.trace, options)
            replays = replay_all(pool, trials_for(clusters, policies, options, out), seeds)
        if study and report:
            from shunter.study.pages.comparison_page import write_comparison

            study.retest(pool, thorough)
            write_comparison(study, report)
    _print_tables(trace, replays, as_json, study)
    if as_json and study:
        pooled = study.pooled and {"finding": pooling(study), **study.pooled.summary.as_json()}
        answers = {"finding": finding(study), "cautions": cautions(study), "pooling": pooled}
        baseline = {"baseline": study.summary(study.baseline).as_json()}
        print_json(
            check_json(study)
            | answers
            | baseline
            | (replays if report else replays.of(policies)).as_json()
        )
    elif as_json:
        print_json(replays.as_json())
    elif study:
        print(*map(as_text, (finding(study), *cautions(study))), sep="\n  ")
        for answer in other_answers(study):
            print(as_text(answer))
    _exit_if_failed(replays)


@with_flags(Options)
def plan(
    trace: TraceArgument,
    cluster: Annotated[str, typer.Option(help=f"Today's. {_CLUSTER_HELP}")],
    buy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND=DEVICES@PRICE", help="A node on offer, such as h100=8@250k. Repeatable."
        ),
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="PRICE", help="Find what ends jobs soonest for this much.")
    ] = None,
    wait: Annotated[float | None, time_option(help="Find the cheapest way to this mean.")] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            help=f"What purchases are replayed under: {_POLICY_NAMES}.",
            show_default="the site's; shunter for spare devices",
        ),
    ] = None,
    site_policy: SitePolicy = None,
    replays: Annotated[int, typer.Option(help="The most purchases to try.")] = REPLAYS_IN_A_PLAN,
    unchecked: Unchecked = False,
    workers: Workers = None,
    as_json: AsJson = False,
    out: Out = None,
    report: Report = None,
    **given: Any,
) -> None:
    """Find which hardware to buy, and how much a better policy would spare."""
    from shunter.formats.traces.results import write_csv
    from shunter.report.tables import show
    from shunter.study.finding import against_the_log
    from shunter.study.purchase import wording
    from shunter.study.purchase.planner import PlanRequest, make_plan
    from shunter.study.replays import checked_policy, read_clusters

    options = Options(**read_flags(Options, given))
    offers = list(map(_offer, buy or ()))
    request = PlanRequest(offers, None if budget is None else _amount(budget), wait, replays)
    policy, site_policy = (
        policy and checked_policy(policy),
        site_policy and checked_policy(site_policy),
    )
    clusters = read_clusters([cluster], options, [offer.kind for offer in offers])
    with _replaying(trace, options, workers, out, report) as pool:
        planning = make_plan(pool, clusters, policy, site_policy, request, options, unchecked)
    _print_account(trace, cluster, planning.today.replays.results.values(), as_json)
    if not as_json:
        _print_check(planning.today)
    if out:
        rows = wording.purchase_rows(planning)
        names = [name for name in rows[0] if name != "nodes"]
        write_csv(out / "purchases.csv", ",".join(names), map(itemgetter(*names), rows))
    if report:
        from shunter.study.pages.plan_page import write_plan

        write_plan(planning, report)
    if as_json:
        print_json(wording.as_json(planning))
    else:
        show(wording.frontier_table(planning) if offers and planning.today.gives_advice else "")
        show(
            *map(as_text, (*wording.sentences(planning), *against_the_log(planning.today))),
            wrap=True,
        )


@contextmanager
def _replaying(
    trace: Path, options: Options, workers: int | None, out: Path | None, report: Path | None = None
) -> Iterator["TrialPool"]:
    from shunter.study.inputs import read_inputs
    from shunter.study.trials import TrialPool

    # A replay keeps millions of objects, and the default collector would visit them often.
    gc.set_threshold(200_000, 50, 100)
    # Its matrices are small, so BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with progress_bar() as watcher:
        pool = TrialPool(read_inputs(trace, options), workers, watcher)
        # Everything that can be wrong is found before the first replay takes its time.
        if out:
            out.mkdir(parents=True, exist_ok=True)
        if report:
            from shunter.study.pages.document import check_writable

            check_writable(report)
        yield pool


def _print_account(trace: Path, cluster: str, results: Iterable["Result"], as_json: bool) -> None:
    """How many rows were used and skipped, and what was guessed."""
    account = dict.fromkeys(as_text(line) for result in results for line in result.account)
    file = sys.stderr if as_json else sys.stdout
    print(f"{trace.name} on {cluster}", *account, sep="\n", file=file)


def _print_check(study: "Study") -> None:
    from shunter.report.tables import show
    from shunter.study.check_text import check_table

    if study.check:
        show("", f"The log's recorded waits, beside its replay under {study.check.policy}:")
        show(check_table(study.check))


def _print_tables(
    trace: Path, replays: "Replays", as_json: bool, study: "Study | None" = None
) -> None:
    from shunter.report.tables import seed_spread, show, summary_tables

    for name in dict.fromkeys(case.cluster for case in replays.results):
        results = {case: each for case, each in replays.results.items() if case.cluster == name}
        _print_account(trace, name, results.values(), as_json)
        if not as_json:
            if study and name == study.baseline.cluster:
                _print_check(study)
            show(*summary_tables([result.summary for result in results.values()]))
            for case in filter(replays.by_seed.__contains__, results):
                show(seed_spread([each.summary for each in replays.by_seed[case].values()]))


def _exit_if_failed(replays: "Replays") -> None:
    for case, message in replays.failures.items():
        print(f"shunter: {case.policy} failed on {case.cluster}: {message}", file=sys.stderr)
    if replays.failures:
        raise typer.Exit(1)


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
