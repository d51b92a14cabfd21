"""What is kept of each pod. It is made on the watch's thread, and the JSON is then dropped."""

import re
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.annotations import PREFIX
from shunter.formats.kubernetes.pods import Demand, PodInfo, read_pod
from shunter.formats.kubernetes.workloads import Workload, read_workload

REPLACES = f"{PREFIX}replaces"
"""On a copy of a bare pod: the uid of the pod whose place it takes."""
FIRST_UID, FIRST_NAME = f"{PREFIX}first-uid", f"{PREFIX}first-name"
SUBMISSION = f"{PREFIX}submission"
"""On the pods of `submit --image`, with the next: the job, and how many pods its run has."""
SIZE = f"{PREFIX}run-size"
WHOLE = f"{PREFIX}gang-was-whole"
"""Once all its gang was bound. It holds the pod's own uid, so that it is void on a copy."""
TIMED_OUT = "exceeded its time limit"

_NOT_FOUND = re.compile(r'exec: "(.{1,200}?)": (executable file not found|stat .*no such file)')


class ForeignPod(NamedTuple):
    """Another scheduler's pod, while it holds part of a node."""

    node: str
    demand: Demand


class Pod(NamedTuple):
    """What is kept of a pod that names this scheduler."""

    info: PodInfo
    origin: str
    version: str
    created_s: float
    started_s: float
    ended_s: float | None
    controller: str
    """The uid of what would make it again. A bare pod has none."""
    is_terminating: bool
    exit_code: int
    """Once it has ended."""
    error: str
    replaces: str
    stated_size: int | None
    gang_was_whole: bool
    workload: Workload

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.info.namespace}/pods/{self.info.name}"

    @property
    def is_active(self) -> bool:
        return not (self.info.has_ended or self.is_terminating)

    def error_among(self, pods: int) -> str:
        return f"pod {self.info.name}: {self.error}" if self.error and pods > 1 else self.error

    @property
    def title(self) -> str:
        return f"{self.info.namespace}/{self.info.name}"


def view_pod(scheduler_name: str, pod: Json) -> Pod | ForeignPod | None:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    is_ours = spec.get("schedulerName") == scheduler_name
    if not (is_ours or spec.get("nodeName")):
        return None
    info = read_pod(pod)
    if not is_ours:
        return None if info.has_ended else ForeignPod(info.node, info.demand)
    notes, owners = metadata.get("annotations") or {}, metadata.get("ownerReferences") or ()
    if SUBMISSION in notes:
        origin = submission_origin(info.namespace, notes[SUBMISSION])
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
        next((owner["uid"] for owner in owners if owner.get("controller")), ""),
        "deletionTimestamp" in metadata,
        *_failure(status, ends),
        notes.get(REPLACES, ""),
        int(size) if size.isdecimal() and len(size) < 10 else None,
        notes.get(WHOLE) == info.uid,
        read_workload(pod),
    )


def own_origin(info: PodInfo, first_uid: str | None = None) -> str:
    """An origin begins with the namespace, so that no annotation reaches another team's job."""
    return f"{info.namespace}/pod/{(first_uid or info.uid)[:64]}"


def submission_origin(namespace: str, token: str) -> str:
    return f"{namespace}/submission/{token[:64]}"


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
