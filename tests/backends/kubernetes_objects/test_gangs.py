import random
from collections import Counter

import pytest

from shunter.formats.kubernetes.gang_markers import gang_size
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.formats.kubernetes.pods import read_pod
from shunter.formats.kubernetes.shapes import shape_of
from shunter.state.capacity import Capacity
from tests.backends.kubernetes_objects.made import (
    GPU,
    fleet,
    in_rank_order,
    node,
    pod,
    shape,
    taint,
)

KUEUE, JOBSET = "kueue.x-k8s.io/pod-group-", "jobset.sigs.k8s.io/"
KUBEFLOW, BATCH = "training.kubeflow.org/", "batch.kubernetes.io/"
INDEXED = {f"{BATCH}job-name": "g", f"{BATCH}job-completion-index": "0"}
TWO_BY_THREE = {"replicas": 2, "template": {"spec": {"parallelism": 3}}}
MPI = {f"{KUBEFLOW}job-name": "g", f"{KUBEFLOW}operator-name": "mpi-operator"}
MPI_SPEC = {"mpiReplicaSpecs": {"Launcher": {}, "Worker": {"replicas": 4}}}
VOLCANO = {"scheduling.k8s.io/group-name": "g"}
TWO_NODES = fleet(node("a"), node("b"))


def assign(nodes, *pods):
    planned = shape(nodes, *pods)
    (config,) = planned.configs
    return planned.assign(config.kind, Capacity(nodes.cluster).find(config), nodes, Occupancy())


def workers(count, **changes):
    return [pod(f"w-{index}", **changes) for index in range(count)]


@pytest.mark.parametrize(
    ("marks", "spec", "size"),
    [
        ({f"{KUEUE}name": "g", f"{KUEUE}total-count": "5"}, None, 5),
        ({"scheduling.x-k8s.io/pod-group": "g", f"{JOBSET}jobset-name": "j"}, {"minMember": 3}, 3),
        (VOLCANO, {"minMember": 2}, 2),
        (VOLCANO | {"scheduling.volcano.sh/group-min-member": "4"}, None, 4),
        ({f"{JOBSET}jobset-name": "g"}, {"replicatedJobs": [TWO_BY_THREE] * 2}, 12),
        (MPI, MPI_SPEC, 5),
        (MPI, MPI_SPEC | {"launcherCreationPolicy": "WaitForWorkersReady"}, 4),
        (INDEXED | {"shunter/gang": "true"}, {"parallelism": 8, "completions": 6}, 6),
    ],
)
def test_each_marker_gives_a_gang_and_its_size(marks, spec, size):
    gang = read_pod(pod(annotations=marks)).gang
    assert (gang.name, gang_size(gang, spec and {"spec": spec})) == ("g", size)


def test_a_kubeflow_job_is_found_through_its_pods_owner():
    owned = pod(labels={f"{KUBEFLOW}job-name": "g"})
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "g"}
    owned["metadata"]["ownerReferences"] = [owner]
    gang = read_pod(owned).gang
    spec = {"pytorchReplicaSpecs": {"Master": {"replicas": 1}, "Worker": {"replicas": 3}}}
    assert (gang.source.plural, gang_size(gang, {"spec": spec})) == ("pytorchjobs", 4)
    with pytest.raises(ValueError, match=r"PyTorchJob g .* does not exist"):
        gang_size(gang, None)
    with pytest.raises(ValueError, match="does not say how many"):
        gang_size(gang, {"spec": {"pytorchReplicaSpecs": 3}})


def test_a_jobset_does_not_await_pods_that_come_only_later():
    def size(first):
        jobs = [{"name": first}, {"name": "node", "dependsOn": [{"name": first}]}]
        spec = {"replicatedJobs": [TWO_BY_THREE | job for job in jobs]}
        return gang_size(member("node").gang, {"spec": spec})

    def member(job):
        return read_pod(
            pod(labels={f"{JOBSET}jobset-name": "g", f"{JOBSET}replicatedjob-name": job})
        )

    assert (size("dataset-initializer"), size("driver")) == (6, 1)
    assert member("dataset-initializer").gang is None


def test_what_is_no_gang():
    assert read_pod(pod(labels=INDEXED)).gang is None
    assert read_pod(pod(annotations=VOLCANO | {"shunter/gang": "false"})).gang is None
    assert f"{KUEUE}total-count" in read_pod(pod(labels={f"{KUEUE}name": "g"})).faults[0]
    assert "KAI" in read_pod(pod(annotations={"pod-group-name": "g"})).faults[0]


def test_the_leader_ranks_first_and_indexes_are_numbers():
    def member(name, role, index):
        labels = {f"{KUBEFLOW}replica-type": role, f"{KUBEFLOW}replica-index": index}
        return read_pod(pod(name, labels=labels))

    members = [member("a", "worker", "10"), member("b", "worker", "2"), member("c", "master", "0")]
    assert [each.name for each in in_rank_order(members)] == ["c", "b", "a"]


def test_members_share_nodes_in_rank_order():
    assert assign(TWO_NODES, *workers(4, gpus=2)) == ["a", "a", "b", "b"]
    assert assign(TWO_NODES, *workers(2)) == ["a", "a"]
    assert assign(TWO_NODES, *workers(2, ports=[{"hostPort": 80}])) == ["a", "b"]
    assert assign(TWO_NODES, *workers(2, annotations={"shunter/pods-per-node": "1"})) == ["a", "b"]
    assert assign(TWO_NODES, *workers(4, gpus=0, wants={"cpu": "8"})) == ["a", "a", "b", "b"]
    assert "5 pods" in shape(TWO_NODES, *workers(5, gpus=2)).cause


def test_members_of_unequal_size_fill_the_nodes():
    sizes = [3, 3, 1, 1]
    names = assign(TWO_NODES, *(pod(f"w-{at}", gpus) for at, gpus in enumerate(sizes)))
    assert names[0] != names[1] and names[2] != names[3]
    assert Counter(assign(fleet(node("a"), node("b", 8)), *workers(12))) == {"a": 4, "b": 8}


def test_a_launcher_rides_with_the_workers_or_goes_where_it_may():
    launcher = pod("l", gpus=0, labels={f"{KUBEFLOW}job-role": "launcher"})
    team = workers(2, gpus=4, tolerations=[{"operator": "Exists"}])
    assert assign(TWO_NODES, launcher, *team) == ["a", "a", "b"]
    tainted = [node(name, taints=[taint(GPU)]) for name in "ab"]
    assert assign(fleet(*tainted, node("cpu", 0)), launcher, *team) == ["cpu", "a", "b"]
    assert "taint nvidia.com/gpu" in shape(fleet(*tainted), launcher, *team).cause


def test_whatever_the_core_places_fits_every_node():
    rng, started = random.Random(0), 0
    for _ in range(300):
        nodes = fleet(*(node(f"n{at}", rng.choice([0, 2, 4, 8])) for at in range(5)))
        asks = [(rng.choice([0, 1, 1, 2, 4]), rng.randint(1, 20)) for _ in range(rng.randint(1, 6))]
        pods = [read_pod(pod(f"w-{at}", gpus, {"cpu": cpu})) for at, (gpus, cpu) in enumerate(asks)]
        planned = shape_of(pods, nodes)
        assert bool(planned.configs) != bool(planned.cause)
        for config in planned.configs:
            placement, gpus, cpus = Capacity(nodes.cluster).find(config), Counter(), Counter()
            try:
                names = planned.assign(config.kind, placement, nodes, Occupancy())
            except ValueError:
                assert planned.layout(config.kind).apart
                continue
            for name, ask in zip(names, asks, strict=True):
                gpus[name] += ask[0]
                cpus[name] += ask[1]
            assert +gpus == {f"n{at}": len(devices) for at, devices in placement if devices}
            assert max(cpus.values()) <= 32
            started += 1
    assert started > 200
