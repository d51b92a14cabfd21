"""Takes pods off their nodes, but only in a way after which they come back."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote

from shunter.backends.kubernetes.client.api import MERGE, ApiError
from shunter.backends.kubernetes.client.writes import (
    DRY,
    GONE,
    WriteFailure,
    Writes,
    failure_of,
    identity,
    only,
)
from shunter.backends.kubernetes.pod_view import (
    FIRST_NAME,
    FIRST_UID,
    REPLACES,
    UNTRACKED,
    Pod,
    own_origin,
)
from shunter.formats.kubernetes import Json, owners
from shunter.formats.kubernetes.annotations import PREFIX
from shunter.formats.kubernetes.budgets import why_too_many
from shunter.formats.kubernetes.kinds import SUSPENDABLE, Kind
from shunter.formats.kubernetes.owners import SUSPENDED_BY, TRACKING, Lineage, Means, Owner
from shunter.formats.kubernetes.pods import read_pod

_LONGEST_LINEAGE = 5

_log = logging.getLogger(__name__)


class Removal(NamedTuple):
    """The members of one run that are to go."""

    placed: Sequence[Pod]
    stranded: Sequence[Pod]
    """Their nodes are deleted, so no kubelet would confirm their end."""
    refused: Sequence[Pod]
    """Their kubelets have turned them away."""
    is_final: bool
    """Whether they need not come back."""
    has_siblings: bool
    """Whether their controllers have pods in other runs, which a suspension would end too."""


class Suspended(NamedTuple):
    """An owner that this scheduler is to resume."""

    kind: Kind
    path: str
    uid: str


class Removed(NamedTuple):
    """What came of a removal. An owner may be suspended in spite of a failure."""

    failure: WriteFailure | None = None
    suspended: Suspended | None = None


class Removals:
    """Each call blocks."""

    def __init__(self, writes: Writes) -> None:
        self._writes, self._api = writes, writes.api

    def remove(self, order: Removal) -> Removed:
        """All or none, as far as the API server can be asked beforehand."""
        pods, suspended = [*order.placed, *order.stranded], None
        try:
            known = {each: self._lineage(pods[0], each) for each in {pod.owner for pod in pods}}
            lineages = [known[pod.owner] for pod in pods]
            top = (
                None
                if order.has_siblings
                else owners.suspendable([it.info for it in pods], lineages)
            )
            means = [] if top else [*map(_means, pods, lineages, [order.is_final] * len(pods))]
            self._try_out(order.placed)
            if top:
                suspended = self._address(pods[0], *top)
                self._suspend(suspended, top[1])
            else:
                self._replace(order, dict(zip((it.info.uid for it in pods), means, strict=True)))
        except ApiError as error:
            return Removed(failure_of("the eviction", error), suspended)
        except ValueError as error:
            return Removed(WriteFailure(str(error)))
        return Removed(None, suspended)

    def resume(self, owner: Suspended) -> bool:
        """Unless it is somebody else who has suspended it. False if it must be tried again."""
        try:
            _, thing = self._api.find_any([owner.path])
            if thing and self._is_ours(thing):
                patch = owners.suspension(owner.kind, thing, None)
                self._writes.send("PATCH", owner.path, patch, form=MERGE)
        except ApiError:
            return False
        return True

    def left_suspended(self) -> list[Suspended] | None:
        """By an earlier leader. None if it must be tried again."""
        try:
            return [each for kind in SUSPENDABLE for each in self._labelled(kind)]
        except ApiError:
            return None

    def drop_copy(self, copy: Pod, original: Pod) -> bool:
        """It asks afresh, as the watch may not yet have shown an eviction."""
        try:
            return not (
                self._is_staying(self._writes.fetch(original)) and self._writes.delete([copy])
            )
        except ApiError:
            return False

    def track_again(self, pod: Pod) -> bool:
        """For a pod that was not evicted after all. A terminating one is refused."""
        marks = {"annotations": {UNTRACKED: None}, "finalizers": [TRACKING]}
        return self._writes.mark(pod, marks)

    def _lineage(self, pod: Pod, owner: Owner | None) -> Lineage:
        lineage: list[tuple[Owner, Json | None]] = []
        while owner and len(lineage) < _LONGEST_LINEAGE:
            paths = owner.kind.paths(pod.info.namespace, owner.name) if owner.kind else ()
            _, thing = self._api.find_any(paths if owners.is_read(owner) else ())
            thing = thing if thing and thing["metadata"]["uid"] == owner.uid else None
            lineage.append((owner, thing))
            owner = owners.controller_of(thing["metadata"]) if thing else None
        return lineage

    def _try_out(self, pods: Sequence[Pod]) -> None:
        """Raises ValueError or ApiError."""
        if len(ready := [pod.info.demand.labels for pod in pods if pod.is_ready]) > 1:
            path = f"/apis/policy/v1/namespaces/{pods[0].info.namespace}/poddisruptionbudgets"
            budgets = (each for page in self._api.pages(path) for each in page["items"] or ())
            if cause := why_too_many(budgets, ready):
                raise ValueError(cause)
        for pod in pods:
            self._evict(pod, DRY)

    def _suspend(self, owner: Suspended, thing: Json) -> None:
        if not owners.is_suspended(owner.kind, thing):
            patch = owners.suspension(owner.kind, thing, self._writes.name)
            self._writes.send("PATCH", owner.path, patch, form=MERGE)

    def _replace(self, order: Removal, means: dict[str, Means]) -> None:
        """Each is first made sure of, as its peers may fail once one has gone."""
        pods = [*order.placed, *order.stranded]
        over = [pod for pod in pods if not self._prepare(pod, means[pod.info.uid])]
        for pod in () if order.is_final else (it for it in order.refused if not it.owner):
            if self._is_staying(found := self._writes.fetch(pod)) and found:
                self._writes.create_one(copy_of(found))
                self._writes.send("DELETE", pod.path, only(pod), GONE)
        for pod in order.placed:
            if pod not in over:
                self._evict(pod)
        for pod in order.stranded:
            self._writes.send("DELETE", pod.path, only(pod) | {"gracePeriodSeconds": 0}, GONE)

    def _prepare(self, pod: Pod, means: Means) -> bool:
        """False if it has ended or is going, which the watch may not have shown yet."""
        if means is Means.EVICT:
            return True
        found = self._writes.fetch(pod)
        if not (found and self._is_staying(found)) or read_pod(found).has_ended:
            return False
        if means is Means.COPY:
            self._writes.create_one(copy_of(found, is_alone=pod.origin == own_origin(pod.info)))
            return True
        metadata = {
            "resourceVersion": found["metadata"]["resourceVersion"],
            "finalizers": [it for it in found["metadata"].get("finalizers", ()) if it != TRACKING],
            "annotations": {UNTRACKED: "true"},
        }
        self._writes.send("PATCH", f"{pod.path}/status", {"metadata": metadata}, form=MERGE)
        return True

    def _evict(self, pod: Pod, query: str = "") -> None:
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": identity(pod)}
        body["deleteOptions"] = only(pod)
        self._writes.send("POST", f"{pod.path}/eviction{query}", body, GONE)

    def _labelled(self, kind: Kind) -> Iterator[Suspended]:
        query = f"?labelSelector={quote(f'{SUSPENDED_BY}={self._writes.name}')}"
        path, listed = self._api.find_any(each + query for each in kind.paths())
        base, _, plural = path.removesuffix(query).rpartition("/")
        for metadata in (each["metadata"] for each in (listed or {}).get("items") or ()):
            yield Suspended(
                kind,
                f"{base}/namespaces/{metadata['namespace']}/{plural}/{metadata['name']}",
                metadata["uid"],
            )

    def _is_ours(self, thing: Json) -> bool:
        return (thing["metadata"].get("labels") or {}).get(SUSPENDED_BY) == self._writes.name

    @staticmethod
    def _address(pod: Pod, owner: Owner, thing: Json) -> Suspended:
        assert owner.kind
        paths = owner.kind.paths(pod.info.namespace, owner.name)
        return Suspended(
            owner.kind, next(it for it in paths if f"/{thing['apiVersion']}/" in it), owner.uid
        )

    @staticmethod
    def _is_staying(pod: Json | None) -> bool:
        return pod is not None and "deletionTimestamp" not in pod["metadata"]


class ShadowRemovals(Removals):
    """Logs them under `--shadow`."""

    def remove(self, order: Removal) -> Removed:
        for pod in (*order.placed, *order.stranded):
            _log.info({"event": "would_evict", "pod": pod.title})
        return Removed(WriteFailure("shadow mode evicts nothing"))

    def left_suspended(self) -> list[Suspended]:
        return []


def _means(pod: Pod, lineage: Lineage, is_final: bool) -> Means:
    return Means.EVICT if is_final else owners.means_for(pod.info, lineage)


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
