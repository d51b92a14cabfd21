"""From a service's configuration to what it is built of."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from shunter.backends.base import LastingBackend
from shunter.backends.launch import Launches
from shunter.backends.local.backend import LocalBackend
from shunter.backends.local.logs import LogFolder
from shunter.cli.live import (
    check_network_options,
    find_machine,
    live_policy,
    live_settings,
    refuse_ideal_routing,
)
from shunter.cli.run_references import consult, remember
from shunter.formats.clusters import read_cluster
from shunter.formats.service_options import ServiceConfig
from shunter.model.declaration import declarations
from shunter.model.errors import InputError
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
    setup: Setup = Setup(
        cluster,
        policy,
        live_settings(config, cluster),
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
    if (backend := config.backend) not in _BACKENDS:
        raise InputError(f"there is no back end {backend!r}; choose {', '.join(_BACKENDS)}")
    if abandon_runs and backend != "local":
        raise InputError("--abandon-runs needs --backend local")
    for each in declarations(ServiceConfig):
        value, takers = getattr(config, each.name), each.setting.backends or _BACKENDS
        if value and value != each.default and backend not in takers:
            raise InputError(f"{each.label} needs --backend {' or '.join(takers)}")
