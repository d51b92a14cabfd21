"""What the chart's values render, which needs helm but no cluster."""

import os
import subprocess

import pytest
import yaml

from shunter.formats.config.service_file import read_service_config
from shunter.formats.kubernetes.job_template import read_job_template
from tests.engines.kubernetes.cluster import CHART
from tests.engines.kubernetes.control_plane import PROGRAMS

HELM = PROGRAMS / "helm"
pytestmark = pytest.mark.skipif(
    not HELM.exists() and not os.environ.get("CI"), reason="`make test-engines` installs helm"
)


def render(folder, *values):
    (kubeconfig := folder / "kubeconfig").touch(0o600)
    options = [f"--kubeconfig={kubeconfig}", *(f"--set={each}" for each in values)]
    command, env = [HELM, "template", "trial", CHART, "--no-hooks", *options], {"HOME": str(folder)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    if done.returncode:
        raise ValueError(done.stderr)
    objects = {each["kind"]: each for each in yaml.safe_load_all(done.stdout) if each}
    for name, text in objects["ConfigMap"]["data"].items():
        (folder / name).write_text(text)
    return objects, read_service_config(folder / "shunter.yaml")


def test_by_default_the_state_outlives_the_pod_and_no_image_may_run(tmp_path):
    objects, config = render(tmp_path)
    spec = objects["Deployment"]["spec"]["template"]["spec"]
    mounts = spec["containers"][0]["volumeMounts"]
    (name,) = (each["name"] for each in mounts if config.state.is_relative_to(each["mountPath"]))
    assert any(each["name"] == name and "persistentVolumeClaim" in each for each in spec["volumes"])
    assert config.job_namespaces == []


def test_a_job_template_reaches_the_service(tmp_path):
    _, config = render(tmp_path, "jobTemplate.spec.hostIPC=true")
    assert read_job_template(config.job_template) == {"spec": {"hostIPC": True}}


def test_job_namespaces_need_a_volume(tmp_path):
    with pytest.raises(ValueError, match=r"jobNamespaces needs persistence\.enabled"):
        render(tmp_path, "jobNamespaces={vision}", "persistence.enabled=false")


def test_a_volume_never_has_two_writers(tmp_path):
    values = "jobNamespaces={vision}", "persistence.enabled=true", "replicas=3"
    objects, config = render(tmp_path, *values)
    spec, claim = objects["Deployment"]["spec"], objects["PersistentVolumeClaim"]["metadata"]
    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})
    state = {"name": "state", "persistentVolumeClaim": {"claimName": claim["name"]}}
    assert state in spec["template"]["spec"]["volumes"]
    assert claim["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert config.job_namespaces == ["vision"]
