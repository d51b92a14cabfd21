"""Pods through `shunter serve`, as `kubectl` shows them."""

import json
import subprocess
import sys

import yaml

from tests.backends.processes import eventually
from tests.engines.kubernetes.cluster import BUDGETS, PODS, SHADOW, install_chart
from tests.engines.kubernetes.objects import GPU, T4, until

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def nodes_of(pods) -> dict[str, str]:
    return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}


def test_more_pods_than_fit_all_run_in_their_turn(site, serve):
    site.add_node("a")
    site.add_node("b", gpus=2, cpu=4)
    site.add_node("cordoned", unschedulable=True)
    for n in range(8):
        site.add_pod(f"early-{n}", gpus=n % 3, cpu="3", command=("sleep", "0.2"))
    serve()
    for n in range(8):
        site.add_pod(f"late-{n}", gpus=n % 5, cpu="3", command=("sleep", "0.2"))
    assert "cordoned" not in nodes_of(site.await_pods("", "Succeeded", 16)).values()


def test_a_pod_that_cannot_run_says_why_and_holds_up_no_other(site, serve):
    site.add_node("a", taints=[{"key": "reserved", "value": "vision", "effect": "NoSchedule"}])
    serve()
    tolerant = {"tolerations": [{"key": "reserved", "operator": "Exists"}]}
    near = {REQUIRED: [{"topologyKey": "rack", "labelSelector": {}}]}
    site.add_pod("bad-taint")
    site.add_pod("bad-affinity", affinity={"podAffinity": near}, **tolerant)
    site.add_pod("bad-note", annotations={"shunter/time-limit": "soon"}, **tolerant)
    site.add_pod("bad-selector", nodeSelector={"zone": "moon"}, **tolerant)
    site.add_pod("good", **tolerant)
    site.await_pods("good", "Succeeded")
    for name, words in {
        "bad-taint": "reserved=vision:NoSchedule",
        "bad-affinity": "pod affinity on rack",
        "bad-note": "shunter/time-limit: 'soon'",
        "bad-selector": "zone=moon",
    }.items():
        site.await_reason(name, words)
    assert "reserved=vision:NoSchedule" in site.plane.run("kubectl", "describe", "pod/bad-taint")
    assert site.auditor.ever_bound("bad") == []

    site.plane.run("kubectl", "annotate", "--overwrite", "pod/bad-note", "shunter/time-limit=1h")
    site.await_pods("bad-note", "Succeeded")
    site.plane.run("kubectl", "taint", "node", "a", "reserved-")
    site.await_pods("bad-taint", "Succeeded")


def test_selectors_gates_and_new_nodes_are_honoured(site, serve):
    site.add_node("a")
    serve()
    site.add_pod("gated", schedulingGates=[{"name": "example.com/quota"}])
    site.add_pod("picky", nodeSelector={f"{GPU}.product": T4})
    site.await_reason("picky", T4)
    site.add_node("t", product=T4)
    assert nodes_of(site.await_pods("picky", "Succeeded")) == {"picky": "t"}
    assert site.auditor.ever_bound("gated") == []
    site.api.patch(f"{PODS}/gated", {"spec": {"schedulingGates": None}})
    site.await_pods("gated", "Succeeded")


def test_other_schedulers_pods_keep_their_room_and_are_left_alone(site, serve):
    site.add_node("a", cpu=8)
    other = {"schedulerName": "default-scheduler", "command": until("others")}
    site.add_pod("their-gpus", gpus=3, nodeName="a", **other)
    site.add_pod("their-pending", **other)
    serve()
    site.add_pod("their-cpus", gpus=0, cpu="4", nodeName="a", **other)
    site.add_pod("wide", gpus=2)
    site.add_pod("heavy", cpu="4")
    for name in ("wide", "heavy"):
        site.await_reason(name, "")
    assert site.auditor.ever_bound("wide") == site.auditor.ever_bound("heavy") == []
    site.finish("others")
    for name in ("wide", "heavy"):
        site.await_pods(name, "Succeeded")
    assert site.pod("their-pending")["status"].get("conditions") is None


def start_victim(site, serve):
    site.add_node("a", gpus=1)
    serve("--min-run=0s", "--restart-cost=0s")
    script = "trap ': > saved; exit 0' TERM; : > ready; until [ -e end ]; do sleep 0.1; done"
    site.add_pod(
        "victim",
        command=("sh", "-c", script),
        labels={"app": "victim"},
        annotations={"shunter/preemptible": "true"},
        terminationGracePeriodSeconds=600,
    )
    eventually((site.folder / "ready").exists)
    return site.await_pods("victim", "Running")[0]["metadata"]["uid"]


def test_an_urgent_pod_evicts_one_that_allows_it(site, serve, relay):
    victim = start_victim(site, serve)
    site.add_urgent()
    site.await_pods("urgent", "Succeeded")
    assert (site.folder / "saved").exists()
    assert relay.statuses("/eviction") == [201]
    conditions = site.auditor.bound[victim]["status"]["conditions"]
    assert "EvictionByEvictionAPI" in [each.get("reason") for each in conditions]


def test_a_disruption_budget_keeps_a_pod_from_eviction(site, serve, relay):
    start_victim(site, serve)
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "victim"}}}
    site.api.create(BUDGETS, {"metadata": {"name": "keep"}, "spec": spec})
    eventually(lambda: site.api.get(f"{BUDGETS}/keep")["status"]["currentHealthy"])
    site.add_urgent()
    eventually(lambda: 429 in relay.statuses("/eviction?dryRun=All"))
    eventually(lambda: "disruption budget" in site.plane.run("kubectl", "describe", "pod/victim"))
    assert "deletionTimestamp" not in site.pod("victim")["metadata"]
    assert site.auditor.ever_bound("urgent") == []
    site.finish("end")
    site.await_pods("", "Succeeded", 2)
    assert not (site.folder / "saved").exists()


def test_shadow_mode_reports_under_a_role_that_can_only_read(site, serve, relay):
    install_chart(site.plane, SHADOW, "--set=shadow=true")
    granted = site.plane.run("helm", "get", "manifest", SHADOW, "-n", SHADOW)
    rules = (rule for each in yaml.safe_load_all(granted) if each for rule in each.get("rules", ()))
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch"}
    site.add_node("a")
    created = site.add_pod("p")
    shadow = serve("--shadow", release=SHADOW)
    shadow.await_logged("would_bind")
    assert {method for method, _, _ in relay.answered} == {"GET"}
    assert site.pod("p") == created


def test_kubectls_list_of_nodes_is_a_cluster_file(site):
    site.add_node("a")
    site.add_node("t", gpus=2, product=T4)
    (site.folder / "nodes.json").write_text(site.plane.run("kubectl", "get", "nodes", "-o", "json"))
    (site.folder / "trace.csv").write_text(
        "id,submit,duration,gpus,kind\nx,0,60,4,a100\ny,0,60,2,t4\nz,0,60,3,t4\n"
    )
    simulate = ("simulate", "trace.csv", "--cluster=nodes.json", "--json")
    output = subprocess.check_output([sys.executable, "-m", "shunter", *simulate], cwd=site.folder)
    figures = json.loads(output)
    assert (figures["jobs_finished"], figures["jobs_unrunnable"]) == (2, 1)
