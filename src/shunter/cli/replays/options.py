"""The arguments that `simulate`, `compare` and `plan` share, beside the flags of `Options`."""

from pathlib import Path
from typing import Annotated

import typer

TraceArgument = Annotated[Path, typer.Argument(help="A job log: native CSV or a public format.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write CSV files here.")]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Write a page that opens offline.")
]
SitePolicy = Annotated[
    str | None,
    typer.Option(
        help="The policy most like the site's own, which the others are held against.",
        show_default="fairshare for a Slurm log, else backfill",
    ),
]
Workers = Annotated[
    int | None, typer.Option(help="How many replays run at once.", show_default="one a core")
]
