"""`shunter serve`: schedule what users submit, until told to stop."""

import json
import logging
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shunter.cli import live_options as shared
from shunter.cli.live import check_live_options
from shunter.cli.options import duration, finite
from shunter.model.errors import InputError
from shunter.model.fabric import Routing
from shunter.model.settings import Objective

if TYPE_CHECKING:
    from shunter.formats.service_config import ServiceConfig
    from shunter.service.setup import Setup

_KUBERNETES, _SLURM = "Under Kubernetes", "Under Slurm"


def _option(metavar: str | None, help_text: str, panel: str | None = None, **more: Any) -> Any:
    return typer.Option(help=help_text, metavar=metavar, rich_help_panel=panel, **more)


def _time(help_text: str, default: str, panel: str | None = None) -> Any:
    return _option("TIME", help_text, panel, parser=duration, show_default=default)


def serve(
    config: Annotated[
        Path | None, _option("FILE", "Settings in YAML, which flags override.")
    ] = None,
    backend: Annotated[
        str | None, _option("local|kubernetes|slurm", "What runs the jobs.", show_default="local")
    ] = None,
    cluster: Annotated[str | None, shared.CLUSTER] = None,
    state: Annotated[
        Path | None,
        _option(
            "DIR", "The folder for the store, logs and socket. Clients name it in SHUNTER_STATE."
        ),
    ] = None,
    listen: Annotated[
        str | None, _option("[HOST:]PORT", "Also serve TCP and the dashboard, with tokens.")
    ] = None,
    shadow: Annotated[
        bool | None,
        _option(
            None,
            "Under Kubernetes or Slurm: change nothing, and say what it would do.",
            show_default="on under Slurm",
        ),
    ] = None,
    abandon_runs: Annotated[
        bool,
        typer.Option(
            "--abandon-runs", help="Kill running jobs whose devices --cluster no longer has."
        ),
    ] = False,
    policy: Annotated[str | None, shared.POLICY] = None,
    alpha: Annotated[float | None, shared.ALPHA] = None,
    objective: Annotated[Objective | None, shared.OBJECTIVE] = None,
    fairness: Annotated[float | None, shared.FAIRNESS] = None,
    teams: Annotated[Path | None, shared.TEAMS] = None,
    min_run: Annotated[float | None, shared.MIN_RUN] = None,
    restart_cost: Annotated[
        float | None, _time("What a job is taken to lose when it resumes.", "30s")
    ] = None,
    resize: Annotated[bool | None, shared.RESIZE] = None,
    packing: Annotated[bool | None, shared.PACKING] = None,
    routing: Annotated[Routing | None, shared.ROUTING] = None,
    interleave: Annotated[bool | None, shared.INTERLEAVE] = None,
    kubeconfig: Annotated[
        Path | None, _option("FILE", "The credentials; by default the pod's own.", _KUBERNETES)
    ] = None,
    scheduler_name: Annotated[
        str | None,
        _option("NAME", "The schedulerName to answer to.", _KUBERNETES, show_default="shunter"),
    ] = None,
    lease_namespace: Annotated[
        str | None,
        _option("NAME", "Where the Lease is; by default the credentials' namespace.", _KUBERNETES),
    ] = None,
    api_rate: Annotated[
        float | None,
        _option(
            "N",
            "The most requests a second.",
            _KUBERNETES,
            min=1,
            callback=finite,
            show_default="1000",
        ),
    ] = None,
    poll: Annotated[
        float | None, _time("The longest gap between reads of Slurm.", "5s", _SLURM)
    ] = None,
    start_timeout: Annotated[
        float | None, _time("Take back a released job that has not started by then.", "60s", _SLURM)
    ] = None,
    partition: Annotated[str | None, _option("NAME", "Where `submit` runs jobs.", _SLURM)] = None,
) -> None:
    """Run the service in the foreground. Running jobs outlive it, and the next adopts them."""
    check_live_options("serve", alpha or 0, fairness or 0)

    from shunter.api.app import create_app
    from shunter.api.server import serve_http
    from shunter.cli.serve_setup import setup_of
    from shunter.formats.service_config import ServiceConfig, parse_address, read_service_config
    from shunter.remote.places import default_state
    from shunter.service.service import Service

    try:
        address = None if listen is None else parse_address(listen)
    except ValueError as error:
        raise InputError(f"--listen: {error}") from None
    flags = {
        "backend": backend,
        "cluster": cluster,
        "state": state,
        "listen": address,
        "policy": policy,
        "alpha": alpha,
        "objective": objective,
        "fairness": fairness,
        "teams": teams,
        "min_run": min_run,
        "restart_cost": restart_cost,
        "resize": resize,
        "packing": packing,
        "routing": routing,
        "interleave": interleave,
        "kubeconfig": kubeconfig,
        "scheduler_name": scheduler_name,
        "lease_namespace": lease_namespace,
        "api_rate": api_rate,
        "shadow": shadow,
        "poll": poll,
        "start_timeout": start_timeout,
        "partition": partition,
    }
    chosen = (read_service_config(config) if config else ServiceConfig()).model_copy(
        update={name: value for name, value in flags.items() if value is not None}
    )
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


def _announce(state: Path, setup: "Setup", config: "ServiceConfig") -> None:
    entry = {"event": "ready", "state": str(state), "devices": setup.cluster.devices}
    logging.getLogger(__name__).info(entry | {"dashboard": config.url})
