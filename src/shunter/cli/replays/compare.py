"""`shunter simulate` and `shunter compare`."""

import gc
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shunter.cli.flags import read_flags, with_flags
from shunter.cli.options import AsJson
from shunter.cli.replays.options import (
    Out,
    Report,
    SitePolicy,
    TraceArgument,
    Workers,
)
from shunter.cli.replays.progress import progress_bar
from shunter.model.errors import InputError
from shunter.report.text import as_text
from shunter.study.options import COMPARED, SEEDS_IN_A_STUDY, Options

if TYPE_CHECKING:
    from shunter.study.pool import TrialPool
    from shunter.study.replays import Replays
    from shunter.study.study import Study
    from shunter.study.trials import Result

CLUSTER_HELP = "A cluster file, slurm.conf, or KIND=NODESxDEVICES,... such as v100=3x4,k80=2x8."
POLICY_NAMES = (
    "shunter, fifo, backfill, fairshare, tiresias, srpt, allox, similarity, es, drff, drfs, drfa"
    " or an installed plug-in"
)


@with_flags(Options)
def simulate(
    trace: TraceArgument,
    cluster: Annotated[str, typer.Option(help=CLUSTER_HELP)],
    policy: Annotated[str, typer.Option(help=f"One of {POLICY_NAMES}.")] = "shunter",
    as_json: AsJson = False,
    out: Out = None,
    **given: Any,
) -> None:
    """Replay a job log under one policy."""
    flags = read_flags(Options, given)
    from shunter.study.replays import checked_policies, read_clusters, replay_all, trials_for

    options = Options(**flags)
    policies, clusters = checked_policies([policy]), read_clusters([cluster], options)
    [(case, trial)] = trials_for(clusters, policies, options).items()
    with replaying(trace, options, 1, out) as pool:
        replays = replay_all(pool, {case: trial._replace(out=out)})
    _print_tables(trace, replays, as_json)
    if as_json and replays.results:
        print(json.dumps(replays.results[case].summary.as_json(), indent=2))
    _exit_if_failed(replays)


@with_flags(Options)
def compare(
    trace: TraceArgument,
    cluster: Annotated[list[str], typer.Option(help=f"{CLUSTER_HELP} Repeatable.")],
    policy: Annotated[
        list[str] | None,
        typer.Option(help=f"One of {POLICY_NAMES}. Repeatable.", show_default=" ".join(COMPARED)),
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
    workers: Workers = None,
    as_json: AsJson = False,
    out: Out = None,
    **given: Any,
) -> None:
    """Replay a job log under several policies, on one cluster or several."""
    flags = read_flags(Options, given)
    from shunter.study.replays import (
        checked_policies,
        checked_policy,
        read_clusters,
        replay_all,
        trials_for,
    )

    options = Options(**flags)
    if not report and (site_policy or thorough):
        raise InputError(f"{'--thorough' if thorough else '--site-policy'} needs --report")
    policies, clusters = checked_policies(policy or COMPARED), read_clusters(cluster, options)
    site_policy, study = site_policy and checked_policy(site_policy), None
    if seeds is None:
        seeds = SEEDS_IN_A_STUDY if report else 1
    with replaying(trace, options, workers, out, report) as pool:
        if report:
            from shunter.study.pages.comparison_page import write_comparison
            from shunter.study.study import run_study

            study = run_study(
                pool,
                clusters,
                policies,
                options,
                site_policy=site_policy,
                seeds=seeds,
                out=out,
                record_links=True,
            )
            study.retest(pool, thorough)
            write_comparison(study, report)
            replays = study.replays
        else:
            replays = replay_all(pool, trials_for(clusters, policies, options, out), seeds)
    _print_tables(trace, replays, as_json)
    if as_json:
        finding = {"finding": study.finding} if study else {}
        print(json.dumps(finding | replays.as_json(), indent=2))
    elif study:
        _print_finding(study)
    _exit_if_failed(replays)


@contextmanager
def replaying(
    trace: Path, options: Options, workers: int | None, out: Path | None, report: Path | None = None
) -> Iterator["TrialPool"]:
    from shunter.study.inputs import read_inputs
    from shunter.study.pages.destination import check_writable
    from shunter.study.pool import TrialPool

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
            check_writable(report)
        yield pool


def print_account(trace: Path, cluster: str, results: Iterable["Result"], as_json: bool) -> None:
    """How many rows were used and skipped, and what was guessed."""
    account = dict.fromkeys(as_text(line) for result in results for line in result.account)
    print(
        f"{trace.name} on {cluster}", *account, sep="\n", file=sys.stderr if as_json else sys.stdout
    )


def _print_tables(trace: Path, replays: "Replays", as_json: bool) -> None:
    from rich.console import Console

    from shunter.report.tables import seed_spread, summary_tables

    console = Console(markup=False, highlight=False, emoji=False)
    for name in dict.fromkeys(case.cluster for case in replays.results):
        results = {case: each for case, each in replays.results.items() if case.cluster == name}
        print_account(trace, name, results.values(), as_json)
        if not as_json:
            console.print(*summary_tables([result.summary for result in results.values()]))
            for case in filter(replays.by_seed.__contains__, results):
                console.print(seed_spread(list(replays.by_seed[case].values())), soft_wrap=True)


def _print_finding(study: "Study") -> None:
    from shunter.study.cautions import cautions

    print(as_text(study.finding), *(f"  {as_text(each)}" for each in cautions(study)), sep="\n")


def _exit_if_failed(replays: "Replays") -> None:
    for case, message in replays.failures.items():
        print(f"shunter: {case.policy} failed on {case.cluster}: {message}", file=sys.stderr)
    if replays.failures:
        raise typer.Exit(1)
