"""A cluster as its owners and users see it: nodes, pods, `kubectl`, and Shunter from its chart."""

import re
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.backends.processes import eventually
from tests.engines.kubernetes.agent import NodeAgent
from tests.engines.kubernetes.api import RefusedError, has_ended, pod_path
from tests.engines.kubernetes.auditor import Auditor
from tests.engines.kubernetes.control_plane import PORT, ROOT, ControlPlane
from tests.engines.kubernetes.objects import node, pod
from tests.engines.service import Shunter

CHART = ROOT / "deploy/helm/shunter"
PODS = "/api/v1/namespaces/default/pods"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
LIVE, SHADOW = "shunter", "shunter-shadow"
"""Each is the name of a release and of its namespace."""

STATEFUL_SETS = "/apis/apps/v1/namespaces/default/statefulsets"
DRA, STORAGE = "/apis/resource.k8s.io/v1", "/apis/storage.k8s.io/v1"
CLAIMS, VOLUME_CLAIMS = (
    f"{DRA}/namespaces/default/resourceclaims",
    "/api/v1/namespaces/default/persistentvolumeclaims",
)
VOLUMES = "/api/v1/persistentvolumes"

_CLEARED = (
    JOBS,
    STATEFUL_SETS,
    *(
        f"{DRA}/{it}"
        for it in ("resourceslices", "deviceclasses", "namespaces/default/resourceclaimtemplates")
    ),
    *(
        f"{STORAGE}/{it}"
        for it in ("storageclasses", "csinodes", "csidrivers", "volumeattachments")
    ),
    f"{STORAGE}/namespaces/default/csistoragecapacities",
    *(CLAIMS, VOLUME_CLAIMS, VOLUMES),
    BUDGETS,
    PODS,
    "/api/v1/nodes",
    "/api/v1/namespaces/default/events",
    f"/apis/coordination.k8s.io/v1/namespaces/{LIVE}/leases",
)


def clear(plane: ControlPlane) -> None:
    def is_empty() -> bool:
        for path in _CLEARED:
            plane.api.delete(path, gracePeriodSeconds=0, propagationPolicy="Background")
        left = [
            (path, it)
            for path in (PODS, CLAIMS, VOLUME_CLAIMS, VOLUMES)
            for it in plane.api.items(path)
        ]
        for path, thing in left:
            with suppress(RefusedError):
                plane.api.patch(
                    f"{path}/{thing['metadata']['name']}", {"metadata": {"finalizers": None}}
                )
        return not left

    eventually(is_empty, every_s=0.1)


def install_chart(plane: ControlPlane, release: str, *options: str) -> None:
    plane.run("helm", "install", release, CHART, "-n", release, "--create-namespace", *options)


def chart_config(plane: ControlPlane) -> str:
    """The service's configuration file, less the port that only a pod has to itself."""
    found = plane.api.get(f"/api/v1/namespaces/{LIVE}/configmaps/{LIVE}")
    return re.sub(r"(?m)^(listen|state):.*$", "", found["data"]["shunter.yaml"])


def chart_kubeconfig(plane: ControlPlane, release: str = LIVE, port: int = PORT) -> Path:
    """Of the account that the chart's own pod would run under."""
    (deployment,) = plane.api.items(f"/apis/apps/v1/namespaces/{release}/deployments")
    account = deployment["spec"]["template"]["spec"]["serviceAccountName"]
    return plane.kubeconfig_of(release, account, port)


class Site(ExitStack):
    """Leaving it ends what it started."""

    def __init__(self, plane: ControlPlane, folder: Path, *, runs_pods: bool = True) -> None:
        super().__init__()
        self.plane, self.api, self.folder = plane, plane.api, folder
        self.services: list[Shunter] = []
        self.auditor = Auditor(self.api)
        self.callback(self.auditor.close)
        self._kubelet_port = 0
        if runs_pods:
            self.agent = NodeAgent(plane, folder)
            self.callback(self.agent.close)
            self._kubelet_port = self.agent.port

    def start_shunter(self, kubeconfig: Path, *flags: str, state: Path | None = None) -> Shunter:
        backend = ("--backend=kubernetes", f"--kubeconfig={kubeconfig}")
        service = Shunter(self.folder, *backend, *flags, state=state)
        self.callback(service.kill)
        self.services.append(service)
        return service

    def add_node(self, name: str, **shape) -> None:
        self.api.create("/api/v1/nodes", node(name, self._kubelet_port, **shape))

    def add_pod(self, name: str, **shape) -> dict:
        return self.api.create(PODS, pod(name, **shape))

    def add_config_map(self, name: str, folder: str, files: dict[str, str]) -> dict:
        """The arguments of `pod` that mount it. The node agent leaves the folder as it is."""
        made = {"metadata": {"name": name}, "data": files}
        self.api.create("/api/v1/namespaces/default/configmaps", made)
        volume = {"name": "settings", "configMap": {"name": name}}
        return {"volumes": [volume], "mounts": [{"name": "settings", "mountPath": folder}]}

    def add_urgent(self, name: str = "urgent", **shape) -> None:
        """A pod of a high priority class."""
        classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
        if not self.api.find(f"{classes}/urgent"):
            self.api.create(classes, {"metadata": {"name": "urgent"}, "value": 1000})

        def is_admitted():
            try:
                self.add_pod(name, priorityClassName="urgent", **shape)
            except RefusedError as refusal:
                # Admission reads the classes from a cache, which lags behind.
                if "no PriorityClass" not in str(refusal):
                    raise
                return False
            return True

        eventually(is_admitted)

    def start_kube_scheduler(self, name: str = "default-scheduler") -> None:
        self.plane.start_scheduler(name)
        self.callback(self.plane.kill, "kube-scheduler")

    def kill_node(self, name: str) -> None:
        """With what the controllers do five minutes later. Its pods stay terminating."""
        self.agent.power_off(name)
        status = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
        self.api.patch(f"/api/v1/nodes/{name}/status", {"status": status})
        self.kill_pods(name)

    def kill_pods(self, node: str) -> None:
        cause = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}
        # Without its time, the disruption controller may take it for stale, and clear it.
        cause["lastTransitionTime"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        for each in self.pods():
            if each["spec"].get("nodeName") == node and not has_ended(each):
                with suppress(RefusedError):
                    change = {"status": {"conditions": [cause]}}
                    self.api.patch(f"{pod_path(each)}/status", change, "strategic-merge")
                    self.api.delete(pod_path(each))

    def live(self, prefix: str = "") -> list[dict]:
        """The pods that run, and are not terminating."""
        return [
            it for it in self.pods(prefix, "Running") if "deletionTimestamp" not in it["metadata"]
        ]

    def await_live(self, prefix: str, count: int) -> list[dict]:
        eventually(lambda: len(self.live(prefix)) == count, every_s=0.1)
        return self.live(prefix)

    def await_event(self, words: str) -> None:
        path = "/api/v1/namespaces/default/events"
        eventually(lambda: any(words in it["message"] for it in self.api.items(path)), every_s=0.1)

    def await_job(self, name: str) -> dict:
        """Its status, once it has succeeded."""

        def has_succeeded() -> bool:
            status = self.api.get(f"{JOBS}/{name}")["status"]
            true = {it["type"] for it in status.get("conditions", ()) if it["status"] == "True"}
            assert "FailureTarget" not in true, status
            return "Complete" in true

        eventually(has_succeeded, every_s=0.1)
        return self.api.get(f"{JOBS}/{name}")["status"]

    def pod(self, name: str) -> dict | None:
        return self.api.find(f"{PODS}/{name}")

    def pods(self, prefix: str = "", phase: str | None = None) -> list[dict]:
        named = [
            each for each in self.api.items(PODS) if each["metadata"]["name"].startswith(prefix)
        ]
        return [each for each in named if phase in (None, each["status"]["phase"])]

    def await_pods(self, prefix: str, phase: str, count: int = 1) -> list[dict]:
        eventually(lambda: len(self.pods(prefix, phase)) >= count, every_s=0.1)
        return self.pods(prefix, phase)

    def await_reason(self, name: str, words: str) -> None:
        """Until both the pod's `PodScheduled` condition and one of its events hold these words."""

        def is_explained() -> bool:
            pending = self.pod(name)
            selector = f"fieldSelector=involvedObject.uid={pending['metadata']['uid']}"
            events = self.api.items(f"/api/v1/namespaces/default/events?{selector}")
            conditions = pending["status"].get("conditions", ())
            waits = [c for c in conditions if (c["type"], c["status"]) == ("PodScheduled", "False")]
            return all(any(words in each["message"] for each in said) for said in (events, waits))

        eventually(is_explained, every_s=0.1)

    def finish(self, name: str) -> None:
        """Lets the pods that run `until(name)` succeed."""
        (self.folder / name).touch()

    def remove(self, gone: dict) -> None:
        self.api.delete(pod_path(gone), gracePeriodSeconds=0)
