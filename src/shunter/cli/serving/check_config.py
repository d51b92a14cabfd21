"""`shunter check-config`."""

from pathlib import Path
from typing import Annotated

import typer


def check_config(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="As for `serve --config`.")],
) -> None:
    """Check a service's configuration, and the files that it names, without starting it."""
    from shunter.api.server import check_tls
    from shunter.cli.serving.setup import setup_of
    from shunter.formats.config.service_file import read_service_config
    from shunter.remote.places import default_state

    config = read_service_config(file)
    setup = setup_of(config, config.state or default_state())
    if config.tls:
        check_tls(config.tls)
    devices = ", ".join(f"{count} {kind}" for kind, count in setup.cluster.devices.items())
    print(f"{file} is in order: {devices}, under the policy {config.policy}")
