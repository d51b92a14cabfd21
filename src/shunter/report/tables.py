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


_UNITS = (3 * 86400, 86400, "d"), (7200, 3600, "h"), (120, 60, "min"), (0, 1, "s")
"""From what time on each is used, its seconds, and its name."""


def readable_time(seconds: float) -> str:
    return readable_times([seconds])[0]


def readable_times(times_s: Sequence[float]) -> list[str]:
    """In one unit, to be compared: the one that suits the longest, and still shows the shortest."""
    shortest_s = min(filter(None, times_s), default=0.0)
    unit_s, unit = next(
        (unit_s, unit)
        for from_s, unit_s, unit in _UNITS
        if unit_s == 1 or (max(times_s) >= from_s and shortest_s >= unit_s / 10)
    )
    return [f"{each / unit_s:,.1f} {unit}" for each in times_s]


def _readable_cost(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"{cost:,.2f}" if cost < 1000 else f"{cost:,.0f}"


_FIGURES: dict[str, Callable[[Summary], str | float]] = {
    "mean JCT": lambda summary: summary.mean_jct_s,
    "p99 JCT": lambda summary: summary.p99_jct_s,
    "mean run": lambda summary: summary.mean_run_s,
    "mean wait": lambda summary: summary.mean_wait_s,
    "longest wait": lambda summary: summary.max_wait_s,
    "makespan": lambda summary: summary.makespan_s,
    "worst slowdown": lambda summary: f"{summary.worst_slowdown:,.1f}",
    "preemptions": lambda summary: f"{summary.preemptions:,}",
    "utilisation": lambda summary: f"{summary.utilisation:.0%}",
}
_NETWORK_FIGURES: dict[str, Callable[[NetworkFigures], str | float]] = {
    "routing": lambda network: network.routing,
    "mean iteration": lambda network: f"{network.mean_iteration_ms:,.0f} ms",
    "p99 iteration": lambda network: f"{network.p99_iteration_ms:,.0f} ms",
    "waiting for a shape": lambda network: network.shape_fragmentation_s,
    "waiting for links": lambda network: network.link_fragmentation_s,
    "over capacity (modelled)": lambda network: network.modelled_over_capacity_s,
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
            table.add_row(name, *_cells([*map(figure, summaries)])[first : first + len(shown)])
        costs = [summary.cost for summary in shown]
        if any(cost is not None for cost in costs):
            table.add_row("cost", *map(_readable_cost, costs))
        if networks := [summary.network for summary in shown if summary.network]:
            for name, network_figure in _NETWORK_FIGURES.items():
                table.add_row(name, *_cells([*map(network_figure, networks)]))
        tables.append(table)
    return tables


def _cells(figures: list[str | float]) -> list[str]:
    """A figure that is not text yet is a time."""
    times_s = [each for each in figures if not isinstance(each, str)]
    return readable_times(times_s) if times_s else [*map(str, figures)]


def seed_spread(summaries: Sequence[Summary]) -> str:
    jct = _extremes([each.mean_jct_s for each in summaries])
    wait = _extremes([each.mean_wait_s for each in summaries])
    return f"{summaries[0].policy} over {len(summaries)} seeds: mean JCT {jct}, mean wait {wait}"


def _extremes(times_s: list[float]) -> str:
    return " to ".join(readable_times([min(times_s), max(times_s)]))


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
