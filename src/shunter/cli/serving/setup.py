"""From the settings of `serve` or `run` to what a service is built of."""

import logging
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from shunter.backends.base import Backend
from shunter.backends.launch import Launches
from shunter.backends.local.backend import LocalBackend
from shunter.backends.local.confinement.cgroups import SUBJECTS, Cgroups, delegated_cgroup
from shunter.backends.local.hardware.machine import Machine, build_machine, find_hardware
from shunter.backends.local.logs import LogFolder
from shunter.backends.network.switches import Switches
from shunter.estimate.similar.names import is_cpu
from shunter.formats.clusters.reader import read_cluster
from shunter.formats.config.network_access import NetworkAccess
from shunter.formats.config.service_options import LiveOptions, ServiceConfig
from shunter.formats.config.teams_file import read_teams
from shunter.formats.jobs.jobs_file import SlotKind
from shunter.formats.references import database
from shunter.formats.references.built_in import built_in_datasheets, built_in_references
from shunter.formats.references.merging import merge
from shunter.model.cluster import Cluster, wired_as
from shunter.model.datasheets import SOME_CPU, find_datasheet
from shunter.model.declaration import declarations
from shunter.model.errors import InputError, PartError, quoted
from shunter.model.fabric import Routing
from shunter.model.gpu_names import accepts
from shunter.model.references import Measurement, References
from shunter.model.settings import SchedulerOptions, Settings
from shunter.model.teams import Teams
from shunter.policy.base import Policy
from shunter.policy.registry import policy_named
from shunter.report.reasons import describe, describe_refusal
from shunter.report.text import outliving
from shunter.service.jobs.site_limits import SiteLimits
from shunter.service.setup import SERVICE_ORIGIN, Setup

_BACKENDS = ("local", "kubernetes", "slurm")


def setup_of(config: ServiceConfig, state: Path, abandon_runs: bool = False) -> Setup:
    """It checks all that the configuration names, and starts nothing."""
    _check_backend_options(config, abandon_runs)
    live_policy(config)
    declared, network = _declared_network(config)
    if config.backend != "local":
        from shunter.cli.serving.kubernetes import reach_kubernetes
        from shunter.cli.serving.slurm import reach_slurm

        reach = reach_slurm if config.backend == "slurm" else reach_kubernetes
        found, backend = reach(config, state)
        cluster = wired_as(found, declared)
        setup = make_setup(config, live_settings(config, cluster), cluster, backend)
        if declared:
            _check_wiring(found, declared)
            setup.wiring, setup.switches = declared, Switches(declared, network)
        return setup
    machine = find_machine([], declared)
    cluster, switches = machine.cluster, Switches(machine.cluster, network)
    logs = LogFolder(state / "logs", config.log_limit << 20)

    def backend_on_machine(launches: Launches) -> Backend:
        cgroups = _take_cgroups(config.cgroup)
        return LocalBackend(machine, logs, switches, state, launches, cgroups=cgroups)

    setup = make_setup(config, live_settings(config, cluster), cluster, backend_on_machine, machine)
    setup.abandon_runs, setup.switches = abandon_runs, switches
    return setup


def _declared_network(config: ServiceConfig) -> tuple[Cluster | None, NetworkAccess]:
    network, is_local = config.network or NetworkAccess(), config.backend == "local"
    # A site's own topology is enough to keep gangs together, and under Kubernetes for turns.
    needs_file = config.backend != "kubernetes" or config.cluster or config.routing.isolates
    declared = declared_cluster(config) if needs_file else None
    if declared and not (is_local or declared.fabric):
        site = "Slurm" if config.backend == "slurm" else "Kubernetes"
        raise InputError(f"--cluster: {site} lists the nodes, so the file must give a `fabric`")
    try:
        network.check_against(declared)
    except PartError as error:
        raise InputError(": ".join([*map(str, error.location), str(error)])) from None
    if config.routing.isolates and not network.route_command:
        cause = f"under --routing {config.routing} jobs would wait for routes that nothing sets"
        raise InputError(f"{cause}; give `network` a `route_command`")
    if network.launch and not is_local:
        raise InputError("network: launch needs --backend local")
    if network.route_command and (
        config.shadow or (config.shadow is None and config.backend == "slurm")
    ):
        raise InputError("network: route_command changes switches, so it needs --no-shadow")
    return declared, network


def _check_wiring(found: Cluster, declared: Cluster) -> None:
    """Nodes may come and go, but a file that names none of them is for another cluster."""
    names, wired = (
        [node.name for node in found.nodes if node.devices],
        {it.name for it in declared.nodes},
    )
    if names and wired.isdisjoint(names):
        raise InputError(f"--cluster: it names none of the nodes, such as {quoted(names[0])}")
    if unknown := [name for name in names if name not in wired]:
        cause = f"the --cluster file lacks {len(unknown):,} of the nodes, such as {unknown[0]}"
        print(
            f"shunter: {cause}; each counts as alone on a leaf, and gets no routes", file=sys.stderr
        )


def _take_cgroups(named: Path | None) -> Cgroups | None:
    """It logs what is enforced, and what is not."""
    cgroups = Cgroups(root) if (root := named or delegated_cgroup()) else None
    gaps = cgroups.gaps if cgroups else dict.fromkeys(SUBJECTS, "no cgroup is delegated to it")
    entry = {"event": "confinement", "cgroup": root and str(root)}
    enforced = [subject for subject in SUBJECTS if subject not in gaps]
    logging.getLogger(__name__).info(entry | {"enforced": enforced, "not_enforced": gaps})
    return cgroups


def make_setup(
    options: LiveOptions,
    settings: Settings,
    cluster: Cluster,
    backend: Callable[[Launches], Backend],
    machine: Machine | None = None,
) -> Setup:
    names = machine.hardware_names if machine else {kind: kind for kind in cluster.devices}
    is_service = isinstance(options, ServiceConfig)
    _warn_of_unknown_kinds(cluster, names, machine.slot_cores if machine else ())
    setup: Setup = Setup(
        cluster,
        live_policy(options),
        settings,
        backend,
        lambda job, kinds, quota: describe_refusal(setup.cluster, job, kinds, quota),
        machine.slot_cores if machine else {},
        names,
        partial(consult, names, for_service=is_service),
        remember,
        SERVICE_ORIGIN if is_service else "shunter run",
        describe_reason=describe,
    )
    if isinstance(options, ServiceConfig):
        setup.jobs_per_user = options.jobs_per_user
        setup.limits = SiteLimits(*(getattr(options, each.name) for each in fields(SiteLimits)))
        setup.settings = replace(settings, has_caps=setup.limits.has_caps)
        setup.destinations, setup.told_of_idle = options.notify, options.notify_idle
    return setup


def live_policy(options: LiveOptions) -> type[Policy]:
    """It also refuses what can only be simulated."""
    if (policy := policy_named(options.policy)).needs_oracle:
        cause = f"{options.policy} needs every job's true duration"
        raise InputError(f"{cause}, so it can only be simulated")
    if options.routing is Routing.IDEAL:
        raise InputError("--routing ideal is a fabric without limits, so it can only be simulated")
    return policy


def live_settings(options: LiveOptions, cluster: Cluster) -> Settings:
    teams = read_teams(options.teams, cluster) if options.teams else Teams()
    return Settings(**options.values(SchedulerOptions), teams=teams)


def declared_cluster(options: LiveOptions) -> Cluster | None:
    cluster = None if options.cluster is None else read_cluster(options.cluster)
    needs_fabric = options.interleave or options.routing is not Routing.AUTO
    if needs_fabric and not (cluster and cluster.fabric):
        option = "--interleave" if options.interleave else f"--routing {options.routing}"
        raise InputError(f"{option} needs a --cluster file that has a `fabric`")
    if options.routing.isolates and cluster and cluster.fabric and cluster.fabric.is_infiniband:
        raise InputError(f"--routing {options.routing} needs IP rules, which InfiniBand ignores")
    if (
        options.routing is Routing.VCLOS
        and cluster
        and cluster.fabric
        and cluster.fabric.is_optical
    ):
        raise InputError("--routing vclos assumes wiring that never changes; use ocs-vclos")
    return cluster


def find_machine(
    slots: Sequence[SlotKind], cluster: Cluster | None, source: Path | None = None
) -> Machine:
    hardware = find_hardware()
    wanted, present = sum(slot.cores * slot.count for slot in slots), len(hardware.cores)
    if cluster is None and wanted > present:
        cause = f"the slots need {wanted} cores, and this process may use {present}"
        raise InputError(f"{cause}; declare fewer, or share cores by way of --cluster", source)
    machine = build_machine(hardware, slots, cluster)
    for kind, count in machine.lacking.items():
        effect = "share cores" if kind in machine.slot_kinds else "see no GPU"
        print(f"shunter: this machine lacks {count} {kind}; jobs there {effect}", file=sys.stderr)
    return machine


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


def consult(hardware_names: Mapping[str, str], *, for_service: bool = False) -> References:
    """The built-in references and the user's, under the names that this run gives its kinds."""
    references = built_in_references()
    with _warning("going on with the built-in references only"):
        references = merge(references, database.load(database.default_path()))
    if for_service:
        # Its store has these by user, and reading them back would change its estimates.
        rows, scales = references.measurements, references.noise_scales
        rows[:] = [row for row in rows if not row.origin.startswith(SERVICE_ORIGIN)]
        scales[:] = [row for row in scales if not row.origin.startswith(SERVICE_ORIGIN)]
    renamed = {name: kind.lower() for kind, name in hardware_names.items()}
    has_gpus = not all(map(is_cpu, renamed))
    for name, kind in renamed.items():
        if found := find_datasheet(name, references.devices):
            references.devices[kind] = found[1]
        elif has_gpus and is_cpu(name) and not is_cpu(kind):
            references.devices[kind] = SOME_CPU
    references.measurements = [_on_own_kind(row, renamed) for row in references.measurements]
    return references


def _on_own_kind(row: Measurement, renamed: Mapping[str, str]) -> Measurement:
    """What was measured here may bear only the name of its GPU's family."""
    own = [kind for name, kind in renamed.items() if accepts(row.shape.kind, name)]
    is_from_here = len(own) == 1 and not row.is_published
    kind = renamed.get(row.shape.kind) or (own[0] if is_from_here else row.shape.kind)
    return row._replace(shape=row.shape._replace(kind=kind))


def _warn_of_unknown_kinds(
    cluster: Cluster, hardware_names: Mapping[str, str], slots: Collection[str]
) -> None:
    gpus = [kind for kind in cluster.devices if kind not in slots]
    names = {kind: hardware_names.get(kind, kind) for kind in gpus}
    unknown = [kind for kind in gpus if not find_datasheet(names[kind], built_in_datasheets())]
    if gpus[1:] and unknown:
        print(
            f"shunter: no datasheet is built in for {', '.join(unknown)}; until jobs or your"
            " references show its speed, it counts as nearly the fastest kind",
            file=sys.stderr,
        )


def remember(measured: References) -> None:
    if measured != References():
        with _warning("this run's measurements are not kept"):
            database.add(database.default_path(), measured)


@contextmanager
def _warning(consequence: str) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError, RuntimeError) as error:  # The last: there is no home folder.
        with outliving(sys.stderr):
            print(f"shunter: warning: {error}; {consequence}", file=sys.stderr)
