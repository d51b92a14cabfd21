"""Every change that Shunter makes to pods. Each call blocks, and so belongs on a worker."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import count
from typing import NamedTuple

from shunter.backends.kubernetes.client.api import NO_ANSWER, ApiError, back_off_s
from shunter.backends.kubernetes.client.connection import Connection
from shunter.backends.kubernetes.client.copies import copy_of
from shunter.backends.kubernetes.pod_view import WHOLE, Pod, own_origin
from shunter.formats.kubernetes import Json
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


class WriteFailure(NamedTuple):
    cause: str
    may_pass: bool = False
    """The server gave no verdict, so the same request is worth making again."""


def _failure(what: str, error: ApiError) -> WriteFailure:
    return WriteFailure(f"{what} was refused: {error}", error.status == NO_ANSWER)


class Writes:
    def __init__(self, link: Connection, scheduler_name: str) -> None:
        self._link, self._name = link, scheduler_name

    def bind(self, pod: Pod, node: str, is_trial: bool = False) -> WriteFailure | None:
        """A failure means that the pod is not on that node, even if an answer was lost."""
        body = {"metadata": _identity(pod), "target": {"kind": "Node", "name": node}}
        try:
            self._send("POST", f"{pod.path}/binding{_DRY * is_trial}", body)
        except ApiError as error:
            is_unsure = error.is_transient or error.status == HTTPStatus.CONFLICT
            if not (is_unsure and not is_trial and self._node_of(pod) == node):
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
            bare = [pod for pod in (*pods, *stranded) if not (pod.controller or pod.is_leaving)]
            over = [pod for pod in bare if copies and not self._copy(pod)]
            for pod in pods:
                if pod not in over:
                    self._evict(pod)
            for pod in stranded:
                self._unless_gone("DELETE", pod.path, _only(pod) | {"gracePeriodSeconds": 0})
        except ApiError as error:
            return _failure("the eviction", error)
        return None

    def delete(self, pods: Iterable[Pod]) -> WriteFailure | None:
        try:
            for pod in pods:
                self._unless_gone("DELETE", pod.path, _only(pod))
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
            self._unless_gone("PATCH", f"{pod.path}/status", patch)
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

    def _send(self, method: str, path: str, body: Json) -> None:
        self._link.api.await_turn()
        if not self._link.may_write():
            raise ApiError(NO_ANSWER, "this scheduler does not hold the Lease")
        self._link.api.call(method, path, body)

    def _unless_gone(self, method: str, path: str, body: Json) -> None:
        try:
            self._send(method, path, body)
        except ApiError as error:
            if error.status not in _GONE:
                raise

    def _evict(self, pod: Pod, query: str = "") -> None:
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": _identity(pod)}
        self._unless_gone(
            "POST", f"{pod.path}/eviction{query}", body | {"deleteOptions": _only(pod)}
        )

    def _create(self, manifest: Json) -> None:
        """Names are never random, so a repeat adds no pod."""
        path = f"/api/v1/namespaces/{manifest['metadata']['namespace']}/pods"
        try:
            self._send("POST", path, manifest)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    def _copy(self, pod: Pod) -> bool:
        """Unless it has ended or is going, which the watch may not have shown yet."""
        original = self._fetch(pod)
        if (
            not original
            or read_pod(original).has_ended
            or "deletionTimestamp" in original["metadata"]
        ):
            return False
        self._create(copy_of(original, is_alone=pod.origin == own_origin(pod.info)))
        return True

    def _fetch(self, pod: Pod) -> Json | None:
        self._link.api.await_turn()
        found = self._link.api.find(pod.path)
        return found if found and found["metadata"]["uid"] == pod.info.uid else None

    def _node_of(self, pod: Pod) -> str | None:
        """Asks until it knows, as the pod's room may not be given away before."""
        for failures in count(1):
            try:
                found = self._fetch(pod)
                return found["spec"].get("nodeName") if found else None
            except ApiError as error:
                if not error.is_transient or self._link.closing.wait(back_off_s(failures)):
                    break
        return None


def _identity(pod: Pod) -> Json:
    return {"namespace": pod.info.namespace, "name": pod.info.name, "uid": pod.info.uid}


def _only(pod: Pod) -> Json:
    return {"preconditions": {"uid": pod.info.uid}}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
