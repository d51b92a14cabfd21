"""The part of `serve` that reaches a Kubernetes cluster."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from shunter.backends.base import Backend
from shunter.backends.launch import Launches
from shunter.formats.config.service_options import ServiceConfig
from shunter.formats.kubernetes.job_template import read_job_template
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError, quoted

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


def reach_kubernetes(
    config: ServiceConfig, state: Path
) -> tuple[Cluster, Callable[[Launches], Backend]]:
    """It lists the nodes once, and writes nothing."""
    try:
        from shunter.backends.kubernetes.backend import (
            KubernetesAccess,
            KubernetesBackend,
            present_cluster,
        )
        from shunter.backends.kubernetes.client.api import Api, ApiError
        from shunter.backends.kubernetes.client.credentials import Credentials
    except ModuleNotFoundError as error:
        advice = 'in Shunter\'s source directory, run: pip install ".[kubernetes]"'
        cause = f"this back end needs {error.name}; {advice}"
        raise InputError(cause) from None
    names = {"scheduler-name": config.scheduler_name, "lease-namespace": config.lease_namespace}
    for flag, name in names.items():
        if name is not None and not _NAME.fullmatch(name):
            raise InputError(f"--{flag}: {quoted(name)} is not a name that Kubernetes allows")
    for name in config.job_namespaces:
        if not _NAMESPACE.fullmatch(name):
            raise InputError(f"job_namespaces: no namespace can have the name {quoted(name)}")
    if config.scheduler_name == "default-scheduler" and not config.shadow:
        cause = "default-scheduler needs --shadow, or two schedulers would bind and evict its pods"
        raise InputError(f"--scheduler-name: {cause}")
    template = read_job_template(config.job_template) if config.job_template else None
    credentials = Credentials(config.kubeconfig)
    api = Api(credentials, config.api_rate)
    try:
        cluster = present_cluster(api)
    except ApiError as error:
        raise InputError(f"cannot list the nodes of {credentials.server}: {error}") from None
    namespace = config.lease_namespace or credentials.namespace
    allowed = frozenset(config.job_namespaces)
    access = KubernetesAccess(
        api, config.scheduler_name, namespace, bool(config.shadow), allowed, template
    )
    return cluster, partial(KubernetesBackend, access, state / "logs")
