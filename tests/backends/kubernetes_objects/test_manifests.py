import pytest

from shunter.backends.kubernetes.submitted.manifests import (
    cadence_patch,
    image_eligibility,
    image_pods,
)
from shunter.formats.kubernetes.job_template import read_job_template
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.formats.kubernetes.pods import read_pod
from shunter.model.cluster import Slot
from shunter.model.commands import Start
from shunter.model.errors import InputError
from shunter.model.job import NO_DEVICE, Config
from shunter.model.traffic import Cadence
from tests.backends.kubernetes_objects.made import GPU, fleet, node, taint
from tests.backends.rigs import launch_of

NODES = fleet(node("a", taints=[taint(GPU)]), node("b"), node("c", taints=[taint("other")]))
GANG = Start(7, "3", Config("a100", (2, 2), 1000, 1500, 64), (Slot(1, (0, 1)), Slot(0, (2, 3))))
ON_CPUS = Start(8, "3", Config(NO_DEVICE, (0,), cpu_milli=4000), (Slot(1, ()),))
TEMPLATE = """
metadata:
  annotations: {k8s.v1.cni.cncf.io/networks: ib}
spec:
  automountServiceAccountToken: true
  containers:
    - name: main
      env: [{name: NCCL_IB_HCA, value: mlx5}]
      resources: {limits: {rdma/ib: 1}}
      securityContext: {capabilities: {add: [IPC_LOCK]}}
      volumeMounts: [{name: shm, mountPath: /dev/shm}, {name: data, mountPath: /data}]
  volumes:
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
    - {name: data, nfs: {server: files.example.com, path: /data}}
"""


def made(start, *command, template=None, **launch):
    launch = launch_of(command or ["train"], image="trainer:1", **{"env": {}} | launch)
    names = {"name": "run-7", "namespace": "default", "scheduler_name": "shunter"}
    return image_pods(start, launch, NODES, template=template or {}, **names)


def variables(pod):
    return {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}


def test_each_rank_learns_its_place_and_asks_for_its_part():
    pods = made(GANG, batch_size=256, time_limit_s=100, used_s=40)
    assert [pod["spec"]["nodeName"] for pod in pods] == ["b", "a"]
    told = {"NODE_RANK": "1", "WORLD_SIZE": "4", "SHUNTER_BATCH_SIZE": "256"}
    assert variables(pods[1]).items() >= {**told, "MASTER_ADDR": "run-7-0.shunter-jobs"}.items()
    read = read_pod(pods[1])
    assert dict(read.demand.amounts) == {"cpu": 1500, "memory": 2**26, GPU: 2, "pods": 1}
    assert (read.faults, read.declared.rank, read.declared.time_limit) == ((), 1, 60)


def test_the_cpu_form_asks_for_no_gpu_and_sees_none():
    (pod,) = made(ON_CPUS, batch_size=256, env={"NVIDIA_VISIBLE_DEVICES": "all"})
    assert dict(read_pod(pod).demand.amounts) == {"cpu": 4000, "pods": 1}
    assert variables(pod)["NVIDIA_VISIBLE_DEVICES"] == "void"


def test_only_the_gpu_form_tolerates_the_gpu_taint():
    assert (open_to(NODES, "a100"), open_to(NODES, NO_DEVICE)) == (0b011, 0b010)


def open_to(nodes, kind, template=None):
    return image_eligibility(nodes, Occupancy(), kind, template or {}, "default").nodes


def test_each_pod_has_shared_memory():
    (pod,) = made(ON_CPUS)
    (mount,) = (
        it for it in pod["spec"]["containers"][0]["volumeMounts"] if it["mountPath"] == "/dev/shm"
    )
    assert {"name": mount["name"], "emptyDir": {"medium": "Memory"}} in pod["spec"]["volumes"]


def test_an_admins_template_adds_to_each_pod_and_narrows_its_nodes(tmp_path):
    (path := tmp_path / "template.yaml").write_text(TEMPLATE)
    template = read_job_template(path)
    first, _ = made(GANG, template=template)
    (main,) = first["spec"]["containers"]
    assert main["resources"]["limits"] == {"rdma/ib": 1, GPU: "2"}
    assert [each["mountPath"] for each in main["volumeMounts"]] == [
        "/dev/shm",
        "/data",
        "/var/run/shunter",
    ]
    assert main["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "capabilities": {"add": ["IPC_LOCK"]},
    }
    assert (variables(first)["NCCL_IB_HCA"], first["spec"]["automountServiceAccountToken"]) == (
        "mlx5",
        True,
    )
    assert first["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "ib"
    assert open_to(fleet(node("a"), node("b", has={"rdma/ib": "1"})), "a100", template) == 0b10


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("spec: [", "not YAML"),
        ("volumes: []", "not a pod template"),
        ("spec: {containers: {name: main}}", "not of the type"),
        ("spec: {containers: [{name: trainer}]}", "must be named main"),
        ("spec: {containers: [{name: main, args: [x]}]}", "each job's own"),
        ("spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]}", "GPUs"),
        ("spec: {volume: [x]}", "spec.volume"),
    ],
)
def test_a_template_that_cannot_work_is_refused(tmp_path, text, cause):
    (path := tmp_path / "template.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_job_template(path)


def test_users_text_is_not_expanded_and_the_services_variables_stay_at_home(monkeypatch):
    monkeypatch.setenv("SECRET", "x")
    env = {"A": "$(HOME)", "SHUNTER_JOB_ID": "9"}
    (pod,) = made(ON_CPUS, "echo", "$(A) $$; ls", extra_env=env)
    assert pod["spec"]["containers"][0]["command"] == ["echo", "$$(A) $$$$; ls"]
    assert variables(pod).items() >= {"A": "$$(HOME)", "SHUNTER_JOB_ID": "3"}.items()
    assert "SECRET" not in variables(pod)


def test_the_cadence_is_written_where_the_client_reads_it():
    (pod,) = made(ON_CPUS)
    ((key, text),) = cadence_patch(Cadence(200, 50))["metadata"]["annotations"].items()
    (item,) = pod["spec"]["volumes"][0]["downwardAPI"]["items"]
    folder = pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"]
    assert (text, item["fieldRef"]["fieldPath"]) == ("200.0 50.0", f"metadata.annotations['{key}']")
    assert variables(pod)["SHUNTER_CADENCE"] == f"{folder}/{item['path']}"
