import random
from collections import Counter

import pytest

from shunter.formats.kubernetes import fitting, kinds
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.formats.kubernetes.pods import read_pod
from shunter.formats.kubernetes.rosters import read_roster
from shunter.state.capacity import Capacity
from tests.backends.kubernetes_objects.made import (
    GPU,
    PRODUCT,
    REQUIRED,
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
CLIQUE = "nvidia.com/gpu.clique"
TWO_NODES = fleet(node("a"), node("b"))


def assign(nodes, *pods):
    (layout,) = shape(nodes, *pods).layouts
    homes = fitting.assign(layout, Capacity(nodes.cluster).find(layout.config), nodes, Occupancy())
    return [homes[at] for at in range(len(pods))]


def gang_size(gang, source):
    return read_roster(gang, source).size


def workers(count, **changes):
    return [pod(f"w-{index}", **changes) for index in range(count)]


@pytest.mark.parametrize(
    ("marks", "spec", "size"),
    [
        ({f"{KUEUE}name": "g", f"{KUEUE}total-count": "5"}, None, 5),
        ({"scheduling.x-k8s.io/pod-group": "g", f"{JOBSET}jobset-name": "j"}, {"minMember": 3}, 3),
        (VOLCANO, {"minMember": 2}, 2),
        (VOLCANO | {"scheduling.volcano.sh/group-min-member": "4"}, None, 4),
        (
            {f"{JOBSET}jobset-name": "g"},
            {"replicatedJobs": [TWO_BY_THREE | {"name": it} for it in "ab"]},
            12,
        ),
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
    assert (gang.source in kinds.KUBEFLOW, gang_size(gang, {"spec": spec})) == (True, 4)
    with pytest.raises(ValueError, match=r"PyTorchJob g .* does not exist"):
        gang_size(gang, None)
    with pytest.raises(ValueError, match="does not say how many"):
        gang_size(gang, {"spec": {"pytorchReplicaSpecs": 3}})


def jobset_member(job):
    return read_pod(pod(labels={f"{JOBSET}jobset-name": "g", f"{JOBSET}replicatedjob-name": job}))


def replicated(name, pods, gpus=1, **more):
    return {
        "name": name,
        "template": {"spec": {"parallelism": pods, "template": pod(gpus=gpus)}},
    } | more


def after(name, status):
    return [{"name": name, "status": status}]


NODES_THEN_LAUNCHER = [
    replicated("node", 3),
    replicated("launcher", 1, dependsOn=after("node", "Ready")),
]
PIPELINE = [replicated("prepare", 2), replicated("node", 4, dependsOn=after("prepare", "Complete"))]
EXCLUSIVE = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}}


@pytest.mark.parametrize(
    ("member", "jobs", "more", "first_and_size"),
    [
        ("node", NODES_THEN_LAUNCHER, {}, (3, 4)),
        (
            "node",
            [replicated("node", 3), replicated("l", 1, 0, dependsOn=after("node", "Ready"))],
            {},
            (3, 3),
        ),
        ("prepare", PIPELINE, {}, (2, 2)),
        ("node", PIPELINE, {}, (4, 4)),
        (
            "node",
            [
                replicated("model-initializer", 1),
                replicated("node", 2, dependsOn=after("model-initializer", "Complete")),
            ],
            {},
            (2, 2),
        ),
        ("node", [replicated("node", 4, replicas=2)], {"metadata": EXCLUSIVE}, (2, 8)),
    ],
)
def test_a_jobset_starts_with_its_first_pods_and_room_for_the_rest(
    member, jobs, more, first_and_size
):
    roster = read_roster(jobset_member(member).gang, {"spec": {"replicatedJobs": jobs}} | more)
    assert (roster.first, roster.size) == first_and_size
    assert jobset_member("dataset-initializer").gang is None


@pytest.mark.parametrize(
    ("spec", "source"),
    [
        (
            {"schedulingGroup": {"podGroupName": "g"}},
            {"schedulingPolicy": {"gang": {"minCount": 3}}},
        ),
        (
            {"workloadRef": {"name": "g", "podGroup": "workers"}},
            {
                "podGroups": [
                    {"name": "driver", "policy": {"basic": {}}},
                    {"name": "workers", "policy": {"gang": {"minCount": 3}}},
                ]
            },
        ),
    ],
)
def test_kubernetes_own_pod_groups(spec, source):
    read = read_pod(pod(**spec))
    assert (read.faults, gang_size(read.gang, {"spec": source})) == ((), 3)


@pytest.mark.parametrize(("autoscales", "size"), [(False, 1 + 3 * 2 + 1), (True, 1 + 2 + 1)])
def test_a_ray_cluster_is_its_head_and_the_workers_that_it_must_have(autoscales, size):
    head = pod()
    head["metadata"]["ownerReferences"] = [
        {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": "g"}
    ]
    groups = [
        {"replicas": 3, "minReplicas": 1, "maxReplicas": 5, "numOfHosts": 2},
        {"replicas": 0, "minReplicas": 1},
        {"replicas": 9, "minReplicas": 9, "suspend": True},
    ]
    spec = {"workerGroupSpecs": groups, "enableInTreeAutoscaling": autoscales}
    assert gang_size(read_pod(head).gang, {"spec": spec}) == size


def test_members_keep_to_their_own_selectors():
    racks = fleet(*(node(name, labels={"rack": name[0]}) for name in ("a1", "a2", "b1")))
    pods = [pod(f"w-{at}", 4, nodeSelector={"rack": rack}) for at, rack in enumerate("aba")]
    assert sorted(zip(assign(racks, *pods), "aba", strict=True)) == [
        ("a1", "a"),
        ("a2", "a"),
        ("b1", "b"),
    ]
    assert "4 pods" in shape(racks, *pods, pod("w-3", nodeSelector={"rack": "b"})).cause


def test_members_that_name_unlike_gpus_get_them():
    nodes = fleet(node("big"), node("small", product="Tesla-T4"))
    pods = [
        pod(f"w-{at}", nodeSelector={PRODUCT: it.labels[PRODUCT]})
        for at, it in enumerate(nodes.nodes)
    ]
    assert assign(nodes, *pods) == ["big", "small"]


def test_a_gang_takes_the_tightest_domain_that_holds_it():
    cliques = {"a1": "a", "b1": "b", "b2": "b", "c1": "c", "c2": "c", "c3": "c"}
    nodes = fleet(*(node(name, labels={CLIQUE: each}) for name, each in cliques.items()))
    term = {"topologyKey": CLIQUE, "labelSelector": {"matchLabels": {"job": "x"}}}
    marks = {"gpus": 4, "labels": {"job": "x"}, "affinity": {"podAffinity": {REQUIRED: [term]}}}
    assert sorted(assign(nodes, *workers(2, **marks))) == ["b1", "b2"]
    assert "within their rules" in shape(nodes, *workers(4, **marks)).cause


def near(job, key, name="podAffinity"):
    return {
        name: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"job": job}}}]}
    }


def test_each_job_of_a_gang_gets_a_rack_of_its_own():
    racks = fleet(*(node(name, labels={"rack": name[0]}) for name in ("a1", "a2", "b1", "b2")))
    pods = [
        pod(
            f"w-{at}",
            4,
            labels={"job": own},
            affinity=near(own, "rack") | near(other, "rack", "podAntiAffinity"),
        )
        for at, (own, other) in enumerate(["xy", "xy", "yx", "yx"])
    ]
    assert "".join(each[0] for each in assign(racks, *pods)) in ("aabb", "bbaa")


def test_workers_may_have_to_be_near_their_head():
    racks = fleet(node("a1", labels={"rack": "a"}), node("cpu", 0, labels={"rack": "b"}))
    head = pod("w-0", 0, labels={"job": "head"})
    assert assign(racks, head, pod("w-1", affinity=near("head", "rack"))) == ["a1", "a1"]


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
        pods = [pod(f"w-{at}", gpus, {"cpu": cpu}) for at, (gpus, cpu) in enumerate(asks)]
        planned = shape(nodes, *pods)
        assert bool(planned.configs) != bool(planned.cause)
        for layout in planned.layouts:
            placement = Capacity(nodes.cluster).find(layout.config)
            gpus, cpus = Counter(), Counter()
            try:
                names = fitting.assign(layout, placement, nodes, Occupancy())
            except ValueError:
                assert sum(map(len, layout.parts)) < len(pods)
                continue
            for name, ask in ((names[at], each) for at, each in enumerate(asks)):
                gpus[name] += ask[0]
                cpus[name] += ask[1]
            assert +gpus == {f"n{at}": len(devices) for at, devices in placement if devices}
            assert max(cpus.values()) <= 32
            started += 1
    assert started > 200
