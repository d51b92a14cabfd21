"""`shunter check-config`."""

from pathlib import Path
from typing import Annotated

import typer


def check_config(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="As for `serve --config`.")],
) -> None:
    """Check a service's configuration, and the files that it names, without starting it."""
    from shunter.formats.service_config import read_service_config

    read_service_config(file)
