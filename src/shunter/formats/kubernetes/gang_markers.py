"""Which pods start together, and in what order they rank."""

from collections.abc import Mapping
from typing import NamedTuple

from shunter.formats.kubernetes import Json, first_set, kinds
from shunter.formats.kubernetes.annotations import Annotations
from shunter.formats.kubernetes.kinds import Kind
from shunter.formats.text.values import parse_positive_count

KUEUE, LWS, JOBSET = "kueue.x-k8s.io/", "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"
BATCH, RAY_ROLE = "batch.kubernetes.io/", "ray.io/node-type"

_KUBEFLOW = "training.kubeflow.org/"
_VOLCANO_SIZE = "scheduling.volcano.sh/group-min-member"
_LEADING_ROLES = ("launcher", "master", "chief", "driver", "leader", "head")

Rank = tuple[int, str, int, int, str]


class Gang(NamedTuple):
    """The group that a pod says it belongs to."""

    key: str
    """The same for all its members, and for those of a later object with the same name."""
    name: str
    """Also that of the `source` object, in the pods' namespace."""
    size: int | None = None
    """If the pod itself says."""
    source: Kind | None = None
    """Of the object that says more."""
    uid: str = ""
    """That object's, if all the members know it."""
    part: str = ""
    """Its own, among those that the object describes."""
    is_staged: bool = False
    """Whether the other members may be made only once the first is on a node."""


def read_gang(pod: Json, declared: Annotations) -> Gang | None:
    """A marker that names a group wins over the pod's owner. Raises ValueError."""
    if declared.gang is False:
        return None
    metadata = pod["metadata"]
    marks = _marks(metadata)
    gang = _in_group(marks, pod["spec"]) or _of_owner(marks, metadata.get("ownerReferences") or [])
    if declared.gang and not gang:
        if not (
            (name := marks.get(f"{BATCH}job-name")) and f"{BATCH}job-completion-index" in marks
        ):
            raise ValueError("the annotation shunter/gang needs an Indexed Job or a pod group")
        gang = Gang(f"job/{name}", name, None, kinds.JOB, marks.get(f"{BATCH}controller-uid", ""))
    if gang and gang.source == kinds.JOBSET and is_initializer(gang.part):
        return None
    return gang and gang._replace(key=f"{metadata.get('namespace', 'default')}/{gang.key}")


def _in_group(marks: Mapping[str, str], spec: Json) -> Gang | None:
    # It comes first, as Kueue's marker on the same pods does not say when they are made.
    if name := marks.get(f"{LWS}name"):
        key = f"lws/{name}/{marks.get(f'{LWS}group-index', '')}"
        is_staged = f"{LWS}exclusive-topology" in marks
        return Gang(
            key, name, _size(marks, f"{LWS}size"), kinds.LEADER_WORKER_SET, "", "", is_staged
        )
    if name := marks.get(f"{KUEUE}pod-group-name"):
        size = _size(marks, f"{KUEUE}pod-group-total-count")
        is_staged = marks.get(f"{KUEUE}pod-group-fast-admission") == "true"
        return Gang(f"kueue/{name}", name, size, is_staged=is_staged)
    if name := (spec.get("schedulingGroup") or {}).get("podGroupName"):
        return Gang(f"podgroup/{name}", name, None, kinds.POD_GROUP)
    if group := spec.get("workloadRef"):
        name, part = group.get("name", ""), group.get("podGroup", "")
        key = f"workload/{name}/{part}/{group.get('podGroupReplicaKey', '')}"
        return Gang(key, name, None, kinds.WORKLOAD, part=part)
    if name := marks.get("scheduling.x-k8s.io/pod-group"):
        return Gang(f"coscheduling/{name}", name, None, kinds.COSCHEDULING)
    if name := marks.get("scheduling.k8s.io/group-name"):
        if _VOLCANO_SIZE in marks:
            return Gang(f"volcano/{name}", name, _size(marks, _VOLCANO_SIZE))
        return Gang(f"volcano/{name}", name, None, kinds.VOLCANO)
    if "pod-group-name" in marks:
        raise ValueError(
            "Shunter does not support KAI's gang marker, the annotation pod-group-name"
        )
    return None


def _of_owner(marks: Mapping[str, str], owners: list[Json]) -> Gang | None:
    if name := marks.get(f"{JOBSET}jobset-name"):
        return Gang(
            f"jobset.{marks.get(f'{JOBSET}restart-attempt', '0')}/{name}",
            name,
            source=kinds.JOBSET,
            uid=marks.get(f"{JOBSET}jobset-uid", ""),
            part=marks.get(f"{JOBSET}replicatedjob-name", ""),
        )
    for owner in owners:
        kind = kinds.kind_of(owner)
        if kind and kind in (*kinds.KUBEFLOW, kinds.RAY_CLUSTER):
            # The MPI operator's launcher is owned by a Job, and so does not know the uid.
            uid = "" if kind == kinds.MPI_JOB else owner.get("uid", "")
            return Gang(f"{kind.name.lower()}/{owner['name']}", owner["name"], None, kind, uid)
    if name := marks.get(f"{_KUBEFLOW}job-name"):
        if marks.get(f"{_KUBEFLOW}operator-name") == "mpi-operator":
            return Gang(f"mpijob/{name}", name, None, kinds.MPI_JOB)
        raise ValueError(f"the label {_KUBEFLOW}job-name is set, but no Kubeflow job owns the pod")
    return None


def read_rank(metadata: Json, declared: Annotations) -> Rank:
    """Sorts the leader first, then role by role and by index."""
    name = metadata["name"]
    if declared.rank is not None:
        return -1, "", 0, declared.rank, name
    marks = _marks(metadata)
    roles = (f"{_KUBEFLOW}replica-type", f"{JOBSET}replicatedjob-name", f"{_KUBEFLOW}job-role")
    role = first_set(marks, *roles, "volcano.sh/task-spec", RAY_ROLE).lower()
    index = first_set(
        marks,
        f"{LWS}worker-index",
        f"{KUEUE}pod-group-pod-index",
        f"{_KUBEFLOW}replica-index",
        f"{BATCH}job-completion-index",
        "volcano.sh/task-index",
    )
    job, pod = _index(marks.get(f"{JOBSET}job-index", "")), _index(index or name.split("-")[-1])
    return role not in _LEADING_ROLES, role, job, pod, name


def is_initializer(replicated_job: str) -> bool:
    """Kubeflow Trainer's, which fetch data and have ended before the training pods are made."""
    return replicated_job in ("dataset-initializer", "model-initializer", "initializer")


def _size(marks: Mapping[str, str], name: str) -> int:
    try:
        return parse_positive_count(marks.get(name, ""))
    except ValueError as error:
        raise ValueError(f"the annotation {name}: {error}") from None


def _marks(metadata: Json) -> Mapping[str, str]:
    return {**(metadata.get("annotations") or {}), **(metadata.get("labels") or {})}


def _index(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0
