"""A cluster as its owners and users see it: nodes, pods, `kubectl`, and Shunter from its chart."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

from tests.backends.processes import eventually
from tests.engines.isolation import ENDS_WITH_US
from tests.engines.kubernetes.agent import NodeAgent
from tests.engines.kubernetes.api import pod_path
from tests.engines.kubernetes.auditor import Auditor
from tests.engines.kubernetes.control_plane import PORT, ROOT, ControlPlane
from tests.engines.kubernetes.objects import node, pod

CHART = ROOT / "deploy/helm/shunter"
PODS = "/api/v1/namespaces/default/pods"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
LIVE, SHADOW = "shunter", "shunter-shadow"
"""Each is the name of a release and of its namespace."""

_SHUNTER = (sys.executable, "-m", "shunter")
_CLEARED = (
    JOBS,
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
        return not plane.api.items(PODS)

    eventually(is_empty, every_s=0.1)


def install_chart(plane: ControlPlane, release: str, *options: str) -> None:
    plane.run("helm", "install", release, CHART, "-n", release, "--create-namespace", *options)


def chart_kubeconfig(plane: ControlPlane, release: str = LIVE, port: int = PORT) -> Path:
    """Of the account that the chart's own pod would run under."""
    (deployment,) = plane.api.items(f"/apis/apps/v1/namespaces/{release}/deployments")
    account = deployment["spec"]["template"]["spec"]["serviceAccountName"]
    return plane.kubeconfig_of(release, account, port)


class Shunter:
    """A `shunter serve` process, with a new state folder unless one is given."""

    def __init__(self, folder: Path, kubeconfig: Path, *flags: str, state: Path | None = None):
        own = Path(mkdtemp(dir=folder))
        self.state, self.log = state or own / "state", own / "log"
        self._env = {"HOME": str(own), "SHUNTER_STATE": str(self.state), "COLUMNS": "200"}
        serve = ("serve", "--backend=kubernetes", f"--kubeconfig={kubeconfig}", *flags)
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*ENDS_WITH_US, *_SHUNTER, *serve], env=self._env, stdout=log, stderr=log
            )

    def logged(self, event: str) -> list[dict]:
        lines = self.log.read_text().split("\n")[:-1]
        entries = (json.loads(line) for line in lines if line.startswith("{"))
        return [entry for entry in entries if entry["event"] == event]

    def await_logged(self, event: str) -> None:
        def has_logged() -> bool:
            assert self.process.poll() is None, self.log.read_text()
            return bool(self.logged(event))

        eventually(has_logged, every_s=0.05)

    def run(self, *arguments: str) -> subprocess.CompletedProcess:
        command = [*_SHUNTER, *arguments]
        return subprocess.run(command, env=self._env, capture_output=True, text=True, timeout=120)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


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
        service = Shunter(self.folder, kubeconfig, *flags, state=state)
        self.callback(service.kill)
        self.services.append(service)
        return service

    def add_node(self, name: str, **shape) -> None:
        self.api.create("/api/v1/nodes", node(name, self._kubelet_port, **shape))

    def add_pod(self, name: str, **shape) -> dict:
        return self.api.create(PODS, pod(name, **shape))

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
