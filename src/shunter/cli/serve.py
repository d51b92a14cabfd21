"""`shunter serve`: schedule what users submit, until told to stop."""

import json
import logging
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shunter.cli.live import check_live_options, check_network_options, find_machine, live_policy
from shunter.cli.options import duration
from shunter.model.errors import InputError
from shunter.model.fabric import Routing
from shunter.model.settings import Objective, Settings
from shunter.model.teams import Teams

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from shunter.backends.base import LastingBackend
    from shunter.backends.launch import Launches
    from shunter.formats.service_config import ServiceConfig
    from shunter.service.setup import Setup

_BACKENDS = ("local", "kubernetes", "slurm")


def _option(help: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, **more)


def serve(
    config: Annotated[Path | None, _option("Settings, which flags override.", "FILE")] = None,
    backend: Annotated[str | None, _option("What runs the jobs.", "local|kubernetes|slurm")] = None,
    cluster: Annotated[
        str | None,
        _option(
            "Schedule on these devices, even ones that this machine lacks.",
            "FILE|KIND=NODESxDEVICES,...",
        ),
    ] = None,
    state: Annotated[
        Path | None, _option("The folder for the store, logs and socket.", "DIR")
    ] = None,
    listen: Annotated[
        str | None, _option("Also serve TCP and the dashboard, with tokens.", "[HOST:]PORT")
    ] = None,
    policy: Annotated[
        str | None, _option("Who runs when, and on what.", "NAME", show_default="shunter")
    ] = None,
    alpha: Annotated[float | None, _option("Under allox: from 0 (fairest) to 1 (fastest).")] = None,
    objective: Annotated[Objective | None, _option("What the shunter policy aims at.")] = None,
    fairness: Annotated[
        float | None, _option("Under shunter: 1 is fair, 0 ignores owners.")
    ] = None,
    teams: Annotated[Path | None, _option("Teams' weights, guarantees and limits.", "FILE")] = None,
    min_run: Annotated[
        float | None,
        _option(
            "How long a run is safe from preemption; by default ten restarts.",
            "TIME",
            parser=duration,
        ),
    ] = None,
    restart_cost: Annotated[
        float | None,
        _option(
            "What a job is taken to lose when it resumes.",
            "TIME",
            parser=duration,
            show_default="30s",
        ),
    ] = None,
    resize: Annotated[
        bool | None, typer.Option("--resize/--no-resize", help="Size jobs that give a range.")
    ] = None,
    packing: Annotated[
        bool | None, typer.Option("--packing/--no-packing", help="Let willing jobs share a device.")
    ] = None,
    routing: Annotated[Routing | None, _option("How flows get their paths, with a fabric.")] = None,
    interleave: Annotated[
        bool | None,
        typer.Option("--interleave/--no-interleave", help="Give turns to jobs that share a link."),
    ] = None,
    abandon_runs: Annotated[
        bool,
        typer.Option("--abandon-runs", help="Kill running jobs whose devices this cluster lacks."),
    ] = False,
    kubeconfig: Annotated[
        Path | None, _option("Kubernetes: the credentials; by default the pod's own.", "FILE")
    ] = None,
    scheduler_name: Annotated[
        str | None,
        _option("Kubernetes: the schedulerName to answer to.", "NAME", show_default="shunter"),
    ] = None,
    lease_namespace: Annotated[
        str | None,
        _option("Kubernetes: where the Lease is; by default the credentials' namespace.", "NAME"),
    ] = None,
    api_rate: Annotated[
        float | None,
        _option("Kubernetes: the most requests a second.", "N", min=1, show_default="1000"),
    ] = None,
    shadow: Annotated[
        bool | None,
        typer.Option(
            "--shadow/--no-shadow",
            help="Change nothing, and say what it would do. The default under Slurm.",
        ),
    ] = None,
    poll: Annotated[
        float | None,
        _option(
            "Slurm: the longest gap between reads.", "TIME", parser=duration, show_default="5s"
        ),
    ] = None,
    start_timeout: Annotated[
        float | None,
        _option(
            "Slurm: then a released job is taken back.", "TIME", parser=duration, show_default="60s"
        ),
    ] = None,
    partition: Annotated[str | None, _option("Slurm: where `submit` runs jobs.", "NAME")] = None,
) -> None:
    """Run the service in the foreground. Running jobs outlive it, and the next adopts them."""
    check_live_options("serve", alpha or 0, fairness or 0)

    from shunter.api.app import create_app
    from shunter.api.server import serve_http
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


def setup_of(config: "ServiceConfig", state: Path, abandon_runs: bool = False) -> "Setup":
    """It checks all that the configuration names, and starts nothing."""
    from shunter.backends.local.backend import LocalBackend
    from shunter.backends.local.logs import LogFolder
    from shunter.cli.run_references import consult, remember
    from shunter.formats.clusters import read_cluster
    from shunter.formats.teams_file import read_teams
    from shunter.report.reasons import describe, describe_refusal
    from shunter.service.setup import Setup

    if config.backend not in _BACKENDS:
        raise InputError(f"there is no back end {config.backend!r}; choose {', '.join(_BACKENDS)}")
    policy = live_policy(config.policy)
    backend: Callable[[Launches], LastingBackend]
    if config.backend != "slurm" and (config.poll or config.start_timeout or config.partition):
        raise InputError("--poll, --start-timeout and --partition need --backend slurm")
    if config.backend != "kubernetes" and config.kubeconfig:
        raise InputError("--kubeconfig needs --backend kubernetes")
    if config.backend != "local":
        from shunter.cli.serve_kubernetes import reach_kubernetes
        from shunter.cli.serve_slurm import reach_slurm

        reach = reach_slurm if config.backend == "slurm" else reach_kubernetes
        cluster, backend = reach(config, state)
        slot_cores: Mapping[str, int] = {}
        hardware_names: Mapping[str, str] = {kind: kind for kind in cluster.devices}
    elif config.shadow:
        raise InputError("--shadow needs --backend kubernetes or slurm")
    else:
        declared = None if config.cluster is None else read_cluster(config.cluster)
        check_network_options(declared, config.routing, config.interleave)
        machine = find_machine([], declared)
        cluster, slot_cores = machine.cluster, machine.slot_cores
        hardware_names = machine.hardware_names
        backend = partial(
            LocalBackend, machine, logs=LogFolder(state / "logs"), runs=state / "runs"
        )
    settings = Settings(
        restart_cost_s=config.restart_cost,
        alpha=config.alpha,
        resize=config.resize,
        packing=config.packing,
        routing=config.routing,
        interleave=config.interleave,
        objective=config.objective,
        fairness=config.fairness,
        min_run_s=config.min_run,
        teams=read_teams(config.teams, cluster) if config.teams else Teams(),
    )
    setup: Setup = Setup(
        cluster,
        policy,
        settings,
        backend,
        lambda job, kinds, quota: describe_refusal(setup.cluster, job, kinds, quota),
        slot_cores,
        hardware_names,
        partial(consult, hardware_names),
        remember,
        abandon_runs,
        describe,
    )
    return setup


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
