"""Every change that Shunter makes to pods."""

import logging
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import count
from typing import NamedTuple

from shunter.backends.kubernetes.client.api import NO_ANSWER, ApiError, back_off_s
from shunter.backends.kubernetes.client.connection import Connection
from shunter.backends.kubernetes.pod_view import (
    FIRST_NAME,
    FIRST_UID,
    REPLACES,
    WHOLE,
    Pod,
    own_origin,
)
from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.annotations import PREFIX
from shunter.formats.kubernetes.pods import read_pod

_DRY = "?dryRun=All"
_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
"""A conflict is a failed precondition: another pod has the name now."""
_NOT_FOR_ROOM = re.compile(
    r"held until it is released|its gang has \S+ of its \S+ pods|needs .*; \S+ is limited to .*"
)
"""The waits that no new node would end. An autoscaler acts on the reason `Unschedulable`.

They are told by their words, as the service stores the cause of a hold as words alone.
"""
_log = logging.getLogger(__name__)


class WriteFailure(NamedTuple):
    """Why a change did not take effect."""

    cause: str
    may_pass: bool = False
    """The server gave no verdict, so the same request is worth making again."""


def _failure(what: str, error: ApiError) -> WriteFailure:
    return WriteFailure(f"{what} was refused: {error}", error.status == NO_ANSWER)


class Writes:
    """The requests that change pods. Each blocks, so `ask` takes it to a worker."""

    def __init__(self, connection: Connection, scheduler_name: str) -> None:
        self._connection, self._name = connection, scheduler_name
        self.ask = connection.ask

    def bind(self, pod: Pod, node: str, is_dry_run: bool = False) -> WriteFailure | None:
        """A failure means that the pod is not on that node, even if an answer was lost."""
        body = {"metadata": _identity(pod), "target": {"kind": "Node", "name": node}}
        try:
            self._send("POST", f"{pod.path}/binding{_DRY * is_dry_run}", body)
        except ApiError as error:
            is_unsure = error.is_transient or error.status == HTTPStatus.CONFLICT
            if not (is_unsure and not is_dry_run and self._node_of(pod) == node):
                return _failure(f"binding {pod.info.name} to {node}", error)
        return None

    def create(self, manifests: Iterable[Json]) -> WriteFailure | None:
        try:
            for manifest in manifests:
                self._create(manifest)
        except ApiError as error:
            return _failure("creating a pod", error)
        return None

    def evict(
        self, pods: Sequence[Pod], stranded: Sequence[Pod], copies: bool
    ) -> WriteFailure | None:
        """All are tried first, so that a budget on one member costs the others nothing.

        With `copies`, a bare pod's copy exists before it goes, so that no crash loses it.
        The `stranded` have no node, and so no kubelet that would confirm their end.
        """
        try:
            for pod in pods:
                self._evict(pod, _DRY)
            bare = [pod for pod in (*pods, *stranded) if not (pod.controller or pod.is_terminating)]
            over = [pod for pod in bare if copies and not self._copy(pod)]
            for pod in pods:
                if pod not in over:
                    self._evict(pod)
            for pod in stranded:
                self._send("DELETE", pod.path, _only(pod) | {"gracePeriodSeconds": 0}, _GONE)
        except ApiError as error:
            return _failure("the eviction", error)
        return None

    def delete(self, pods: Iterable[Pod]) -> WriteFailure | None:
        try:
            for pod in pods:
                self._send("DELETE", pod.path, _only(pod), _GONE)
        except ApiError as error:
            return _failure("deleting a pod", error)
        return None

    def drop_copy(self, copy: Pod, original: Pod) -> None:
        """It asks afresh, as the watch may not yet have shown an eviction."""
        with suppress(ApiError):
            if (found := self._fetch(original)) and "deletionTimestamp" not in found["metadata"]:
                self.delete([copy])

    def patch(self, pods: Iterable[Pod], patch: Json) -> None:
        for pod in pods:
            with suppress(ApiError):
                self._send("PATCH", pod.path, patch)

    def mark_waiting(self, pod: Pod, message: str) -> bool:
        """The version keeps this from landing on a pod that has been bound meanwhile."""
        reason = "NotAdmitted" if _NOT_FOR_ROOM.fullmatch(message) else "Unschedulable"
        condition = {"type": "PodScheduled", "status": "False", "reason": reason}
        status = {"conditions": [condition | {"message": message, "lastTransitionTime": _now()}]}
        patch = {"metadata": {"resourceVersion": pod.version}, "status": status}
        try:
            self._send("PATCH", f"{pod.path}/status", patch)
        except ApiError:
            return False
        self.record(pod, "FailedScheduling", message)
        return True

    def mark_whole(self, pod: Pod) -> bool:
        """Annotations can be set through the status, so this needs no right to patch pods."""
        patch = {"metadata": {"uid": pod.info.uid, "annotations": {WHOLE: pod.info.uid}}}
        try:
            self._send("PATCH", f"{pod.path}/status", patch, _GONE)
        except ApiError:
            return False
        return True

    def record(self, pod: Pod, reason: str, message: str) -> None:
        """An event. One that is lost is not worth another try."""
        event = {
            "metadata": {"generateName": f"{pod.info.name[:200].rstrip('.-')}-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **_identity(pod)},
            "type": "Normal" if reason == "Scheduled" else "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": self._name},
            "count": 1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), _now()),
        }
        with suppress(ApiError):
            self._send("POST", f"/api/v1/namespaces/{pod.info.namespace}/events", event)

    def _send(self, method: str, path: str, body: Json, harmless: Container[int] = ()) -> None:
        self._connection.api.await_turn()
        if not self._connection.may_write():
            raise ApiError(NO_ANSWER, "this scheduler does not hold the Lease")
        try:
            self._connection.api.call(method, path, body)
        except ApiError as error:
            if error.status not in harmless:
                raise

    def _evict(self, pod: Pod, query: str = "") -> None:
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": _identity(pod)}
        body["deleteOptions"] = _only(pod)
        self._send("POST", f"{pod.path}/eviction{query}", body, _GONE)

    def _create(self, manifest: Json) -> None:
        """Names are never random, so a repeat adds no pod."""
        path = f"/api/v1/namespaces/{manifest['metadata']['namespace']}/pods"
        self._send("POST", path, manifest, [HTTPStatus.CONFLICT])

    def _copy(self, pod: Pod) -> bool:
        """Unless it has ended or is going, which the watch may not have shown yet."""
        found = self._fetch(pod)
        if not found or read_pod(found).has_ended or "deletionTimestamp" in found["metadata"]:
            return False
        self._create(copy_of(found, is_alone=pod.origin == own_origin(pod.info)))
        return True

    def _fetch(self, pod: Pod) -> Json | None:
        self._connection.api.await_turn()
        found = self._connection.api.find(pod.path)
        return found if found and found["metadata"]["uid"] == pod.info.uid else None

    def _node_of(self, pod: Pod) -> str | None:
        """Asks until it knows, as the pod's room may not be given away before."""
        for failures in count(1):
            try:
                found = self._fetch(pod)
                return found["spec"].get("nodeName") if found else None
            except ApiError as error:
                if not error.is_transient or self._connection.closing.wait(back_off_s(failures)):
                    break
        return None


class ShadowWrites(Writes):
    """Logs writes under `--shadow`. As it has no Lease, one that slipped through is not sent."""

    def bind(self, pod: Pod, node: str, is_dry_run: bool = False) -> WriteFailure | None:
        if not is_dry_run:
            _log.info({"event": "would_bind", "pod": pod.title, "node": node})
        return None

    def evict(
        self, pods: Sequence[Pod], stranded: Sequence[Pod], copies: bool
    ) -> WriteFailure | None:
        for pod in (*pods, *stranded):
            _log.info({"event": "would_evict", "pod": pod.title})
        return WriteFailure("shadow mode evicts nothing")

    def delete(self, pods: Iterable[Pod]) -> WriteFailure | None:
        for pod in pods:
            _log.info({"event": "would_delete", "pod": pod.title})
        return None

    def create(self, manifests: Iterable[Json]) -> WriteFailure | None:
        return WriteFailure("shadow mode creates no pods")

    def drop_copy(self, copy: Pod, original: Pod) -> None:
        self.delete([copy])

    def mark_waiting(self, pod: Pod, message: str) -> bool:
        _log.info({"event": "would_wait", "pod": pod.title, "cause": message})
        return True

    def mark_whole(self, pod: Pod) -> bool:
        return True


def copy_of(pod: Json, is_alone: bool = False) -> Json:
    """A bare pod's replacement: unbound and under a new name, as a binding cannot be undone."""
    metadata = pod["metadata"]
    notes = {FIRST_UID: metadata["uid"], FIRST_NAME: metadata["name"]}
    notes |= metadata.get("annotations", {}) | {REPLACES: metadata["uid"]}
    if is_alone:
        # Were it to rejoin a gang that its original was set apart from, both could run at once.
        notes[FIRST_UID] = metadata["uid"]
        notes |= {f"{PREFIX}gang": "false"} if read_pod(pod).gang else {}
    # A name may serve as a host's, which has 63 characters at most.
    name = f"{notes[FIRST_NAME][:54].rstrip('.-')}-{metadata['uid'][:8]}"
    inherited = ("namespace", "labels", "ownerReferences")
    kept = {key: metadata[key] for key in inherited if key in metadata}
    dropped = ("nodeName", "ephemeralContainers")
    spec = {key: value for key, value in pod["spec"].items() if key not in dropped}
    return {"metadata": kept | {"name": name, "annotations": notes}, "spec": spec}


def _identity(pod: Pod) -> Json:
    return {"namespace": pod.info.namespace, "name": pod.info.name, "uid": pod.info.uid}


def _only(pod: Pod) -> Json:
    return {"preconditions": {"uid": pod.info.uid}}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
