"""Replays as people read them in a terminal."""

from collections import Counter
from collections.abc import Callable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from shunter.model.replay import NetworkFigures, Replay
from shunter.report.metrics import Summary

_UNRUNNABLE_NAMED = 5
_UNRUNNABLE_CAUSES = {
    False: "no kind here can run them",
    True: "they ask for more than their quotas or caps ever allow",
}


def show(*parts: RenderableType, wrap: bool = False) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, str) and not wrap)


def readable_time(seconds: float) -> str:
    for unit_s, unit, below_s in ((1, "s", 120), (60, "min", 7200), (3600, "h", 3 * 86400)):
        if seconds < below_s:
            return f"{seconds / unit_s:.1f} {unit}"
    return f"{seconds / 86400:,.1f} d"


def _readable_cost(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"{cost:,.2f}" if cost < 1000 else f"{cost:,.0f}"


_FIGURES: dict[str, Callable[[Summary], str]] = {
    "mean JCT": lambda summary: readable_time(summary.mean_jct_s),
    "p99 JCT": lambda summary: readable_time(summary.p99_jct_s),
    "mean run": lambda summary: readable_time(summary.mean_run_s),
    "mean wait": lambda summary: readable_time(summary.mean_wait_s),
    "longest wait": lambda summary: readable_time(summary.max_wait_s),
    "makespan": lambda summary: readable_time(summary.makespan_s),
    "worst slowdown": lambda summary: f"{summary.worst_slowdown:,.1f}",
    "preemptions": lambda summary: f"{summary.preemptions:,}",
    "utilisation": lambda summary: f"{summary.utilisation:.0%}",
}
_NETWORK_FIGURES: dict[str, Callable[[NetworkFigures], str]] = {
    "routing": lambda network: network.routing,
    "mean iteration": lambda network: f"{network.mean_iteration_ms:,.0f} ms",
    "p99 iteration": lambda network: f"{network.p99_iteration_ms:,.0f} ms",
    "waiting for a shape": lambda network: readable_time(network.shape_fragmentation_s),
    "waiting for links": lambda network: readable_time(network.link_fragmentation_s),
    "over capacity (modelled)": lambda network: readable_time(network.modelled_over_capacity_s),
}
_POLICIES_A_TABLE = 6


def summary_tables(summaries: Sequence[Summary]) -> list[Table]:
    """Policies side by side, in as many tables as it takes to fit 80 columns."""
    tables = []
    for first in range(0, len(summaries), _POLICIES_A_TABLE):
        shown = summaries[first : first + _POLICIES_A_TABLE]
        table = Table("simulated", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for summary in shown:
            label = "\n(oracle)" if summary.estimates == "oracle" else ""
            table.add_column(Text(summary.policy + label), justify="right", no_wrap=True)
        for name, figure in _FIGURES.items():
            table.add_row(name, *map(figure, shown))
        costs = [summary.cost for summary in shown]
        if any(cost is not None for cost in costs):
            table.add_row("cost", *map(_readable_cost, costs))
        if networks := [summary.network for summary in shown if summary.network]:
            for name, network_figure in _NETWORK_FIGURES.items():
                table.add_row(name, *map(network_figure, networks))
        tables.append(table)
    return tables


def seed_spread(summaries: Sequence[Summary]) -> str:
    jct = _extremes([each.mean_jct_s for each in summaries])
    wait = _extremes([each.mean_wait_s for each in summaries])
    return f"{summaries[0].policy} over {len(summaries)} seeds: mean JCT {jct}, mean wait {wait}"


def _extremes(times_s: list[float]) -> str:
    return f"{readable_time(min(times_s))} to {readable_time(max(times_s))}"


def row_account(replay: Replay) -> list[str]:
    """How many rows were used and skipped, and why."""
    unrunnable = [outcome for outcome in replay.jobs if outcome.end_s is None]
    lines = [f"Rows used: {len(replay.jobs):,}. Skipped: {len(replay.skipped):,}."]
    causes = Counter(row.cause for row in replay.skipped)
    lines += [f"  {count:,} skipped: {cause}" for cause, count in causes.most_common()]
    if replay.past_limit:
        lines.append(f"  {replay.past_limit:,} left out by --limit")
    for over_quota, cause in _UNRUNNABLE_CAUSES.items():
        if ids := [outcome.job.id for outcome in unrunnable if outcome.over_quota is over_quota]:
            named = ", ".join(map(repr, ids[:_UNRUNNABLE_NAMED]))
            more = ", ..." if len(ids) > _UNRUNNABLE_NAMED else ""
            lines.append(f"  {len(ids):,} unrunnable, as {cause}: {named}{more}")
    return lines + [f"  {note}" for note in replay.notes]
