"""The changes that Shunter makes to pods and their claims, short of taking a pod off its node."""

import logging
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from itertools import count
from typing import NamedTuple

import msgspec

from shunter.backends.kubernetes.client.api import (
    MERGE,
    NO_ANSWER,
    PROTOBUF,
    STRATEGIC,
    ApiError,
    back_off_s,
)
from shunter.backends.kubernetes.client.connection import Connection
from shunter.backends.kubernetes.client.node_taints import set_taint
from shunter.backends.kubernetes.client.paths import path_of
from shunter.backends.kubernetes.client.protobuf import with_finalizer
from shunter.backends.kubernetes.pod_view import Pod
from shunter.formats.kubernetes import Json, Patch
from shunter.formats.kubernetes.nodes import own_taint

DRY = "?dryRun=All"
GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
"""A conflict is a failed precondition: another pod has the name now."""

_log = logging.getLogger(__name__)


class WriteFailure(NamedTuple):
    """Why a change did not take effect."""

    cause: str
    may_pass: bool = False
    """The server gave no verdict, so the same request is worth making again."""


class Patched(NamedTuple):
    """What came of some patches."""

    things: dict[tuple[str, str], Json]
    """By plural and key, each object as the server last had it."""
    failure: WriteFailure | None = None


class Waiting(NamedTuple):
    """What a pod is told."""

    message: str
    lacks_node: bool
    """Whether a new node could help. An autoscaler acts on the reason `Unschedulable`."""
    nominated: str | None = None


def failure_of(what: str, error: ApiError) -> WriteFailure:
    return WriteFailure(f"{what} was refused: {error}", error.is_transient)


def _lacks_verdict(error: ApiError) -> bool:
    """A conflict says only that the object has changed since it was read."""
    return error.is_transient or error.status == HTTPStatus.CONFLICT


def _failure_to_change(what: str, error: ApiError) -> WriteFailure:
    return WriteFailure(f"changing {what} was refused: {error}", _lacks_verdict(error))


class Writes:
    """Each request blocks, so `ask` takes it to a worker."""

    def __init__(self, connection: Connection, scheduler_name: str) -> None:
        self._connection, self.api, self.name = connection, connection.api, scheduler_name
        self.ask = connection.ask

    def bind(self, pod: Pod, node: str, is_dry_run: bool = False) -> WriteFailure | None:
        """A failure means that the pod is not on that node, even if an answer was lost."""
        body = {"metadata": identity(pod), "target": {"kind": "Node", "name": node}}
        try:
            self.send("POST", f"{pod.path}/binding{DRY * is_dry_run}", body)
        except ApiError as error:
            found = None if is_dry_run else self._after(error, lambda: self.fetch(pod))
            if not found or found["spec"].get("nodeName") != node:
                return failure_of(f"binding {pod.info.name} to {node}", error)
        return None

    def apply(self, patches: Iterable[Patch]) -> Patched:
        """In order, each on the version that the last one left."""
        things: dict[tuple[str, str], Json] = {}
        for plural, key, body, subresource in patches:
            path, last = path_of(plural, key), things.get((plural, key))
            version = {"resourceVersion": last["metadata"]["resourceVersion"]} if last else {}
            change = body | {"metadata": body["metadata"] | version}
            try:
                things[plural, key] = msgspec.json.decode(self._merge(path, subresource, change))
            except ApiError as error:
                if found := self._after(error, partial(self.api.find, path)):
                    things[plural, key] = found
                return Patched(things, _failure_to_change(key, error))
        return Patched(things)

    def create(self, manifests: Iterable[Json]) -> WriteFailure | None:
        try:
            for manifest in manifests:
                self.create_one(manifest)
        except ApiError as error:
            return failure_of("creating a pod", error)
        return None

    def delete(self, pods: Iterable[Pod]) -> WriteFailure | None:
        try:
            for pod in pods:
                self.send("DELETE", pod.path, only(pod), GONE)
        except ApiError as error:
            return failure_of("deleting a pod", error)
        return None

    def patch(self, pods: Iterable[Pod], patch: Json) -> None:
        for pod in pods:
            with suppress(ApiError):
                self.send("PATCH", pod.path, patch, form=STRATEGIC)

    def mark_waiting(self, pod: Pod, waiting: Waiting) -> bool:
        """The version keeps this from landing on a pod that has been bound meanwhile."""
        reason = "Unschedulable" if waiting.lacks_node else "NotAdmitted"
        condition = {"type": "PodScheduled", "status": "False", "reason": reason}
        status = {
            "conditions": [condition | {"message": waiting.message, "lastTransitionTime": _now()}],
            "nominatedNodeName": waiting.nominated,
        }
        patch = {"metadata": {"resourceVersion": pod.version}, "status": status}
        try:
            self.send("PATCH", f"{pod.path}/status", patch, form=STRATEGIC)
        except ApiError:
            return False
        self.record(pod, "FailedScheduling", waiting.message)
        return True

    def mark(self, pod: Pod, metadata: Json) -> bool:
        """Metadata can be changed through the status, so this needs no right to patch pods."""
        patch = {"metadata": metadata | {"uid": pod.info.uid}}
        try:
            self.send("PATCH", f"{pod.path}/status", patch, GONE, STRATEGIC)
        except ApiError:
            return False
        return True

    def taint(self, name: str, is_wanted: bool) -> WriteFailure | None:
        """Puts this scheduler's own taint on a node, or takes it off."""
        try:
            set_taint(self.api, self.send, name, own_taint(self.name), is_wanted)
        except ApiError as error:
            return _failure_to_change(f"the taints of {name}", error)
        return None

    def record(self, pod: Pod, reason: str, message: str) -> None:
        """An event. One that is lost is not worth another try."""
        event = {
            "metadata": {"generateName": f"{pod.info.name[:200].rstrip('.-')}-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **identity(pod)},
            "type": "Normal" if reason == "Scheduled" else "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": self.name},
            "count": 1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), _now()),
        }
        with suppress(ApiError):
            self.send("POST", f"/api/v1/namespaces/{pod.info.namespace}/events", event)

    def send(
        self,
        method: str,
        path: str,
        body: Json | bytes,
        harmless: Container[int] = (),
        form: str = "json",
    ) -> bytes:
        """Raises ApiError. It does not wait out a pause, as its caller's checks would go stale."""
        self.api.await_turn()
        if self.api.is_throttled:
            raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, "the API server has asked for a pause")
        if not self._connection.may_write():
            raise ApiError(NO_ANSWER, "this scheduler does not hold the Lease")
        try:
            return self.api.call(method, path, body, form)
        except ApiError as error:
            if error.status not in harmless:
                raise
            return b""

    def create_one(self, manifest: Json) -> None:
        """Names are never random, so a repeat adds no pod. Raises ApiError."""
        path = f"/api/v1/namespaces/{manifest['metadata']['namespace']}/pods"
        self.send("POST", path, manifest, [HTTPStatus.CONFLICT])

    def fetch(self, pod: Pod) -> Json | None:
        """Raises ApiError."""
        _, found = self.api.find_any([pod.path])
        return found if found and found["metadata"]["uid"] == pod.info.uid else None

    def _merge(self, path: str, subresource: str, change: Json) -> bytes:
        metadata = change["metadata"]
        try:
            return self.send("PATCH", f"{path}/{subresource}".rstrip("/"), change, form=MERGE)
        except ApiError as error:
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY or "finalizers" not in metadata:
                raise
        stored = self.api.call("GET", path, form=PROTOBUF)
        changed = with_finalizer(stored, metadata["resourceVersion"], metadata["finalizers"][-1])
        return self.send("PUT", path, changed, form=PROTOBUF)

    def _after(self, error: ApiError, read: Callable[[], Json | None]) -> Json | None:
        """If a write may have landed, it asks until it knows. No room may be given away before."""
        if error.is_throttling or not _lacks_verdict(error):
            return None
        for failures in count(1):
            try:
                return read()
            except ApiError as again:
                if not again.is_transient or self._connection.closing.wait(back_off_s(failures)):
                    break
        return None


class ShadowWrites(Writes):
    """Logs writes under `--shadow`. As it has no Lease, one that slipped through is not sent."""

    def bind(self, pod: Pod, node: str, is_dry_run: bool = False) -> WriteFailure | None:
        if not is_dry_run:
            _log.info({"event": "would_bind", "pod": pod.title, "node": node})
        return None

    def delete(self, pods: Iterable[Pod]) -> WriteFailure | None:
        for pod in pods:
            _log.info({"event": "would_delete", "pod": pod.title})
        return None

    def create(self, manifests: Iterable[Json]) -> WriteFailure | None:
        return WriteFailure("shadow mode creates no pods")

    def mark_waiting(self, pod: Pod, waiting: Waiting) -> bool:
        _log.info({"event": "would_wait", "pod": pod.title, "cause": waiting.message})
        return True

    def mark(self, pod: Pod, metadata: Json) -> bool:
        return True


def identity(pod: Pod) -> Json:
    return {"namespace": pod.info.namespace, "name": pod.info.name, "uid": pod.info.uid}


def only(pod: Pod) -> Json:
    """Options for a deletion that spares a namesake."""
    return {"preconditions": {"uid": pod.info.uid}}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
