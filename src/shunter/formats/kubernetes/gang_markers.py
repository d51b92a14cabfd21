"""Which pods start together, how many they are, and in what order they rank."""

from collections.abc import Mapping
from typing import NamedTuple

from shunter.formats.kubernetes import Json, first_set
from shunter.formats.kubernetes.annotations import Annotations
from shunter.formats.text.values import parse_positive_count

_KUEUE, _JOBSET = "kueue.x-k8s.io/", "jobset.sigs.k8s.io/"
_KUBEFLOW, _BATCH = "training.kubeflow.org/", "batch.kubernetes.io/"
_VOLCANO_SIZE = "scheduling.volcano.sh/group-min-member"
_KUBEFLOW_KINDS = ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")
_LEADING_ROLES = ("launcher", "master", "chief", "driver", "leader")


class Source(NamedTuple):
    """A kind of object that states a gang's size."""

    api_version: str
    kind: str
    plural: str


COSCHEDULING = Source("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")
VOLCANO = Source("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
JOBSET = Source("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
JOB = Source("batch/v1", "Job", "jobs")

Rank = tuple[int, str, int, int, str]


class Gang(NamedTuple):
    """The group that a pod says it belongs to."""

    key: str
    """The same for all its members, and for no other pod in the cluster."""
    name: str
    """Also that of the `source` object, in the pods' namespace."""
    size: int | None = None
    """If the pod itself says. Otherwise give the `source` object to `gang_size`."""
    source: Source | None = None


def read_gang(metadata: Json, declared: Annotations) -> Gang | None:
    """A marker that names a group wins over the pod's owner. Raises ValueError."""
    marks = _marks(metadata)

    def gang(system: str, name: str, source: Source | None, size_mark: str = "") -> Gang:
        size = None
        if size_mark in marks or not source:
            try:
                size = parse_positive_count(marks.get(size_mark, ""))
            except ValueError as error:
                raise ValueError(f"the annotation {size_mark}: {error}") from None
        return Gang(f"{metadata.get('namespace', 'default')}/{system}/{name}", name, size, source)

    if declared.gang is False:
        return None
    if name := marks.get(f"{_KUEUE}pod-group-name"):
        return gang("kueue", name, None, f"{_KUEUE}pod-group-total-count")
    if name := marks.get("scheduling.x-k8s.io/pod-group"):
        return gang("coscheduling", name, COSCHEDULING)
    if name := marks.get("scheduling.k8s.io/group-name"):
        return gang("volcano", name, VOLCANO, _VOLCANO_SIZE)
    if "pod-group-name" in marks:
        raise ValueError(
            "Shunter does not support KAI's gang marker, the annotation pod-group-name"
        )
    if name := marks.get(f"{_JOBSET}jobset-name"):
        if _is_initializer(marks.get(f"{_JOBSET}replicatedjob-name", "")):
            return None
        return gang(f"jobset.{marks.get(f'{_JOBSET}restart-attempt', '0')}", name, JOBSET)
    for owner in metadata.get("ownerReferences") or ():
        kind, version = owner["kind"], owner["apiVersion"]
        if kind in _KUBEFLOW_KINDS and version.startswith("kubeflow.org/"):
            return gang(kind.lower(), owner["name"], Source(version, kind, f"{kind.lower()}s"))
    if name := marks.get(f"{_KUBEFLOW}job-name"):
        # The MPI operator's launcher is owned by a Job, which the MPIJob owns.
        if marks.get(f"{_KUBEFLOW}operator-name") == "mpi-operator":
            return gang("mpijob", name, Source("kubeflow.org/v2beta1", "MPIJob", "mpijobs"))
        raise ValueError(f"the label {_KUBEFLOW}job-name is set, but no Kubeflow job owns the pod")
    if declared.gang:
        if (name := marks.get(f"{_BATCH}job-name")) and f"{_BATCH}job-completion-index" in marks:
            return gang("job", name, JOB)
        raise ValueError("the annotation shunter/gang needs an Indexed Job or a pod group")
    return None


def read_rank(metadata: Json, declared: Annotations) -> Rank:
    """Sorts the leader first, then role by role and by index."""
    marks = _marks(metadata)
    role = first_set(marks, f"{_KUBEFLOW}replica-type", f"{_JOBSET}replicatedjob-name")
    role = (role or first_set(marks, f"{_KUBEFLOW}job-role", "volcano.sh/task-spec")).lower()
    name = metadata["name"]
    index = first_set(
        marks,
        f"{_KUEUE}pod-group-pod-index",
        f"{_KUBEFLOW}replica-index",
        f"{_BATCH}job-completion-index",
        "volcano.sh/task-index",
    )
    if declared.rank is not None:
        return -1, "", 0, declared.rank, name
    job, pod = _index(marks.get(f"{_JOBSET}job-index", "")), _index(index or name.split("-")[-1])
    return role not in _LEADING_ROLES, role, job, pod, name


def gang_size(gang: Gang, source: Json | None) -> int:
    """How many pods must be there before any starts. Raises ValueError with why they wait."""
    if gang.size or not gang.source:
        return gang.size or 1
    what = f"the {gang.source.kind} {gang.name} ({gang.source.api_version})"
    if source is None:
        raise ValueError(f"{what} does not exist")
    try:
        spec = source.get("spec") or {}
        if gang.source in (COSCHEDULING, VOLCANO):
            size = spec.get("minMember") or 1
        elif gang.source == JOB:
            size = _pods_at_once(spec)
        else:
            size = _jobset_size(spec) if gang.source == JOBSET else _kubeflow_size(spec)
        return parse_positive_count(str(size))
    except (AttributeError, KeyError, TypeError, ValueError):
        # A custom resource is only as well checked as its definition.
        raise ValueError(f"{what} does not say how many pods it has") from None


def _pods_at_once(job: Json) -> int:
    parallelism = job.get("parallelism", 1)
    return int(min(parallelism, job.get("completions") or parallelism))


def _jobset_size(spec: Json) -> int:
    jobs = [job for job in spec["replicatedJobs"] if not _is_initializer(job.get("name", ""))]
    awaited = [each["name"] for job in jobs for each in job.get("dependsOn") or ()]
    in_order = (spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"
    if (in_order and jobs[1:]) or not all(map(_is_initializer, awaited)):
        # Later jobs' pods are not created until earlier ones run, so to await them is to deadlock.
        return 1
    return sum(job.get("replicas", 1) * _pods_at_once(job["template"]["spec"]) for job in jobs)


def _is_initializer(replicated_job: str) -> bool:
    """Kubeflow Trainer's, which fetch data and have ended before the training pods are made."""
    return replicated_job in ("dataset-initializer", "model-initializer", "initializer")


def _kubeflow_size(spec: Json) -> int:
    policy = (spec.get("runPolicy") or {}).get("schedulingPolicy") or {}
    (roles,) = (value for key, value in spec.items() if key.endswith("ReplicaSpecs"))
    if spec.get("launcherCreationPolicy") == "WaitForWorkersReady":
        roles = {role: each for role, each in roles.items() if role != "Launcher"}
    total = sum(each.get("replicas", 1) for each in roles.values())
    return int(min(total, policy.get("minAvailable") or total))


def _marks(metadata: Json) -> Mapping[str, str]:
    return {**(metadata.get("annotations") or {}), **(metadata.get("labels") or {})}


def _index(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0
