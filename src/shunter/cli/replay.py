"""`shunter simulate` and `shunter compare`."""

import gc
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shunter.cli.replay_options import ReplayOptions, with_replay_options

if TYPE_CHECKING:
    from shunter.report.metrics import Summary

_COMPARED = ["fifo", "backfill", "fairshare", "tiresias", "allox", "shunter"]
_CLUSTER_HELP = "A cluster file, or KIND=NODESxDEVICES,... such as v100=3x4,k80=2x8."
_POLICY_NAMES = (
    "shunter, fifo, backfill, fairshare, tiresias, srpt, allox, similarity, es, drff, drfs, drfa"
    " or an installed plug-in"
)

TraceArgument = Annotated[Path, typer.Argument(help="A job log: native CSV or a public format.")]


@with_replay_options
def simulate(
    trace: TraceArgument,
    cluster: Annotated[str, typer.Option(help=_CLUSTER_HELP)],
    options: ReplayOptions,
    policy: Annotated[str, typer.Option(help=f"One of {_POLICY_NAMES}.")] = "shunter",
) -> None:
    """Replay a job log under one policy."""
    [(_, summary)] = _replay_all(trace, [cluster], [policy], options, in_subfolders=False)
    if options.json:
        print(json.dumps(summary.as_json(), indent=2))


@with_replay_options
def compare(
    trace: TraceArgument,
    cluster: Annotated[list[str], typer.Option(help=f"{_CLUSTER_HELP} Repeatable.")],
    options: ReplayOptions,
    policy: Annotated[
        list[str] | None,
        typer.Option(help=f"One of {_POLICY_NAMES}. Repeatable.", show_default=" ".join(_COMPARED)),
    ] = None,
) -> None:
    """Replay a job log under several policies, on one cluster or several."""
    results = _replay_all(trace, cluster, policy or _COMPARED, options, in_subfolders=True)
    if options.json:
        replays = [{"cluster": name} | summary.as_json() for name, summary in results]
        print(json.dumps({"replays": replays}, indent=2))


def _replay_all(
    path: Path, names: list[str], policies: list[str], options: ReplayOptions, in_subfolders: bool
) -> list[tuple[str, "Summary"]]:
    from rich.console import Console

    from shunter.cli.progress import progress_bar
    from shunter.formats.clusters import read_cluster
    from shunter.formats.results import write_replay
    from shunter.formats.traces import read_trace
    from shunter.policy.registry import policy_named
    from shunter.report.metrics import summarise
    from shunter.report.tables import row_account, summary_tables
    from shunter.sim.replay import Simulation

    # A replay keeps millions of objects, and the default collector would visit them often.
    gc.set_threshold(200_000, 50, 100)
    # Its matrices are small, so BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Everything that can be wrong is found before the first replay takes its time.
    for policy in policies:
        policy_named(policy)
    clusters = {name: read_cluster(name) for name in names}
    trace, scenario = read_trace(path, options.format), options.scenario()
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=options.json, markup=False, highlight=False, emoji=False)
    results = []
    for number, (name, cluster) in enumerate(clusters.items(), 1):
        summaries, account = [], []
        for policy in policies:
            with progress_bar(policy) as progress:
                replay = Simulation(trace, cluster, policy, scenario).run(progress)
            summaries.append(summarise(replay))
            account += row_account(replay)
            if options.out:
                folder = options.out / f"cluster-{number}" if len(clusters) > 1 else options.out
                write_replay(replay, folder / replay.policy if in_subfolders else folder)
        for line in (f"{path.name} on {name}", *dict.fromkeys(account)):
            console.print(line, soft_wrap=True)
        if not options.json:
            console.print(*summary_tables(summaries))
        results += [(name, summary) for summary in summaries]
    return results
