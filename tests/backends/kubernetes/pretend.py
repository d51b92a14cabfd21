"""An API server in memory, with the adapter's methods. Like a real one, it takes any binding."""

import json
from collections import Counter, defaultdict
from copy import deepcopy
from itertools import count
from queue import SimpleQueue
from threading import RLock
from urllib.parse import parse_qs, urlsplit
from uuid import uuid4

from shunter.backends.kubernetes.client.api import Api, ApiError

GPU = "nvidia.com/gpu"
NOW = "2026-01-01T00:00:00Z"


def gang(name, size, may_run_again=True):
    marks = {"pod-group-name": name, "pod-group-total-count": str(size)}
    notes = {f"kueue.x-k8s.io/{key}": value for key, value in marks.items()}
    return notes | {"shunter/preemptible": str(may_run_again)}


def kueue_status(values, level="kubernetes.io/hostname", **conditions):
    """Of a Workload that topology-aware scheduling has admitted, as `v1beta2` has it."""
    conditions = {"Admitted": True} | conditions
    domains = len(values.get("individual", {}).get("roots", "1"))
    part = {"domainCount": domains, "valuesPerLevel": [values], "podCounts": {"universal": 1}}
    pod_set = {"name": "main", "topologyAssignment": {"levels": [level], "slices": [part]}}
    return {
        "admission": {"clusterQueue": "queue", "podSetAssignments": [pod_set]},
        "conditions": [{"type": it, "status": str(is_so)} for it, is_so in conditions.items()],
    }


class PretendApi(Api):
    """`before` and `after` see each write's path, and may raise ApiError."""

    def __init__(self):
        self.things = defaultdict(dict)
        self.writes, self.overcommitted, self.events, self.logs = [], [], [], {}
        self.before = self.after = lambda path: None
        self.is_silent = False
        self._history, self._watches = [], []
        self._versions, self.lock = count(1), RLock()

    def add_node(self, name, gpus=4, pods=110, labels=None, has=()):
        room = {"cpu": "8", "memory": "32Gi", GPU: str(gpus), "pods": str(pods), **dict(has)}
        status = {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        metadata = {"name": name, "labels": labels or {}}
        self.put("nodes", {"metadata": metadata, "spec": {}, "status": status})

    def add_pod(self, name, gpus=1, notes=None, port=None, metadata=(), wants=(), **spec):
        container = {"name": "main", "resources": {"limits": {GPU: str(gpus), **dict(wants)}}}
        container["ports"] = [{"containerPort": port, "hostPort": port}] if port else []
        metadata = {
            "name": name,
            "namespace": "default",
            "annotations": notes or {},
            **dict(metadata),
        }
        spec = {"schedulerName": "shunter", "containers": [container], **spec}
        self.put("pods", {"metadata": metadata, "spec": spec})

    def end(self, name, code=0):
        ended = [{"name": "main", "state": {"terminated": {"exitCode": code}}}]
        status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": ended}
        self.put("pods", self.things["pods"][name] | {"status": status})

    def put(self, kind, thing):
        with self.lock:
            first = {"uid": str(uuid4()), "creationTimestamp": NOW}
            thing = deepcopy(thing | {"metadata": first | thing["metadata"]})
            self.things[kind][thing["metadata"]["name"]] = thing
            self._tell(kind, "MODIFIED", thing)

    def remove(self, kind, name):
        with self.lock:
            self._tell(kind, "DELETED", self.things[kind].pop(name))

    def placed(self, prefix=""):
        """The node of each pod that has not ended, or None."""
        with self.lock:
            return {
                name: pod["spec"].get("nodeName")
                for name, pod in self.things["pods"].items()
                if name.startswith(prefix) and "phase" not in pod.get("status", {})
            }

    def reason(self, name):
        return self.things["pods"][name].get("status", {}).get("conditions", [{}])[0].get("message")

    def expire_watches(self):
        self.is_silent = False
        self._end_watches({"type": "ERROR", "object": {"code": 410, "message": "too old"}})

    def await_turn(self): ...

    def close(self):
        self._end_watches(None)

    def call(self, method, path, body=None, form=""):
        words = urlsplit(path).path.split("/")
        first = 3 if words[1] == "api" else 4
        first += 2 * (words[first] == "namespaces" and len(words) > first + 2)
        kind, name, part, *_ = [*words[first:], "", ""]
        if method == "GET":
            with self.lock:
                return self._read(kind, name, part)
        self.before(path)
        with self.lock:
            if "dryRun" not in path:
                self.writes.append((method, kind, part))
                self._write(method, kind, name, part, body)
        self.after(path)
        return b"{}"

    def stream(self, path, silence_s):
        url, events = urlsplit(path), SimpleQueue()
        kind, since = url.path.split("/")[-1], int(parse_qs(url.query)["resourceVersion"][0])
        with self.lock:
            self._watches.append((kind, events))
            missed = [event for of, at, event in self._history if of == kind and at > since]
        yield from [{}, *missed]
        yield from iter(events.get, None)

    def _read(self, kind, name, part):
        things = self.things.get(kind, {})
        if not name:
            version = {"resourceVersion": str(next(self._versions))}
            return json.dumps({"items": list(things.values()), "metadata": version})
        if name not in things:
            raise ApiError(404, "not found")
        return self.logs.get(name, b"") if part == "log" else json.dumps(things[name])

    def _write(self, method, kind, name, part, body):
        if kind == "events":
            return self.events.append(body)
        stored = self.things[kind].get(name or body["metadata"]["name"])
        if name and not stored:
            raise ApiError(404, "not found")
        version = body.get("metadata", {}).get("resourceVersion")
        is_stale = version and version != stored["metadata"]["resourceVersion"]
        if (
            is_stale
            or (stored and not name)
            or (part == "binding" and "nodeName" in stored["spec"])
        ):
            raise ApiError(409, "conflict")
        if method == "DELETE" or part == "eviction":
            return self.remove(kind, name)
        if part == "binding":
            self.put(kind, stored | {"spec": stored["spec"] | {"nodeName": body["target"]["name"]}})
            return self._audit(body["target"]["name"])
        if kind == "nodes":
            return self.put(kind, stored | {"spec": stored["spec"] | body["spec"]})
        if part and "status" not in body:
            notes = stored["metadata"].get("annotations", {}) | body["metadata"]["annotations"]
            return self.put(
                kind, stored | {"metadata": stored["metadata"] | {"annotations": notes}}
            )
        return self.put(kind, stored | {"status": body["status"]} if part else body)

    def _audit(self, node):
        used = Counter()
        for name in (name for name, at in self.placed().items() if at == node):
            container = self.things["pods"][name]["spec"]["containers"][0]
            used.update({"pods": 1, GPU: int(container["resources"]["limits"].get(GPU, 0))})
        room = self.things["nodes"][node]["status"]["allocatable"]
        self.overcommitted += [(node, each) for each in used if used[each] > int(room[each])]

    def _tell(self, kind, change, thing):
        thing["metadata"]["resourceVersion"] = str(version := next(self._versions))
        event = {"type": change, "object": deepcopy(thing)}
        self._history.append((kind, version, event))
        for of, events in () if self.is_silent else self._watches:
            if of == kind:
                events.put(event)

    def _end_watches(self, last):
        with self.lock:
            while self._watches:
                self._watches.pop()[1].put(last)
