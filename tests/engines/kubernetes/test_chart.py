"""What the real API server makes of the chart and of the pods of `submit --image`."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection

import pytest
import yaml

from shunter.formats.config.service_file import read_service_config
from shunter.formats.config.teams_file import read_teams
from shunter.formats.kubernetes.nodes import own_taint
from shunter.formats.kubernetes.pods import read_pod, unsupported
from tests.backends.kubernetes_objects.test_manifests import GANG, NODES, ON_CPUS, made
from tests.backends.processes import eventually
from tests.engines.kubernetes.api import pod_path
from tests.engines.kubernetes.cluster import CHART, LIVE, PODS, chart_kubeconfig, install_chart
from tests.engines.service import SHUNTER


def rendered(plane, *options):
    text = plane.run("helm", "template", "trial", CHART, "-n", "trial", "--no-hooks", *options)
    return {each["kind"]: each for each in yaml.safe_load_all(text) if each}


def test_the_charts_pod_is_admitted_under_the_restricted_standard(plane):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.api.create("/api/v1/namespaces", {"metadata": {"name": "trial", "labels": labels}})
    objects = rendered(plane)
    plane.run("kubectl", "create", "-f-", stdin=json.dumps(objects["ServiceAccount"]))
    plane.run(
        "kubectl", "create", "--dry-run=server", "-f-", stdin=json.dumps(objects["Deployment"])
    )
    spec = objects["Deployment"]["spec"]
    pod = {"metadata": {"name": "p"}, "spec": spec["template"]["spec"]}
    admitted = plane.api.create("/api/v1/namespaces/trial/pods?dryRun=All", pod)
    assert admitted["spec"]["schedulerName"] == "default-scheduler"


def test_the_service_accepts_the_charts_configuration(plane, tmp_path):
    values = "config.policy=allox,teams.teams[0].name=vision,teams.teams[0].limit=2,shadow=true"
    for name, text in rendered(plane, "--set", values)["ConfigMap"]["data"].items():
        (tmp_path / name).write_text(text)
    config = read_service_config(tmp_path / "shunter.yaml")
    assert (config.backend, config.policy, config.shadow) == ("kubernetes", "allox", True)
    assert [team.name for team in read_teams(config.teams, NODES.cluster)] == ["vision"]


def probed(port, probe):
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as link:
        link.request("GET", probe["httpGet"]["path"])
        return link.getresponse().status


def test_both_replicas_are_alive_and_only_the_leader_is_ready(site, chart, tmp_path):
    site.add_node("a")
    for port, readiness in ((8751, 200), (8752, 503)):
        objects = rendered(site.plane, f"--set=port={port},persistence.enabled=false")
        (config := tmp_path / f"{port}.yaml").write_text(
            objects["ConfigMap"]["data"]["shunter.yaml"]
        )
        flags = f"--config={config}", f"--state={tmp_path / str(port)}", f"--lease-namespace={LIVE}"
        site.start_shunter(chart_kubeconfig(site.plane), *flags)
        (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
        right = {"startupProbe": 200, "livenessProbe": 200, "readinessProbe": readiness}
        for probe, status in right.items():
            eventually(lambda: probed(port, container[probe]) == status, every_s=0.2)  # noqa: B023


def test_a_release_without_a_volume_upgrades_to_the_defaults_and_its_rollout_ends(site):
    install_chart(site.plane, "older", "--set=persistence.enabled=false")
    site.callback(site.plane.run, "helm", "uninstall", "older", "-n", "older", "--no-hooks")
    site.plane.run("helm", "upgrade", "older", CHART, "-n", "older", "--reset-values")

    def make_the_leader_ready():
        pods = site.api.items("/api/v1/namespaces/older/pods")
        for pod in pods if len(pods) == 1 else ():
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            site.api.patch(f"{pod_path(pod)}/status", {"status": status})
            return any("persistentVolumeClaim" in each for each in pod["spec"]["volumes"])
        return False

    eventually(make_the_leader_ready, every_s=0.1)
    site.plane.run("kubectl", "rollout", "status", "deployment/older", "-n", "older")


@pytest.mark.parametrize(
    ("release", "words"),
    [
        ("gone", ["uninstall"]),
        ("shadowed", ["upgrade", CHART, "--reuse-values", "--set=shadow=true"]),
        ("renamed", ["upgrade", CHART, "--set=schedulerName=other,persistence.enabled=false"]),
    ],
)
def test_a_hook_takes_away_the_taints_that_no_successor_would_know(site, release, words):
    plane, helm = site.plane, partial(site.plane.run, "helm", "-n", release)
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.api.create("/api/v1/namespaces", {"metadata": {"name": release, "labels": labels}})
    install_chart(plane, release, "--set=schedulerName=ours,persistence.enabled=false")
    site.callback(helm, "uninstall", release, "--no-hooks", "--ignore-not-found")
    ours, theirs = ({"key": own_taint(it), "effect": "NoSchedule"} for it in ("ours", "shunter"))
    site.add_node("a")
    site.api.patch("/api/v1/nodes/a", {"spec": {"taints": [ours, theirs]}})
    pods = partial(site.api.items, f"/api/v1/namespaces/{release}/pods")
    eventually(pods, every_s=0.1)
    service, hooks = pods()[0], partial(site.api.items, f"{pods.args[0]}?labelSelector=job-name")
    with ThreadPoolExecutor() as pool:
        changing = pool.submit(helm, words[0], release, *words[1:])
        eventually(hooks, every_s=0.1)
        (hook,) = hooks()
        for pod in (service, hook):
            assert {"key": ours["key"], "operator": "Exists"} in pod["spec"]["tolerations"]
        kubeconfig = plane.kubeconfig_of(release, hook["spec"]["serviceAccountName"])
        command = *SHUNTER, *hook["spec"]["containers"][0]["args"], f"--kubeconfig={kubeconfig}"
        assert subprocess.check_output([*command, "--dry-run"], env={}) == b"Would hand back a\n"
        assert subprocess.check_output(command, env={}) == b"Handed back a\n"
        site.api.patch(f"{pod_path(hook)}/status", {"status": {"phase": "Succeeded"}})
        changing.result()
    assert site.api.get("/api/v1/nodes/a")["spec"]["taints"] == [theirs]
    assert "hand-back" not in plane.run("kubectl", "get", "clusterroles,clusterrolebindings")


def test_an_images_pods_are_admitted_as_they_were_made(plane):
    for pod in (*made(GANG, time_limit_s=5), *made(ON_CPUS, "echo", "$(A)\n'", env={"a.b": "$"})):
        admitted = read_pod(plane.api.create(f"{PODS}?dryRun=All", pod))
        assert (admitted.faults, admitted.demand.amounts) == ((), read_pod(pod).demand.amounts)


def test_every_field_of_the_real_pod_spec_has_been_considered(plane):
    schemas = plane.api.get("/openapi/v3/api/v1")["components"]["schemas"]
    fields = schemas["io.k8s.api.core.v1.PodSpec"]["properties"]
    examined = {"volumes"}
    assert examined < fields.keys()
    assert list(unsupported(dict.fromkeys(fields.keys() - examined, "set"))) == []
