"""What is kept of each pod. It is made on the watch's thread, and the JSON is then dropped."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from math import inf
from typing import NamedTuple

import msgspec

from shunter.formats.kubernetes import Json, first_set
from shunter.formats.kubernetes.annotations import PREFIX
from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.gang_markers import BATCH
from shunter.formats.kubernetes.owners import Owner, controller_of
from shunter.formats.kubernetes.pods import PodInfo, has_ended, read_pod
from shunter.formats.kubernetes.workloads import Workload, read_workload

REPLACES = f"{PREFIX}replaces"
"""On a copy of a bare pod: the uid of the pod whose place it takes."""
ORIGIN = f"{PREFIX}origin"
"""On a controller's pod that is of another job than it seems: that origin, less its namespace."""
FIRST_UID, FIRST_NAME = f"{PREFIX}first-uid", f"{PREFIX}first-name"
SUBMISSION = f"{PREFIX}submission"
"""On the pods of `submit --image`, with the next: the job, and how many pods its run has."""
SIZE = f"{PREFIX}run-size"
WHOLE = f"{PREFIX}gang-was-whole"
"""Once all its gang was bound. It holds the pod's own uid, so that it is void on a copy."""
UNTRACKED = f"{PREFIX}untracked"
"""On a Job's pod, from when its finalizer is taken off until it is evicted."""
TIMED_OUT = "exceeded its time limit"

_REFUSALS = ("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "TopologyAffinityError")
_READ_METADATA = ("labels", "annotations", "ownerReferences", "deletionTimestamp")
_READ_STATUS = ("containerStatuses", "initContainerStatuses", "resourceClaimStatuses")
_ORDINAL = "statefulset.kubernetes.io/pod-name"
_NO_FIT = re.compile(r"0/\d+ nodes are available: \d+ ")
"""kube-scheduler counts the nodes for each cause, but not if the pod itself is at fault."""
_NOT_FOUND = re.compile(r'exec: "(.{1,200}?)": (executable file not found|stat .*no such file)')


class ForeignPod(NamedTuple):
    """Another scheduler's pod, while it holds part of a node or waits for one."""

    node: str
    """Its own, or the one for which it is nominated, if any."""
    demand: Demand
    is_waiting: bool
    wants_devices: bool
    lacks_only_a_node: bool
    """kube-scheduler has tried it on the nodes, and will again when room comes free."""
    info: PodInfo
    came_s: float
    """By the monotonic clock. If it was not seen to come, that is when it was made."""


class Pod(NamedTuple):
    """What is kept of a pod that names this scheduler."""

    info: PodInfo
    origin: str
    version: str
    created_s: float
    started_s: float
    ended_s: float | None
    owner: Owner | None
    """A bare pod has none."""
    is_terminating: bool
    gone_by_s: float
    """When the grace of one that is terminating ends."""
    is_ready: bool
    was_refused: bool
    """By its kubelet, so that it never ran."""
    exit_code: int
    """Once it has ended."""
    error: str
    replaces: str
    stated_size: int | None
    gang_was_whole: bool
    is_untracked: bool
    has_host_network: bool
    workload: Workload
    digest: int
    """Of all that `info` was read from, but for its node and its phase."""

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.info.namespace}/pods/{self.info.name}"

    @property
    def is_active(self) -> bool:
        return not (self.info.has_ended or self.is_terminating)

    @property
    def owner_uid(self) -> str:
        return self.owner.uid if self.owner else ""

    @property
    def is_alone(self) -> bool:
        """Whether it is a job by itself, whatever its marker says."""
        return self.origin.split("/")[1] == "pod"

    @property
    def generation(self) -> str:
        """It tells its gang from an earlier one of the same name."""
        return self.info.gang.uid if self.info.gang else ""

    @property
    def place(self) -> tuple[str, str]:
        """Among its controller's pods. Its replacement has the same."""
        labels = self.info.demand.labels
        return self.owner_uid, first_set(labels, f"{BATCH}job-completion-index", _ORDINAL)

    def error_among(self, pods: int) -> str:
        return f"pod {self.info.name}: {self.error}" if self.error and pods > 1 else self.error

    @property
    def title(self) -> str:
        return f"{self.info.namespace}/{self.info.name}"


def view_pod(scheduler_name: str, known: Mapping[str, Pod], pod: Json) -> Pod | ForeignPod | None:
    """Most changes are of a pod's node or its state, and the rest is then taken from `known`."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    if spec.get("schedulerName") != scheduler_name:
        return _foreign(pod)
    before, digest = known.get(metadata["uid"]), _digest(metadata, spec, status)
    if before and before.digest == digest:
        info = before.info._replace(node=spec.get("nodeName") or "", has_ended=has_ended(pod))
    else:
        info = read_pod(pod)
    owner = controller_of(metadata)
    notes, deleted = metadata.get("annotations") or {}, metadata.get("deletionTimestamp")
    if SUBMISSION in notes:
        origin = submission_origin(info.namespace, notes[SUBMISSION])
    elif ORIGIN in notes and owner:
        origin = f"{info.namespace}/{notes[ORIGIN][:400]}"
    else:
        origin = info.gang.key if info.gang else own_origin(info, notes.get(FIRST_UID))
    created, size = metadata["creationTimestamp"], notes.get(SIZE, "")
    reports = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    ends = [each.get("state", {}).get("terminated") or {} for each in reports]
    return Pod(
        info,
        origin,
        metadata["resourceVersion"],
        _instant(created),
        _instant(status.get("startTime") or created),
        max((_instant(end["finishedAt"]) for end in ends if end.get("finishedAt")), default=None),
        owner,
        bool(deleted),
        _instant(deleted) if deleted else inf,
        any(_is_ready(each) for each in status.get("conditions") or ()),
        info.has_ended and _was_refused(status),
        *_failure(status, ends),
        notes.get(REPLACES, ""),
        int(size) if size.isdecimal() and len(size) < 10 else None,
        notes.get(WHOLE) == info.uid,
        UNTRACKED in notes,
        bool(spec.get("hostNetwork")),
        before.workload if before else read_workload(pod),
        digest,
    )


def own_origin(info: PodInfo, first_uid: str | None = None) -> str:
    """An origin begins with the namespace, so that no annotation reaches another team's job."""
    return f"{info.namespace}/pod/{(first_uid or info.uid)[:64]}"


def submission_origin(namespace: str, token: str) -> str:
    return f"{namespace}/submission/{token[:64]}"


def _digest(metadata: Json, spec: Json, status: Json) -> int:
    parts = [
        {"nodeName": ""} | spec | {"nodeName": ""},
        *map(metadata.get, _READ_METADATA),
        *map(status.get, _READ_STATUS),
    ]
    return hash(msgspec.json.encode(parts))


def _foreign(pod: Json) -> ForeignPod | None:
    info, status = read_pod(pod), pod.get("status") or {}
    is_waiting = not info.node
    if info.has_ended or (is_waiting and (info.gates or info.demand.is_terminating)):
        return None
    return ForeignPod(
        info.node or status.get("nominatedNodeName", ""),
        # It may yet go elsewhere, so nobody's affinity is met by it.
        replace(info.demand, labels={}) if is_waiting else info.demand,
        is_waiting,
        "resourceClaims" in pod["spec"] or bool(info.demand.devices),
        is_waiting and any(map(_tells_of_no_fit, status.get("conditions") or ())),
        info,
        time.monotonic() - time.time() + _instant(pod["metadata"]["creationTimestamp"]),
    )


def _tells_of_no_fit(condition: Json) -> bool:
    return condition["type"] == "PodScheduled" and bool(_NO_FIT.match(condition.get("message", "")))


def _is_ready(condition: Json) -> bool:
    return (condition["type"], condition["status"]) == ("Ready", "True")


def _was_refused(status: Json) -> bool:
    said = f"{status.get('message')}".startswith("Pod was rejected")
    return said or f"{status.get('reason')}".startswith(_REFUSALS)


def _failure(status: Json, ends: list[Json]) -> tuple[int, str]:
    """In the words and codes of the local back end."""
    if status.get("phase") != "Failed":
        return 0, ""
    end = next((each for each in ends if each.get("exitCode")), {})
    code, reason = end.get("exitCode", 1), status.get("reason") or end.get("reason") or "Error"
    said = status.get("message") or end.get("message") or ""
    if reason == "StartError" and (missing := _NOT_FOUND.search(said)):
        return 127, f"command not found: {missing[1]}"
    plain = {"Error": f"exit status {code}", "DeadlineExceeded": TIMED_OUT}
    return code, plain.get(reason) or (f"{reason}: {said[:200]}" if said else reason)


@lru_cache(maxsize=256)
def _instant(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
