"""From a service's configuration to what it is built of."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from shunter.backends.base import LastingBackend
from shunter.backends.launch import Launches
from shunter.backends.local.backend import LocalBackend
from shunter.backends.local.logs import LogFolder
from shunter.cli.live import check_network_options, find_machine, live_policy, refuse_ideal_routing
from shunter.cli.run_references import consult, remember
from shunter.formats.clusters import read_cluster
from shunter.formats.service_config import ServiceConfig
from shunter.formats.teams_file import read_teams
from shunter.model.errors import InputError
from shunter.model.settings import Settings
from shunter.model.teams import Teams
from shunter.report.reasons import describe, describe_refusal
from shunter.service.setup import Setup

_BACKENDS = ("local", "kubernetes", "slurm")


def setup_of(config: ServiceConfig, state: Path, abandon_runs: bool = False) -> Setup:
    """It checks all that the configuration names, and starts nothing."""
    _check_backend_options(config, abandon_runs)
    policy = live_policy(config.policy)
    backend: Callable[[Launches], LastingBackend]
    if config.backend != "local":
        from shunter.cli.serve_kubernetes import reach_kubernetes
        from shunter.cli.serve_slurm import reach_slurm

        refuse_ideal_routing(config.routing)
        reach = reach_slurm if config.backend == "slurm" else reach_kubernetes
        cluster, backend = reach(config, state)
        slot_cores: Mapping[str, int] = {}
        hardware_names: Mapping[str, str] = {kind: kind for kind in cluster.devices}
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


def _check_backend_options(config: ServiceConfig, abandon_runs: bool) -> None:
    """A setting that this back end would ignore is refused."""
    backend, default = config.backend, ServiceConfig()
    if backend not in _BACKENDS:
        raise InputError(f"there is no back end {backend!r}; choose {', '.join(_BACKENDS)}")
    if backend != "slurm" and (config.poll or config.start_timeout or config.partition):
        raise InputError("--poll, --start-timeout and --partition need --backend slurm")
    for option, is_set, takers in (
        ("--kubeconfig", config.kubeconfig, ["kubernetes"]),
        ("--scheduler-name", config.scheduler_name != default.scheduler_name, ["kubernetes"]),
        ("--lease-namespace", config.lease_namespace, ["kubernetes"]),
        ("--api-rate", config.api_rate != default.api_rate, ["kubernetes"]),
        ("job_namespaces", config.job_namespaces, ["kubernetes"]),
        ("--shadow", config.shadow, ["kubernetes", "slurm"]),
        ("--interleave", config.interleave, ["local", "kubernetes"]),
        ("--abandon-runs", abandon_runs, ["local"]),
    ):
        if is_set and backend not in takers:
            raise InputError(f"{option} needs --backend {' or '.join(takers)}")
