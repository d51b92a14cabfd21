"""What a pod's owner does once the pod is gone, and so how it can be taken off its node."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from shunter.formats.kubernetes import Json, kinds
from shunter.formats.kubernetes.annotations import PREFIX
from shunter.formats.kubernetes.gang_markers import BATCH, KUEUE, RAY_ROLE
from shunter.formats.kubernetes.kinds import Kind
from shunter.formats.kubernetes.pods import PodInfo

TRACKING = f"{BATCH}job-tracking"
"""The finalizer of the pods that a Job has yet to count as succeeded or failed."""
SUSPENDED_BY = f"{PREFIX}suspended-by"
"""A label with the scheduler's name, for as long as it has an owner suspended."""

_JOB_CONTROLLER = "kubernetes.io/job-controller"


class Owner(NamedTuple):
    """An object's controller."""

    kind: Kind | None
    """None for one that Shunter does not know."""
    kind_name: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"the {self.kind_name} {self.name}"


class Means(Enum):
    """How one pod is taken off its node, so that it comes back."""

    EVICT = auto()
    UNTRACK = auto()
    """As a Job's controller removes a pod: its finalizer first, so that no limit counts it."""
    COPY = auto()


Lineage = Sequence[tuple[Owner, Json | None]]
"""A pod's controller, that one's, and so on. Only the objects that can matter have been read."""


def controller_of(metadata: Json) -> Owner | None:
    for each in metadata.get("ownerReferences") or ():
        if each.get("controller"):
            return Owner(kinds.kind_of(each), each["kind"], each["name"], each["uid"])
    return None


def is_read(owner: Owner) -> bool:
    return owner.kind in (*kinds.SUSPENDABLE, kinds.RAY_CLUSTER)


def why_irreplaceable(pod: PodInfo, owner: Owner | None) -> str:
    """As far as the pod itself shows."""
    if owner and not owner.kind:
        return f"Shunter does not know whether {owner} would make its pods again"
    if not owner and pod.demand.labels.get(f"{KUEUE}managed") == "true":
        return "Kueue would delete a copy of its pod, and makes none itself"
    if not (owner or pod.declared.preemptible):
        return f"its pod has no controller, and without {PREFIX}preemptible it is not copied"
    if owner and owner.kind in kinds.KUBEFLOW and owner.kind != kinds.MPI_JOB and _is_kueues(pod):
        return f"an eviction could end {owner}, and Kueue would undo a suspension"
    return ""


def suspendable(pods: Sequence[PodInfo], lineages: Sequence[Lineage]) -> tuple[Owner, Json] | None:
    """The one object above all these pods, if suspending it would hold. A parent undoes that."""
    tops = [
        [each for each in lineage if each[0].kind != kinds.CRON_JOB][-1:] for lineage in lineages
    ]
    if not all(tops) or len({top[0][0] for top in tops}) > 1 or any(map(_is_kueues, pods)):
        return None
    jobs = (thing for each in lineages for it, thing in each if thing and it.kind == kinds.JOB)
    if any(map(_is_winding_down, jobs)):
        return None
    owner, thing = tops[0][0]
    if not (thing and owner.kind and owner.kind.suspend):
        return None
    spec, labels = thing.get("spec") or {}, thing["metadata"].get("labels") or {}
    if any(name.startswith(KUEUE) for name in labels) or _is_managed_elsewhere(spec):
        return None
    if owner.kind == kinds.RAY_JOB and (
        spec.get("clusterSelector") or not spec.get("shutdownAfterJobFinishes")
    ):
        return None
    return (owner, thing) if owner.kind == kinds.JOB or all(pod.gang for pod in pods) else None


def is_suspended(kind: Kind, thing: Json) -> bool:
    *parents, name = kind.suspend
    for parent in parents:
        thing = thing.get(parent) or {}
    return bool(thing.get(name))


def suspension(kind: Kind, thing: Json, by: str | None) -> Json:
    """A merge patch that suspends it, or without a name resumes it."""
    change: Json | bool = by is not None
    for name in reversed(kind.suspend):
        change = {name: change}
    assert isinstance(change, dict)
    return change | {"metadata": {"uid": thing["metadata"]["uid"], "labels": {SUSPENDED_BY: by}}}


def means_for(pod: PodInfo, lineage: Lineage) -> Means:
    """For a pod whose owner is not to be suspended. Raises ValueError if it would not come back."""
    if cause := why_irreplaceable(pod, lineage[0][0] if lineage else None):
        raise ValueError(cause)
    if not lineage:
        return Means.COPY
    owner, thing = lineage[0]
    if is_read(owner) and not thing:
        raise ValueError(f"{owner} does not exist")
    if thing and owner.kind == kinds.JOB:
        if _is_winding_down(thing) or _is_managed_elsewhere(thing["spec"]):
            raise ValueError(f"{owner} would not make its pod again")
        return Means.UNTRACK
    is_head = owner.kind == kinds.RAY_CLUSTER and pod.demand.labels.get(RAY_ROLE) == "head"
    if is_head and lineage[1:]:
        raise ValueError(f"{lineage[1][0]} would fail without its head, and cannot be suspended")
    if owner.kind in (kinds.STATEFUL_SET, kinds.REPLICA_SET, kinds.RAY_CLUSTER, kinds.MPI_JOB):
        return Means.EVICT
    raise ValueError(f"an eviction could end {owner}, which cannot be suspended")


def _is_winding_down(job: Json) -> bool:
    """A Job without `completions` makes no more pods once one has succeeded."""
    return not job["spec"].get("completions") and bool(job.get("status", {}).get("succeeded"))


def _is_kueues(pod: PodInfo) -> bool:
    return f"{KUEUE}podset" in pod.demand.labels or f"{KUEUE}queue-name" in pod.demand.labels


def _is_managed_elsewhere(spec: Json) -> bool:
    manager = spec.get("managedBy") or _JOB_CONTROLLER
    return not manager.startswith(("kubernetes.io/", "jobset.", "trainer.", "ray.io/"))
