"""`shunter serve`: schedule what users submit, until told to stop."""

import json
import logging
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shunter.cli.flags import read_flags, with_flags
from shunter.cli.options import require_linux
from shunter.formats.config.service_options import ServiceConfig

if TYPE_CHECKING:
    from shunter.service.setup import Setup


@with_flags(ServiceConfig)
def serve(
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in YAML, which flags override.")
    ] = None,
    abandon_runs: Annotated[
        bool,
        typer.Option(
            "--abandon-runs", help="Kill running jobs whose devices --cluster no longer has."
        ),
    ] = False,
    **given: Any,
) -> None:
    """Run the service in the foreground. Running jobs outlive it, and the next adopts them."""
    flags = read_flags(ServiceConfig, given)
    require_linux("serve")

    from shunter.api.app import create_app
    from shunter.api.server import serve_http
    from shunter.cli.serving.setup import setup_of
    from shunter.formats.config.service_file import read_service_config
    from shunter.remote.places import default_state
    from shunter.service.service import Service

    chosen = replace(read_service_config(config) if config else ServiceConfig(), **flags)
    folder = (chosen.state or default_state()).absolute()
    setup = setup_of(chosen, folder, abandon_runs)
    _log_as_json()
    with Service(setup, folder) as service:
        serve_http(
            create_app(service, chosen, folder),
            folder,
            chosen,
            on_ready=partial(_announce, folder, setup, chosen),
            keep_going=lambda: service.is_alive,
        )
    if service.has_crashed:
        raise typer.Exit(1)


class _JsonLines(logging.Formatter):
    """Writes each entry of the log as one JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        if isinstance(record.msg, dict):
            return json.dumps({"time": round(record.created, 3), **record.msg})
        entry = {"event": record.levelname.lower(), "cause": super().format(record)}
        return json.dumps({"time": round(record.created, 3), **entry})


def _log_as_json() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines())
    logging.getLogger().addHandler(handler)
    logging.getLogger("shunter").setLevel(logging.INFO)


def _announce(state: Path, setup: "Setup", config: ServiceConfig) -> None:
    entry = {"event": "ready", "state": str(state), "devices": setup.cluster.devices}
    logging.getLogger(__name__).info(entry | {"dashboard": config.url})
