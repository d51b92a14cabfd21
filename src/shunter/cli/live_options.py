"""The options that `run` and `serve` share.

Defaults are given in words, since in `serve` an option that is left out defers to `--config`.
"""

import typer

from shunter.cli.options import duration
from shunter.model.settings import Settings

_DEFAULTS = Settings()

CLUSTER = typer.Option(
    metavar="FILE|KIND=NODESxDEVICES,...",
    help="Schedule on these devices, even ones that this machine lacks.",
    show_default="this machine's",
)
POLICY = typer.Option(
    metavar="NAME",
    help="Who runs when, and on what: such as fifo, backfill, fairshare or allox.",
    show_default="shunter",
)
ALPHA = typer.Option(
    help="Under allox: from 0 (fairest) to 1 (fastest).", show_default=f"{_DEFAULTS.alpha:g}"
)
OBJECTIVE = typer.Option(
    help="What the shunter policy aims at.", show_default=_DEFAULTS.objective.value
)
FAIRNESS = typer.Option(
    help="Under shunter: 1 is fair, 0 ignores owners.", show_default=f"{_DEFAULTS.fairness:g}"
)
TEAMS = typer.Option(metavar="FILE", help="Teams' weights, guarantees and limits.")
MIN_RUN = typer.Option(
    parser=duration,
    metavar="TIME",
    help="How long a run is safe from preemption.",
    show_default="ten times the restart cost",
)
RESIZE = typer.Option(
    help="Choose device count and batch size for jobs that give a range.", show_default="on"
)
PACKING = typer.Option(help="Let two jobs that allow it share a device.", show_default="on")
ROUTING = typer.Option(
    help="How flows get their paths, on a cluster with a fabric. Only a replay takes ideal.",
    show_default=_DEFAULTS.routing.value,
)
INTERLEAVE = typer.Option(
    help="Give turns to jobs that share a link.", show_default="on under shunter"
)
