"""Reads the ConfigMaps that hold pods' configuration files. No other is ever asked for."""

import time
from functools import partial
from urllib.parse import quote

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.api import ApiError
from shunter.backends.kubernetes.client.connection import Connection
from shunter.backends.kubernetes.pod_view import Pod
from shunter.formats.jobs.config_files import Settings, stated_in
from shunter.formats.jobs.recognition import Recognition
from shunter.formats.kubernetes.workloads import Workload, recognise_workload

_PATIENCE_S = 5.0
"""`kubectl apply` may make a ConfigMap after its pod. Later the pod goes without an estimate."""


class ConfigMaps:
    """Recognises each job, by origin. An answer counts as a change of the job's pods."""

    def __init__(self, connection: Connection, cache: ClusterCache) -> None:
        self._connection, self._cache = connection, cache
        self._found: dict[str, tuple[Workload, Recognition]] = {}
        self._until_s: dict[str, float] = {}
        """For those that are not found yet."""
        self._again: list[Pod] = []
        self._asking = 0

    @property
    def are_read(self) -> bool:
        return not self._asking

    def recognise(self, pod: Pod) -> Recognition | None:
        """None while its files are being read."""
        origin, workload = pod.origin, pod.workload
        before, found = self._found.get(origin, (None, None))
        # A gang's first member changes as its pods come, and its files are read only once.
        if before and (before.files if workload.files else before == workload):
            return found
        if not workload.files:
            self._found[origin] = workload, (found := recognise_workload(workload))
            return found
        if origin not in self._until_s:
            self._until_s[origin] = time.monotonic() + _PATIENCE_S
            self._ask(pod)
        return None

    def ask_again(self) -> None:
        while self._again:
            self._ask(self._again.pop())

    def forget(self, origin: str) -> None:
        self._found.pop(origin, None)

    def _ask(self, pod: Pod) -> None:
        self._asking += 1
        self._connection.ask(partial(self._read, pod), partial(self._hear, pod))

    def _read(self, pod: Pod) -> tuple[Recognition, bool]:
        """Also whether another try might find more."""
        folder = f"/api/v1/namespaces/{pod.info.namespace}/configmaps"
        stated, may_come = Settings(), False
        for path, name, key in pod.workload.files:
            try:
                _, found = self._connection.api.find_any([f"{folder}/{quote(name, safe='')}"])
            except ApiError as error:
                may_come |= error.is_transient
                continue
            may_come |= not found
            stated += stated_in(path, ((found or {}).get("data") or {}).get(key, ""))
        return recognise_workload(pod.workload, stated), may_come

    def _hear(self, pod: Pod, answer: tuple[Recognition, bool]) -> None:
        self._asking -= 1
        origin, (found, may_come) = pod.origin, answer
        if may_come and time.monotonic() < self._until_s[origin]:
            self._again.append(pod)
            return
        del self._until_s[origin]
        if origin in self._cache.groups:
            self._found[origin], self._cache.changed[origin] = (pod.workload, found), None
