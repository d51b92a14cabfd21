"""Stand-ins for operators that cannot be installed here. Each does only what the tests lean on.

What they do is taken from the source of Kueue 0.19, JobSet, Kubeflow Trainer and its training
operator, LeaderWorkerSet and KubeRay. The Jobs and StatefulSets that they make are real.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from threading import Event, Thread

from tests.engines.kubernetes.api import UNREACHABLE, RefusedError, has_ended, pod_path
from tests.engines.kubernetes.cluster import JOBS, PODS, STATEFUL_SETS, Site
from tests.engines.kubernetes.control_plane import ControlPlane

KUEUE, JOBSET, LWS = "kueue.x-k8s.io/", "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"
KINDS = {
    "JobSet": ("jobset.x-k8s.io", "v1alpha2"),
    "Workload": ("kueue.x-k8s.io", "v1beta2"),
    "TrainJob": ("trainer.kubeflow.org", "v1alpha1"),
    "PyTorchJob": ("kubeflow.org", "v1"),
    "LeaderWorkerSet": ("leaderworkerset.x-k8s.io", "v1"),
    "RayCluster": ("ray.io", "v1"),
    "RayJob": ("ray.io", "v1"),
    "Workflow": ("argoproj.io", "v1alpha1"),
}


def define(plane: ControlPlane, group: str, version: str, kind: str) -> str:
    """A custom resource without a schema. Gives the path of those in the default namespace."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": plural, "kind": kind},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    definitions, name = (
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        f"{plural}.{group}",
    )
    if not plane.api.find(f"{definitions}/{name}"):
        plane.api.create(definitions, {"metadata": {"name": name}, "spec": spec})
    plane.await_path(path := f"/apis/{group}/{version}/namespaces/default/{plural}")
    return path


def create(site: Site, kind: str, name: str, spec: dict, **metadata) -> dict:
    """It is deleted when the test ends."""
    group, version = KINDS[kind]
    path = define(site.plane, group, version, kind)
    body = {"apiVersion": f"{group}/{version}", "kind": kind, "spec": spec}
    site.callback(site.api.delete, f"{path}/{name}")
    return site.api.create(path, body | {"metadata": {"name": name, **metadata}})


def path_of(thing: dict) -> str:
    plural = f"{thing['kind'].lower()}s"
    return f"/apis/{thing['apiVersion']}/namespaces/default/{plural}/{thing['metadata']['name']}"


def owned_by(owner: dict) -> list[dict]:
    reference = {"apiVersion": owner.get("apiVersion", "v1"), "kind": owner.get("kind", "Pod")}
    return [
        reference | {it: owner["metadata"][it] for it in ("name", "uid")} | {"controller": True}
    ]


def marked(template: dict, name: str = "", labels=(), annotations=(), owner=None) -> dict:
    made = deepcopy(template)
    made["metadata"]["labels"] |= dict(labels)
    made["metadata"]["annotations"] |= dict(annotations)
    made["metadata"] |= {"name": name, "ownerReferences": owned_by(owner) if owner else []}
    return made


def stateful_set(name: str, replicas: int, template: dict, **spec) -> dict:
    template = marked(template, labels={"set": name})
    template["spec"]["restartPolicy"] = "Always"
    own = {"replicas": replicas, "selector": {"matchLabels": {"set": name}}, "template": template}
    return {"metadata": {"name": name}, "spec": own | spec}


def is_ready(pod: dict | None) -> bool:
    return (
        bool(pod)
        and pod["status"]["phase"] == "Running"
        and "deletionTimestamp" not in pod["metadata"]
    )


def keep_reconciling(site: Site, step: Callable[[], None]) -> None:
    closing, errors = Event(), []

    def loop():
        try:
            while not closing.wait(0.1):
                with suppress(RefusedError, *UNREACHABLE):
                    step()
        except Exception as error:
            errors.append(error)

    def close():
        closing.set()
        thread.join()
        assert errors == []

    (thread := Thread(target=loop, daemon=True)).start()
    site.callback(close)


def _follow_suspension(site: Site, parent: dict, path: str) -> dict:
    """A parent sets its child's field to its own, whoever has changed it."""
    child, wanted = site.api.get(path), parent["spec"].get("suspend", False)
    if child["spec"].get("suspend", False) != wanted:
        return site.api.patch(path, {"spec": {"suspend": wanted}})
    return child


def run_train_job(site: Site, name: str, replicated_jobs: list[dict]) -> dict:
    """A TrainJob and its JobSet, whose jobs are made when those that they depend on are ready."""
    train_job = create(site, "TrainJob", name, {"suspend": False})
    spec = {"replicatedJobs": replicated_jobs}
    jobset = create(site, "JobSet", name, spec, ownerReferences=owned_by(train_job))

    def are_ready(job: str) -> bool:
        found = site.api.find(f"{JOBS}/{name}-{job}-0")
        return bool(found) and found["status"].get("ready") == found["spec"]["parallelism"]

    def step():
        current = _follow_suspension(site, site.api.get(path_of(train_job)), path_of(jobset))
        is_suspended = current["spec"].get("suspend")
        for each in replicated_jobs:
            path = f"{JOBS}/{name}-{each['name']}-0"
            is_due = all(are_ready(it["name"]) for it in each.get("dependsOn", ()))
            if site.api.find(path):
                if is_suspended or is_due:
                    _follow_suspension(site, current, path)
            elif is_due and not is_suspended:
                marks = {
                    "jobset-name": name,
                    "jobset-uid": jobset["metadata"]["uid"],
                    "job-index": "0",
                }
                marks |= {"replicatedjob-name": each["name"], "restart-attempt": "0"}
                marks = {JOBSET + key: value for key, value in marks.items()}
                spec = each["template"]["spec"]
                template = marked(spec["template"], labels=marks, annotations=marks)
                template["spec"]["restartPolicy"] = "OnFailure"
                metadata = {"name": path.rpartition("/")[2], "ownerReferences": owned_by(jobset)}
                metadata["labels"] = marks
                site.api.create(JOBS, {"metadata": metadata, "spec": spec | {"template": template}})

    keep_reconciling(site, step)
    return train_job


def run_pytorch_job(site: Site, name: str, template: dict, workers: int) -> Callable[[], bool]:
    """Gives a test of whether it has ended: by its master's success, or by a terminating pod."""
    roles = {"Master": {"replicas": 1}, "Worker": {"replicas": workers}}
    job = create(site, "PyTorchJob", name, {"pytorchReplicaSpecs": roles, "runPolicy": {}})
    ended = Event()

    def step():
        pods = {each["metadata"]["name"]: each for each in site.pods(name)}
        if site.api.get(path_of(job))["spec"]["runPolicy"].get("suspend"):
            for each in pods.values():
                site.api.delete(pod_path(each))
            return
        master = pods.get(f"{name}-master-0")
        has_failed = any("deletionTimestamp" in each["metadata"] for each in pods.values())
        if has_failed or (master and master["status"]["phase"] == "Succeeded"):
            ended.set()
        for role, each in () if ended.is_set() else roles.items():
            for at in range(each["replicas"]):
                marks = {"job-name": name, "replica-type": role.lower(), "replica-index": str(at)}
                labels = {f"training.kubeflow.org/{key}": value for key, value in marks.items()}
                if (own := f"{name}-{role.lower()}-{at}") not in pods:
                    site.api.create(PODS, marked(template, own, labels, owner=job))

    keep_reconciling(site, step)
    return ended.is_set


def run_leader_worker_set(site: Site, name: str, template: dict, size: int, startup: str) -> None:
    """Of one group. The workers' StatefulSet belongs to the leader's pod."""
    pods = {"size": size, "workerTemplate": template, "restartPolicy": "RecreateGroupOnPodRestart"}
    spec = {"replicas": 1, "startupPolicy": startup, "leaderWorkerTemplate": pods}
    owner = create(site, "LeaderWorkerSet", name, spec)
    labels, notes = {f"{LWS}name": name, f"{LWS}group-index": "0"}, {f"{LWS}size": str(size)}
    member = marked(template, labels=labels, annotations=notes)

    def add(body: dict, owner: dict):
        body["metadata"]["ownerReferences"] = owned_by(owner)
        site.api.create(STATEFUL_SETS, body)

    def step():
        leader = site.pod(f"{name}-0")
        is_due = is_ready(leader) if startup == "LeaderReady" else leader
        if is_due and not site.api.find(f"{STATEFUL_SETS}/{name}-0"):
            more = {"podManagementPolicy": "Parallel", "ordinals": {"start": 1}}
            add(stateful_set(f"{name}-0", size - 1, member, **more), leader)

    leading = marked(member, labels={f"{LWS}worker-index": "0"})
    add(stateful_set(name, 1, leading, podManagementPolicy="Parallel"), owner)
    keep_reconciling(site, step)


def run_ray_cluster(site: Site, name: str, head: dict, worker: dict, workers: int, **metadata):
    group = {"groupName": "gpu", "replicas": workers, "minReplicas": 0, "maxReplicas": 2**31 - 1}
    cluster = create(site, "RayCluster", name, {"workerGroupSpecs": [group]}, **metadata)

    def step():
        for role, template, count in (("head", head, 1), ("worker", worker, workers)):
            if sum(not has_ended(it) for it in site.pods(f"{name}-{role}")) < count:
                labels = {"ray.io/cluster": name, "ray.io/node-type": role}
                made = marked(template, labels=labels, owner=cluster)
                made["metadata"]["generateName"] = f"{name}-{role}-"
                site.api.create(PODS, made)

    keep_reconciling(site, step)


def under_kueue(template: dict, group: str, size: int, **annotations) -> dict:
    """A member of a pod group, as Kueue's webhook leaves it."""
    labels = {"queue-name": "user-queue", "pod-group-name": group, "managed": "true"}
    notes = {"pod-group-total-count": str(size)} | annotations
    made = marked(
        template,
        template["metadata"]["name"],
        {KUEUE + key: value for key, value in labels.items()},
        {KUEUE + key.replace("_", "-"): value for key, value in notes.items()},
    )
    made["spec"]["schedulingGates"] = [{"name": f"{KUEUE}admission"}]
    return made


def run_kueue(site: Site) -> None:
    """With quota for everything. It deletes a group's excess pods, and keeps its Jobs running."""

    def step():
        for job in site.api.items(JOBS):
            if f"{KUEUE}queue-name" in job["metadata"].get("labels", {}) and job["spec"]["suspend"]:
                labels = {f"{KUEUE}podset": "main"} if not job["status"].get("startTime") else {}
                change = {"suspend": False, "template": {"metadata": {"labels": labels}}}
                site.api.patch(f"{JOBS}/{job['metadata']['name']}", {"spec": change})
        groups = {}
        for pod in sorted(site.pods(), key=lambda it: bool(it["spec"].get("schedulingGates"))):
            labels = pod["metadata"].get("labels", {})
            if f"{KUEUE}managed" in labels and "deletionTimestamp" not in pod["metadata"]:
                groups.setdefault(labels[f"{KUEUE}pod-group-name"], []).append(pod)
        for pods in groups.values():
            notes = pods[0]["metadata"]["annotations"]
            size = int(notes[f"{KUEUE}pod-group-total-count"])
            for excess in pods[size:]:
                site.api.delete(pod_path(excess))
            if len(pods) >= size or notes.get(f"{KUEUE}pod-group-fast-admission") == "true":
                for pod in (it for it in pods[:size] if it["spec"].get("schedulingGates")):
                    site.api.patch(pod_path(pod), {"spec": {"schedulingGates": None}})

    keep_reconciling(site, step)
