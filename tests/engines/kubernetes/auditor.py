"""Judges a scheduler from the API server's own watch, which itself accepts any binding.

It shares no code with Shunter, and reads none of its markers: tests label their gangs for it.
"""

import re
import time
from collections import Counter, defaultdict
from fractions import Fraction
from uuid import uuid4

from tests.backends.processes import eventually
from tests.engines.kubernetes.api import Api, Watch, has_ended, pod_path

_GANG, _SIZE = "audit.test/gang", "audit.test/size"
_UNITS = {"": 1, "m": Fraction(1, 1000), "k": 10**3, "M": 10**6, "G": 10**9}
_UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


def gang_labels(name: str, size: int) -> dict[str, str]:
    return {_GANG: name, _SIZE: str(size)}


def _amounts(quantities: dict[str, str]) -> Counter:
    parts = {name: re.fullmatch(r"(\d+)(\w*)", text) for name, text in quantities.items()}
    return Counter({name: int(part[1]) * _UNITS[part[2]] for name, part in parts.items()})


def _needs(spec: dict) -> Counter:
    needs = Counter(pods=1)
    for container in spec["containers"]:
        needs += _amounts(container["resources"].get("requests", {}))
    for container in spec.get("initContainers", ()):
        needs |= _amounts(container["resources"].get("requests", {}))
    return needs


class Auditor:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.bound: dict[str, dict] = {}
        """By uid, the last form of every pod that was ever bound."""
        self.before_deletion: dict[str, dict] = {}
        self.bound_at: dict[str, float] = {}
        self.ended_at: dict[str, float] = {}
        self._holding: dict[str, Counter] = {}
        self._used: dict[str, Counter] = defaultdict(Counter)
        self._peak: dict[str, Counter] = defaultdict(Counter)
        self._room: dict[str, Counter] = {}
        self._gone: set[str] = set()
        self._nodes = Watch(api, "/api/v1/nodes", self._heard_of_node)
        self._pods = Watch(api, "/api/v1/pods", self._heard_of_pod)
        self.given_twice: list[str] = []
        """The devices that two resource claims have had at once."""
        self.overlaps: dict[tuple[str, str], tuple[str, str]] = {}
        """By those claims, the names of their pods."""
        self.withdrawn: set[tuple[str, str]] = set()
        """The pairs of which one claim was freed before its pod was bound."""
        self._devices: dict[str, tuple[set[str], dict]] = {}
        self._claims = Watch(api, "/apis/resource.k8s.io/v1/resourceclaims", self._heard_of_claim)

    def close(self) -> None:
        self._nodes.close()
        self._pods.close()
        self._claims.close()

    def catch_up(self) -> None:
        """Returns once all that has happened to pods so far has been heard."""
        spec = {"schedulerName": "nobody", "containers": [{"name": "main", "image": "none"}]}
        body = {"metadata": {"name": f"audit-{uuid4()}"}, "spec": spec}
        marker = self._api.create("/api/v1/namespaces/default/pods", body)
        self._api.delete(pod_path(marker))
        eventually(lambda: marker["metadata"]["uid"] in self._gone or self._pods.error)

    def overcommitted(self) -> list[str]:
        """At any moment so far. A pod holds its room until it has ended or is gone."""
        self.catch_up()
        for node in self._api.items("/api/v1/nodes"):
            self._heard_of_node("ADDED", node)
        return [
            f"{node} held {amount} {resource} of {room}"
            for node, peak in list(self._peak.items())
            for resource, amount in peak.items()
            if amount > (room := self._room.get(node, Counter())[resource])
        ]

    def half_started(self) -> list[str]:
        """At present, since a gang's bindings are separate requests."""
        self.catch_up()
        started, holders = Counter(), set()
        for uid, pod in list(self.bound.items()):
            labels = pod["metadata"].get("labels", {})
            if _GANG in labels:
                gang = (labels[_GANG], int(labels[_SIZE]))
                started[gang] += uid in self._holding or pod["status"]["phase"] == "Succeeded"
                if uid in self._holding:
                    holders.add(gang)
        return [
            f"{name} has {started[name, size]} of {size} pods"
            for name, size in holders
            if started[name, size] < size
        ]

    def ever_bound(self, prefix: str = "") -> list[dict]:
        self.catch_up()
        return [p for p in list(self.bound.values()) if p["metadata"]["name"].startswith(prefix)]

    def _heard_of_node(self, _change: str, node: dict) -> None:
        self._room[node["metadata"]["name"]] = _amounts(node["status"]["allocatable"])

    def _heard_of_claim(self, change: str, claim: dict) -> None:
        allocation = claim["status"].get("allocation", {}) if change != "DELETED" else {}
        results = allocation.get("devices", {}).get("results", ())
        devices = {f"{each['driver']}/{each['pool']}/{each['device']}" for each in results}
        uid, consumer = claim["metadata"]["uid"], [{}, *claim["status"].get("reservedFor", ())][-1]
        before, last = self._devices.pop(uid, (set(), {}))
        if before != devices:
            if last.get("uid") not in self.bound:
                self.withdrawn |= {pair for pair in self.overlaps if uid in pair}
            for other, (held, theirs) in self._devices.items():
                if devices & held:
                    self.given_twice += devices & held
                    self.overlaps[uid, other] = consumer.get("name", ""), theirs.get("name", "")
        if devices:
            self._devices[uid] = devices, consumer

    def _heard_of_pod(self, change: str, pod: dict) -> None:
        uid = pod["metadata"]["uid"]
        if node := pod["spec"].get("nodeName"):
            is_over = change == "DELETED" or has_ended(pod)
            if uid not in self.bound and not is_over:
                self._holding[uid] = _needs(pod["spec"])
                self._used[node] += self._holding[uid]
                self._peak[node] |= self._used[node]
            self.bound[uid] = pod
            if "deletionTimestamp" not in pod["metadata"] or uid not in self.before_deletion:
                self.before_deletion[uid] = pod
            self.bound_at.setdefault(uid, time.monotonic())
            if is_over:
                self._used[node] -= self._holding.pop(uid, Counter())
                self.ended_at.setdefault(uid, time.monotonic())
        if change == "DELETED":
            self._gone.add(uid)
