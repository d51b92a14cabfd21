"""`shunter run`: schedule a file of jobs on this machine."""

from pathlib import Path
from typing import Annotated, Any

import typer

from shunter.cli.flags import read_flags, with_flags
from shunter.cli.options import AsJson, require_linux
from shunter.formats.config.service_options import LiveOptions


@with_flags(LiveOptions)
def run(
    jobs: Annotated[Path, typer.Argument(metavar="JOBS.yaml", help="The file of jobs.")],
    logs: Annotated[
        Path, typer.Option(metavar="DIR", help="Each run adds a folder of logs here.")
    ] = Path("shunter-logs"),
    as_json: AsJson = False,
    **given: Any,
) -> None:
    """Run a file of jobs on this machine's GPUs and cores, and exit with their result."""
    flags = read_flags(LiveOptions, given)
    require_linux("run")

    from shunter.cli.serving.foreground import run_file

    raise typer.Exit(run_file(jobs, flags, logs, as_json))
