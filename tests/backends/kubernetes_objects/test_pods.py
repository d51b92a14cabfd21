import pytest

from shunter.backends.binding import job_of
from shunter.formats.kubernetes.constraints import Requirement
from shunter.formats.kubernetes.fitting import assign
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.formats.kubernetes.pods import read_pod
from shunter.formats.kubernetes.resources import effective_requests
from shunter.formats.kubernetes.shapes import describe_pods
from shunter.model.cluster import Slot
from shunter.model.job import ANY_NODE, NO_DEVICE
from tests.backends.kubernetes_objects.made import (
    GPU,
    PRODUCT,
    REQUIRED,
    fleet,
    node,
    open_to,
    pod,
    shape,
    taint,
)

ZONE = "topology.kubernetes.io/zone"
ZONES = fleet(
    node("a", labels={ZONE: "east", "age": "3"}),
    node("b", labels={ZONE: "west", "age": "10"}),
    node("c"),
)


def cpus(amount, **more):
    return {"name": amount, "resources": {"requests": {"cpu": amount}}, **more}


def term(key, operator, *values, part="matchExpressions"):
    return {part: [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("spec", "milli"),
    [
        ({"initContainers": [cpus("4"), cpus("3")]}, 4000),
        ({"initContainers": [cpus("2", restartPolicy="Always")]}, 3000),
        ({"initContainers": [cpus("2", restartPolicy="Always"), cpus("4")]}, 6000),
        ({"initContainers": [cpus("4"), cpus("2", restartPolicy="Always")]}, 4000),
        ({"initContainers": [cpus("4")], "overhead": {"cpu": "250m"}}, 4250),
        ({"containers": [{"resources": {"limits": {"cpu": "5"}}}]}, 5000),
        ({"containers": [{"resources": {"limits": {"cpu": "5"}, "requests": {"cpu": "0"}}}]}, 0),
        ({"resources": {"requests": {"cpu": "7"}}}, 7000),
        ({"resources": {"limits": {"cpu": "7"}}}, 1000),
    ],
)
def test_effective_requests(spec, milli):
    assert effective_requests(pod(**spec)).get("cpu", 0) == milli


def test_a_pod_that_is_shrinking_holds_what_it_had():
    status = {"containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "3"}}]}
    assert effective_requests(pod() | {"status": status})["cpu"] == 3000


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ([term(ZONE, "NotIn", "east")], "bc"),
        ([term(ZONE, "Exists")], "ab"),
        ([term("age", "Gt", "4")], "b"),
        ([term("age", "Lt", "4"), term(ZONE, "DoesNotExist")], "ac"),
        ([term(ZONE, "Exists") | term("metadata.name", "NotIn", "a", part="matchFields")], "b"),
        ([term("age", "Gt", "old")], ""),
        ([{}], ""),
    ],
)
def test_required_node_affinity(terms, names):
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    assert open_to(ZONES, pod(affinity=affinity)) == set(names)


@pytest.mark.parametrize(
    ("toleration", "is_enough"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "team", "operator": "Exists"}, True),
        ({"key": "team", "value": "x"}, True),
        ({"key": "team", "value": "y"}, False),
        ({"key": "team", "value": "x", "effect": "NoExecute"}, False),
    ],
)
def test_tolerations(toleration, is_enough):
    tainted = fleet(node("a", taints=[taint("team", "x")]))
    assert bool(open_to(tainted, pod(tolerations=[toleration]))) == is_enough


def test_the_cause_names_the_taint_and_the_selector():
    only = {"labels": {"pool": "x"}, "taints": [taint("gpu", "only")]}
    nodes = fleet(node("a", **only), node("b", **only), node("c"), node("cpu", 0))
    assert shape(nodes, pod(nodeSelector={"pool": "x"})).cause == (
        "no node will take it: 1 node not matching the node selector pool=x; "
        "2 nodes with the untolerated taint gpu=only:NoSchedule"
    )
    assert shape(ZONES, pod()).configs[0].eligible is ANY_NODE


def test_alike_pods_look_at_each_node_once(monkeypatch):
    looks, holds = [], Requirement.holds
    monkeypatch.setattr(Requirement, "holds", lambda *both: looks.append(1) or holds(*both))
    nodes = fleet(*(node(f"n{at}", labels={ZONE: "east"}) for at in range(100)))
    for at in range(50):
        assert shape(
            nodes, pod(f"p{at}", wants={"cpu": at % 5}, nodeSelector={ZONE: "east"})
        ).configs
    assert len(looks) == 100


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"affinity": {"podAffinity": {REQUIRED: [{"topologyKey": ZONE}]}}}, "its pod affinity"),
        ({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "t"}]}, "template t"),
        ({"resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]}, "claim c does not"),
        ({"nodePool": "x"}, "spec.nodePool"),
        ({"volumes": [{"name": "v", "iscsi": {}}]}, "iscsi"),
        ({"volumes": [{"name": "v", "ephemeral": {}}]}, "claim p-v"),
        ({"schedulingGates": [{"name": "example.com/wait"}]}, "gate example.com/wait"),
        ({"wants": {"example.com/fpga": "1"}}, "example.com/fpga"),
        ({"wants": {"amd.com/gpu": "1"}}, "amd.com/gpu and nvidia.com/gpu"),
        ({"wants": {"cpu": "33"}}, "too little allocatable cpu"),
        ({"annotations": {"shunter/time-limit": "30"}}, "shunter/time-limit: '30' needs a unit"),
        ({"annotations": {"shunter/steps": "9" * 5000}}, "over 200 characters"),
        ({"annotations": {"shunter/model": "a\x1b[2J"}}, r"'a\x1b[2J'"),
        ({"annotations": {"shunter/preemptable": "true"}}, "did you mean shunter/preemptible"),
        ({"annotations": {"shunter/kinds": "h100"}}, "shunter/kinds does not name"),
    ],
)
def test_what_cannot_be_kept_is_named(changes, named):
    refused = shape(ZONES, pod(**changes))
    assert not refused.configs and named in refused.cause


def test_preferences_hold_nothing_up():
    spread = [{"whenUnsatisfiable": "ScheduleAnyway"}]
    affinity = {"podAffinity": {REQUIRED.replace("required", "preferred"): [{}]}}
    assert open_to(ZONES, pod(topologySpreadConstraints=spread, affinity=affinity)) == set("abc")


def test_a_slice_does_not_stand_in_for_a_whole_gpu():
    nodes = fleet(node("whole"), node("sliced", 8, product="Tesla-T4-SHARED"))
    asks = {"nodeSelector": {PRODUCT: "Tesla-T4-SHARED"}}
    assert open_to(nodes, pod()) == {"whole"}
    crowded, ported = Occupancy(), pod(ports=[PORT])
    crowded.hold("h", "whole", read_pod(ported).demand)
    assert not shape(nodes, ported, occupancy=crowded, was_refused=True).configs
    assert open_to(nodes, pod(**asks)) == {"sliced"}
    assert open_to(nodes, pod(annotations={"shunter/kinds": "t4-shared,a100"})) == set(nodes.index)
    assert "time-sliced" in shape(nodes, pod(gpus=2, **asks)).cause
    assert shape(nodes, pod(gpus=0)).configs[0].kind == NO_DEVICE


AVERSE = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "x"}}}
PORT = {"hostPort": 80}


@pytest.mark.parametrize(
    ("holder", "comer", "cause"),
    [
        ({"ports": [PORT]}, {"ports": [PORT | {"hostIP": "192.0.2.1"}]}, "host port 80/TCP"),
        ({"ports": [{"containerPort": 80}], "hostNetwork": True}, {"ports": [PORT]}, "port 80"),
        ({"ports": [PORT]}, {"ports": [PORT | {"protocol": "UDP"}]}, ""),
        ({"wants": {"rdma/ib": 1}}, {"wants": {"rdma/ib": 1}}, "rdma/ib"),
        ({"affinity": {"podAntiAffinity": {REQUIRED: [AVERSE]}}}, {"labels": {"app": "x"}}, "anti"),
        ({"affinity": {"podAntiAffinity": {REQUIRED: [AVERSE]}}}, {"labels": {"app": "y"}}, ""),
    ],
)
def test_bound_pods_close_a_node_until_they_leave(holder, comer, cause):
    nodes = fleet(node("a", labels={ZONE: "east"}, has={"rdma/ib": "1"}))
    occupancy, slots = Occupancy(), (Slot(0, (0,)),)
    occupancy.hold("h", "a", read_pod(pod("h", **holder)).demand)
    (layout,) = shape(nodes, pod(**comer)).layouts
    if cause:
        with occupancy.without(["h"]):
            assert not occupancy.obstacle(nodes, nodes.nodes[0], read_pod(pod(**comer)).demand)
        assert cause in shape(nodes, pod(**comer), occupancy=occupancy, was_refused=True).cause
        with pytest.raises(ValueError, match=cause):
            assign(layout, slots, nodes, occupancy)
        occupancy.release("h")
    assert assign(layout, slots, nodes, occupancy) == {0: "a"}


def test_a_node_takes_only_so_many_pods():
    nodes, occupancy = fleet(node("a", has={"pods": "1"})), Occupancy()
    demand = read_pod(pod(gpus=0)).demand
    occupancy.hold("h", "a", demand)
    assert occupancy.uncounted(nodes, demand) == ((1, "with no room for its pods"),)
    assert occupancy.used["a"][GPU] == 0


def test_annotations_reach_the_job():
    said = {"preemptible": "True", "time-limit": "1h30m", "model": "ResNet-50", "progress": "0.25"}
    said |= {"batch-size": "64", "steps": "100"}
    annotations = {f"shunter/{name}": text for name, text in said.items()}
    pods = [read_pod(pod(gpus=2, annotations=annotations, priority=9))]
    job = job_of(describe_pods("p", pods, 2), "1", 0, "", pods[0].namespace)
    assert (job.team, job.priority, job.preemptible, job.time_limit_s) == ("vision", 9, True, 5400)
    assert (job.model, job.batch_size, job.steps) == ("ResNet-50", 32, 200)
    assert pods[0].declared.progress == 0.25
