"""The parts of `serve` and `hand-back` that reach a Kubernetes cluster."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from shunter.backends.base import Backend
from shunter.backends.launch import Launches
from shunter.formats.config.service_options import ServiceConfig
from shunter.formats.kubernetes.job_template import read_job_template
from shunter.formats.kubernetes.nodes import own_taint
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError, quoted

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


def reach_kubernetes(
    config: ServiceConfig, state: Path
) -> tuple[Cluster, Callable[[Launches], Backend]]:
    """It lists the nodes once, and writes nothing."""
    with _needing_the_extra():
        from shunter.backends.kubernetes.backend import (
            KubernetesAccess,
            KubernetesBackend,
            present_cluster,
        )
        from shunter.backends.kubernetes.client.api import Api
        from shunter.backends.kubernetes.client.credentials import Credentials
    _check_name("--scheduler-name", config.scheduler_name)
    _check_name("--lease-namespace", config.lease_namespace)
    _check_name("deployment", config.deployment)
    for name in config.job_namespaces:
        if not _NAMESPACE.fullmatch(name):
            raise InputError(f"job_namespaces: no namespace can have the name {quoted(name)}")
    if config.scheduler_name == "default-scheduler" and not config.shadow:
        cause = "default-scheduler needs --shadow, or two schedulers would bind and evict its pods"
        raise InputError(f"--scheduler-name: {cause}")
    template = read_job_template(config.job_template) if config.job_template else None
    credentials = Credentials(config.kubeconfig)
    api = Api(credentials, config.api_rate)
    with _listing_the_nodes(credentials.server):
        cluster = present_cluster(api)
    access = KubernetesAccess(
        api,
        config.scheduler_name,
        config.lease_namespace or credentials.namespace,
        bool(config.shadow),
        frozenset(config.job_namespaces),
        template,
        config.deployment,
    )
    return cluster, partial(KubernetesBackend, access, state / "logs")


def hand_back_nodes(
    kubeconfig: Path | None, scheduler_name: str, is_dry_run: bool
) -> tuple[list[str], dict[str, str]]:
    """The nodes that no longer have that scheduler's taint, and why the others still do."""
    with _needing_the_extra():
        from shunter.backends.kubernetes.client.api import Api, ApiError
        from shunter.backends.kubernetes.client.credentials import Credentials
        from shunter.backends.kubernetes.client.node_taints import set_taint, tainted_nodes
    _check_name("--scheduler-name", scheduler_name)
    credentials, key, failed = Credentials(kubeconfig), own_taint(scheduler_name), {}
    with closing(Api(credentials, ServiceConfig.api_rate)) as api:
        with _listing_the_nodes(credentials.server):
            names = tainted_nodes(api, key)
        for name in () if is_dry_run else names:
            try:
                set_taint(api, api.call, name, key, is_wanted=False)
            except ApiError as error:
                failed[name] = str(error)
    return [name for name in names if name not in failed], failed


def _check_name(setting: str, name: str | None) -> None:
    if name is not None and not _NAME.fullmatch(name):
        raise InputError(f"{setting}: {quoted(name)} is not a name that Kubernetes allows")


@contextmanager
def _listing_the_nodes(server: str) -> Iterator[None]:
    from shunter.backends.kubernetes.client.api import ApiError

    try:
        yield
    except ApiError as error:
        raise InputError(f"cannot list the nodes of {server}: {error}") from None


@contextmanager
def _needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        advice = 'in Shunter\'s source directory, run: pip install ".[kubernetes]"'
        raise InputError(f"this back end needs {error.name}; {advice}") from None
