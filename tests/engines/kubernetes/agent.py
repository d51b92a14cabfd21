"""Stands in for every node's kubelet: runs bound pods, reports on them and serves their logs.

It ignores images, volumes, probes and all but a pod's first container, and never restarts one.
Unless it is told otherwise it admits whatever is bound, so that the auditor sees mistakes.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from math import inf
from pathlib import Path
from threading import Event, Thread
from urllib.parse import parse_qs, urlsplit

from tests.engines.kubernetes.api import UNREACHABLE, RefusedError, Watch, has_ended, pod_path
from tests.engines.kubernetes.container import Container
from tests.engines.kubernetes.control_plane import ControlPlane
from tests.engines.kubernetes.https import Handler, Server

_POLL_S = 0.02


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class _PodWorker(Thread):
    def __init__(self, agent: "NodeAgent", pod: dict) -> None:
        super().__init__(daemon=True)
        self._agent = agent
        self.pod = pod
        self.abandoned = Event()
        """Its object or its node has gone: the processes die, and nothing more is reported."""
        self.deleting = Event()
        self._began = _now()
        self.is_over = has_ended(pod)
        self.is_refused = agent.refuses(pod)

    def run(self) -> None:
        if self.is_refused:
            cause = {"reason": "UnexpectedAdmissionError", "message": "Pod was rejected: no device"}
            status = {"status": {"phase": "Failed", **cause}, "metadata": {"uid": self._uid}}
            self._insist(lambda: self._agent.api.patch(f"{pod_path(self.pod)}/status", status))
        elif not has_ended(self.pod):
            self._run_container()
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self._uid}}
        while not self.abandoned.is_set():
            if self.deleting.wait(_POLL_S):
                self._insist(lambda: self._agent.api.delete(pod_path(self.pod), **options))
                return

    @property
    def _uid(self) -> str:
        return self.pod["metadata"]["uid"]

    def _run_container(self) -> None:
        try:
            container = Container(self.pod, self._agent.folder, self._agent.log_of(self.pod))
        except FileNotFoundError as error:
            message = f'exec: "{error.filename}": executable file not found in $PATH'
            self._report_end(128, {"reason": "StartError", "message": message})
            return
        try:
            self._report("Running", {"running": {"startedAt": self._began}})
            timed_out = self._watch_over(container)
        finally:
            code, self.is_over = container.end(), True
        self._report_end(code, {"reason": "Error" if code else "Completed"}, timed_out)

    def _watch_over(self, container: Container) -> bool:
        """Until it exits or its grace is over. Tells whether it passed its deadline."""
        began_s, told_s, timed_out = time.monotonic(), inf, False
        while container.process.poll() is None:
            spec, now_s = self.pod["spec"], time.monotonic()
            if told_s == inf:
                timed_out = now_s - began_s >= spec.get("activeDeadlineSeconds", inf)
                if timed_out or self.deleting.is_set():
                    container.terminate()
                    told_s = now_s
            grace_s = self.pod["metadata"].get(
                "deletionGracePeriodSeconds", spec["terminationGracePeriodSeconds"]
            )
            if now_s - told_s >= grace_s or self.abandoned.wait(_POLL_S):
                break
        return timed_out

    def _report_end(self, code: int, cause: dict, timed_out: bool = False) -> None:
        ended = {"exitCode": code, "startedAt": self._began, "finishedAt": _now(), **cause}
        more = {"reason": "DeadlineExceeded"} if timed_out else {}
        self._report("Failed" if code or timed_out else "Succeeded", {"terminated": ended}, **more)

    def _report(self, phase: str, state: dict, **more) -> None:
        spec, is_ready = self.pod["spec"]["containers"][0], phase == "Running"
        container = {"name": spec["name"], "image": spec["image"], "imageID": "", "restartCount": 0}
        status = {
            "phase": phase,
            "startTime": self._began,
            "podIP": "127.0.0.1",
            "conditions": [{"type": "Ready", "status": str(is_ready)}],
            "containerStatuses": [{**container, "ready": is_ready, "state": state}],
            **more,
        }
        path, changes = f"{pod_path(self.pod)}/status", {"metadata": {"uid": self._uid}}
        self._insist(
            lambda: self._agent.api.patch(path, changes | {"status": status}, "strategic-merge")
        )

    def _insist(self, request) -> None:
        """A pod that has gone or been replaced is refused for ever, but is soon abandoned."""
        while not self.abandoned.is_set():
            try:
                request()
            except (*UNREACHABLE, RefusedError):
                self.abandoned.wait(0.1)
            else:
                return


class NodeAgent:
    """Commands run in `folder`. A node leads to its logs by giving `port` as its kubelet's."""

    def __init__(self, plane: ControlPlane, folder: Path) -> None:
        self.api, self.folder = plane.api, folder
        self._workers: dict[str, _PodWorker] = {}
        self._dead_nodes: set[str] = set()
        self.refuses: Callable[[dict], bool] = lambda pod: False
        agent = self

        class Logs(Handler):
            def do_GET(self) -> None:
                try:
                    self.reply(200, agent._logs_at(self.path), "text/plain")
                except RefusedError as refusal:
                    self.reply(refusal.status, b"", "text/plain")

        self._server = Server(plane.folder, Logs)
        self.port = self._server.server_port
        self._watch = Watch(self.api, "/api/v1/pods", self._heard)

    def log_of(self, pod: dict) -> Path:
        return self.folder / f"{pod['metadata']['uid']}.log"

    def running_on(self, node: str) -> list[dict]:
        workers = (it for it in list(self._workers.values()) if not (it.is_over or it.is_refused))
        return [each.pod for each in workers if each.pod["spec"]["nodeName"] == node]

    def power_off(self, node: str) -> None:
        self._dead_nodes.add(node)
        self._abandon(
            [w for w in list(self._workers.values()) if w.pod["spec"]["nodeName"] == node]
        )

    def close(self) -> None:
        try:
            self._watch.close()
        finally:
            self._abandon(list(self._workers.values()))
            self._server.close()

    def _abandon(self, workers: list[_PodWorker]) -> None:
        for worker in workers:
            worker.abandoned.set()
        for worker in workers:
            worker.join()

    def _logs_at(self, address: str) -> bytes:
        url = urlsplit(address)
        namespace, name = url.path.split("/")[2:4]
        log = self.log_of(self.api.get(f"/api/v1/namespaces/{namespace}/pods/{name}"))
        lines = log.read_bytes().splitlines(keepends=True) if log.exists() else []
        return b"".join(lines[-int(parse_qs(url.query).get("tailLines", [0])[0]) :])

    def _heard(self, change: str, pod: dict) -> None:
        node, uid = pod["spec"].get("nodeName"), pod["metadata"]["uid"]
        if not node or node in self._dead_nodes:
            return
        if uid not in self._workers:
            worker = _PodWorker(self, pod)
            worker.start()
            self._workers[uid] = worker
        worker = self._workers[uid]
        worker.pod = pod
        if change == "DELETED":
            worker.abandoned.set()
        elif "deletionTimestamp" in pod["metadata"]:
            worker.deleting.set()
