"""Shunter and the real kube-scheduler must agree on whether a pod fits a node."""

import random

from shunter.formats.kubernetes.pods import read_pod
from shunter.formats.kubernetes.shapes import shape_of
from tests.backends.kubernetes_objects.made import GPU, REQUIRED, fleet, node, pod, taint
from tests.backends.processes import eventually
from tests.engines.kubernetes.cluster import PODS, Site

CASES = 120


def container(rng, name, **more):
    resources = {rng.choice(["requests", "limits"]): {"cpu": rng.choice(["0.1", "900m", "1", "2"])}}
    return {"name": name, "image": "none", "resources": resources, **more}


def rule(rng):
    operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
    values = [] if "Exist" in operator else [rng.choice(["3", "10"])]
    return {"key": "age", "operator": operator, "values": values}


def case(rng, name):
    labels = {"case": name, **rng.choice([{}, {"age": "3"}, {"age": "10"}, {"age": "old"}])}
    effect = rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
    taints = [taint("team", "x", effect)] * rng.randint(0, 1)
    made = pod(name, nodeSelector={"case": name}, containers=[container(rng, "main")])
    made["metadata"], spec = {"name": name}, made["spec"]
    spec["containers"][0]["resources"].setdefault("limits", {})[GPU] = rng.choice([0, 1, 1, 4, 5])
    spec["initContainers"] = [
        container(rng, f"init-{at}", restartPolicy=rng.choice([None, "Always"]))
        for at in range(rng.randint(0, 3))
    ]
    toleration = rng.choice([{"operator": "Exists"}, {"value": "x"}, {"value": "y"}])
    spec["tolerations"] = [toleration | {"key": "team", "effect": rng.choice(["", "NoSchedule"])}]
    if terms := [{"matchExpressions": [rule(rng)]} for _ in range(rng.randint(0, 2))]:
        spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    return node(name, labels=labels, has={"cpu": "3"}, taints=taints), made


def test_a_pod_fits_where_kube_scheduler_says_it_does(plane, tmp_path):
    rng, ours = random.Random(0), {}
    with Site(plane, tmp_path, runs_pods=False) as site:
        for name in (f"case-{number}" for number in range(CASES)):
            host, guest = case(rng, name)
            nodes = fleet(plane.api.create("/api/v1/nodes", host))
            ours[name] = bool(shape_of([read_pod(plane.api.create(PODS, guest))], nodes).configs)
        options = ("--leader-elect=false", "--secure-port=0")
        plane.spawn("kube-scheduler", f"--kubeconfig={plane.kubeconfig}", *options)
        site.callback(plane.kill, "kube-scheduler")
        eventually(lambda: all(each["status"].get("conditions") for each in site.pods()), every_s=1)
        theirs = {each["metadata"]["name"]: "nodeName" in each["spec"] for each in site.pods()}
    assert ours == theirs
    assert CASES / 5 < sum(ours.values()) < CASES * 4 / 5
