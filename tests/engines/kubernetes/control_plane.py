"""Real etcd, kube-apiserver and kube-controller-manager, in a network namespace of their own."""

import json
import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.backends.processes import PATIENCE_S, eventually
from tests.engines.isolation import ENDS_WITH_US, own_network
from tests.engines.kubernetes.api import UNREACHABLE, Api, RefusedError

ROOT = Path(__file__).parents[3]
PROGRAMS = ROOT / ".engines/kubernetes/bin"
PORT = 6443
ETCD = "http://127.0.0.1:2379"
_CONTROLLERS = (
    *("job", "statefulset", "deployment", "replicaset", "serviceaccount", "garbagecollector"),
    *("podgc", "namespace", "disruption", "resource-claim-controller", "persistentvolume-binder"),
    *("pv-protection", "pvc-protection"),
)
_GATES = "--feature-gates=DRAPartitionableDevices=true,DRADeviceTaints=true"
"""They are on by default from Kubernetes 1.36."""


class ControlPlane:
    """`api` and `kubeconfig` are an administrator's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._processes: dict[str, subprocess.Popen] = {}
        for words in (
            "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -keyout tls.key -out tls.crt"
            " -addext subjectAltName=IP:127.0.0.1",
            "genrsa -out accounts.key 2048",
        ):
            subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)
        token = secrets.token_hex()
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.api = Api(PORT, folder / "tls.crt", token)
        self.kubeconfig = self._write_kubeconfig("admin", token, "default", PORT)

    def start(self) -> None:
        self.spawn(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={ETCD}",
            f"--advertise-client-urls={ETCD}",
            "--listen-peer-urls=http://127.0.0.1:2380",
        )
        self.start_api_server()
        # Without the node lifecycle controller, nodes need no heartbeat.
        self.spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            f"--controllers={','.join(_CONTROLLERS)}",
            "--pvclaimbinder-sync-period=2s",
            *(f"--kube-api-{limit}=5000" for limit in ("qps", "burst")),
        )
        self.await_path("/api/v1/namespaces/default/serviceaccounts/default")

    def start_api_server(self) -> None:
        self.spawn(
            "kube-apiserver",
            f"--etcd-servers={ETCD}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={PORT}",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            f"--service-account-issuer=https://127.0.0.1:{PORT}",
            "--service-cluster-ip-range=10.96.0.0/24",
            _GATES,
            "--runtime-config=resource.k8s.io/v1alpha3=true",
            # It taints each new node until the node lifecycle controller has seen it.
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        self.await_path("/readyz")

    def start_scheduler(self, name: str = "default-scheduler", **more) -> subprocess.Popen:
        """The real kube-scheduler, under that name, with keys of its configuration."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": name}],
        }
        (path := self.folder / "scheduler.json").write_text(json.dumps(config | more))
        return self.spawn("kube-scheduler", f"--config={path}", "--secure-port=0", _GATES)

    def spawn(self, program: str, *arguments: str) -> subprocess.Popen:
        with (self.folder / f"{program}.log").open("ab") as log:
            self._processes[program] = subprocess.Popen(
                [*ENDS_WITH_US, PROGRAMS / program, *arguments],
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self._processes[program]

    def kill(self, program: str) -> None:
        with self._processes.pop(program) as process:
            process.kill()
        self.api.disconnect()

    def stop(self) -> None:
        for program in reversed(list(self._processes)):
            self.kill(program)

    def await_path(self, path: str) -> None:
        def answers() -> bool:
            for program, process in self._processes.items():
                if process.poll() is not None:
                    log = (self.folder / f"{program}.log").read_text()
                    raise OSError(f"{program} ended: {log[-2000:]}")
            try:
                self.api.get(path)
            except (*UNREACHABLE, RefusedError):
                return False
            return True

        eventually(answers, every_s=0.1)

    def run(self, program: str, *arguments, stdin: str | None = None) -> str:
        """kubectl or helm, as the administrator."""
        done = subprocess.run(
            [PROGRAMS / program, f"--kubeconfig={self.kubeconfig}", *arguments],
            env={"PATH": os.environ["PATH"], "HOME": str(self.folder)},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert not done.returncode, done.stderr
        return done.stdout

    def kubeconfig_of(self, namespace: str, account: str, port: int = PORT) -> Path:
        """With a token of that service account, and so with its rights only."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        token = self.api.create(path, {"spec": {"expirationSeconds": 7200}})["status"]["token"]
        return self._write_kubeconfig(f"{namespace}-{account}", token, namespace, port)

    def _write_kubeconfig(self, user: str, token: str, namespace: str, port: int) -> Path:
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": str(self.folder / "tls.crt"),
        }
        context = {"cluster": "test", "user": user, "namespace": namespace}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        path = self.folder / f"{user}-{port}.kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(content))
        return path


@contextmanager
def control_plane() -> Iterator[ControlPlane]:
    """Only this thread, and what it starts inside the block, can reach it. Raises OSError."""
    if not (PROGRAMS / "etcd").exists():
        raise OSError("the control plane is not installed; `make test-engines` installs it")
    with TemporaryDirectory(prefix="shunter-kube-") as folder, own_network():
        plane = ControlPlane(Path(folder))
        try:
            # A client that is given no kubeconfig then finds an empty one, not the user's.
            os.environ["KUBECONFIG"] = os.devnull
            plane.start()
            yield plane
        finally:
            plane.stop()
