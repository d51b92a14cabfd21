"""Each marker of a gang, with the objects that its operator would make."""

import pytest

from tests.backends.processes import eventually
from tests.engines.kubernetes.auditor import gang_labels
from tests.engines.kubernetes.cluster import JOBS
from tests.engines.kubernetes.objects import indexed_job, job, kueue_gang, until
from tests.engines.kubernetes.operators import define

PAIR_OF_JOBS = [{"name": "w", "replicas": 2, "template": {"spec": {"parallelism": 1}}}]
ROLES = {"Master": {"replicas": 1}, "Worker": {"replicas": 1}}
SOURCES = {
    "coscheduling": ("scheduling.x-k8s.io", "v1alpha1", "PodGroup", {"minMember": 2}),
    "volcano": ("scheduling.volcano.sh", "v1beta1", "PodGroup", {"minMember": 2}),
    "jobset": ("jobset.x-k8s.io", "v1alpha2", "JobSet", {"replicatedJobs": PAIR_OF_JOBS}),
    "kubeflow": ("kubeflow.org", "v1", "PyTorchJob", {"pytorchReplicaSpecs": ROLES}),
}


@pytest.fixture
def markers(plane):
    """By system, the arguments of `pod` for a member of a gang of two."""
    made = {}
    for name, (group, version, kind, spec) in SOURCES.items():
        path = define(plane, group, version, kind)
        body = {"apiVersion": f"{group}/{version}", "kind": kind, "metadata": {"name": name}}
        made[name] = plane.api.create(path, body | {"spec": spec})
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "kubeflow"}
    marks = {
        "kueue": kueue_gang("kueue", 2),
        "coscheduling": {"labels": {"scheduling.x-k8s.io/pod-group": "coscheduling"}},
        "volcano": {"annotations": {"scheduling.k8s.io/group-name": "volcano"}},
        "jobset": {"labels": {"jobset.sigs.k8s.io/jobset-name": "jobset"}},
        "kubeflow": {
            "labels": {"training.kubeflow.org/job-name": "kubeflow"},
            "owners": [owner | {"uid": made["kubeflow"]["metadata"]["uid"]}],
        },
    }
    return {
        name: each | {"labels": each.get("labels", {}) | gang_labels(name, 2)}
        for name, each in marks.items()
    }


def test_a_gang_waits_for_all_its_members_and_for_room_for_all(site, serve, markers):
    for name in "ab":
        site.add_node(name)
    serve()
    site.add_pod("blocker", gpus=4, command=until("blocker"))
    site.await_pods("blocker", "Running")
    for name, marks in markers.items():
        site.add_pod(f"gang-{name}-0", gpus=4, **marks)
    for name in markers:
        site.await_reason(f"gang-{name}-0", "1 of its 2 pods")
    assert site.auditor.ever_bound("gang") == []

    for name, marks in markers.items():
        site.add_pod(f"gang-{name}-1", gpus=4, **marks)
    site.api.create(JOBS, indexed_job("gang-indexed", 2, gpus=4))
    for member in site.await_pods("gang", "Pending", 12):
        site.await_reason(member["metadata"]["name"], "")
    assert site.auditor.ever_bound("gang") == []

    site.finish("blocker")
    site.await_pods("gang", "Succeeded", 12)


def test_an_indexed_job_that_does_not_opt_in_is_a_sweep(site, serve):
    site.add_node("a", gpus=1)
    serve()
    site.api.create(JOBS, job("sweep", 3))
    assert len(site.await_pods("sweep", "Succeeded", 3)) == 3


def test_a_whole_gang_is_marked_so_for_a_later_leader(site, serve):
    site.add_node("a")
    serve()
    for n in range(2):
        site.add_pod(f"whole-{n}", command=until("whole"), **kueue_gang("whole", 2))

    def is_marked(pod):
        metadata = pod["metadata"]
        return metadata.get("annotations", {}).get("shunter/gang-was-whole") == metadata["uid"]

    site.await_pods("whole", "Running", 2)
    eventually(lambda: all(map(is_marked, site.pods("whole"))), every_s=0.1)
    site.finish("whole")
    site.await_pods("whole", "Succeeded", 2)
