"""What is kept of the objects that are watched."""

import logging
from collections.abc import Iterable, Iterator

from shunter.backends.kubernetes.client.connection import Thing, WatchUpdate
from shunter.backends.kubernetes.pod_view import ForeignPod, Pod, own_origin
from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.nodes import NodeInfo, read_node
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.formats.kubernetes.pods import PodInfo, with_volumes
from shunter.formats.kubernetes.resources import PODS

CLAIMS, VOLUMES = "persistentvolumeclaims", "persistentvolumes"

_log = logging.getLogger(__name__)


def view_node(node: Json) -> NodeInfo:
    """One that cannot be read offers nothing, and its pods are let be."""
    try:
        return read_node(node)
    except ValueError as error:
        name = node["metadata"]["name"]
        _log.warning({"event": "node_unusable", "node": name, "cause": str(error)})
        return NodeInfo(name, {}, (), {}, (), is_ready=False, is_cordoned=False)


def view_storage(thing: Json) -> Json:
    kept = ("name", "namespace", "labels", "deletionTimestamp")
    metadata = {name: value for name, value in thing["metadata"].items() if name in kept}
    return {"metadata": metadata, "spec": thing["spec"], "status": thing.get("status")}


class ClusterCache:
    """The cluster as the watches have told it, and what has changed since anyone looked."""

    def __init__(self, is_shadow: bool = False) -> None:
        self.nodes: dict[str, NodeInfo] = {}
        self.fleet = NodeIndex([])
        """The nodes as the engine knows them, which may be a moment behind."""
        self.fleet_is_stale = True
        self.pods: dict[str, Pod] = {}
        self.groups: dict[str, dict[str, Pod]] = {}
        """By origin, and then uid."""
        self.occupancy = Occupancy()
        self.changed: dict[str, None] = {}
        """The origins whose pods have changed."""
        self.changed_nodes: set[str] = set()
        self.node_of: dict[str, str] = {}
        """For each pod that holds room, be it bound or only about to be."""
        self.last_seen: dict[str, Pod] = {}
        """Until their runs have counted them: pods that ended by themselves, or went unwatched."""
        self._is_shadow, self._is_listed = is_shadow, False
        self._really_bound: dict[str, str] = {}
        """In shadow mode: the pods that it places, and where each really went."""
        self._storage: dict[str, dict[str, Json]] = {CLAIMS: {}, VOLUMES: {}}
        self._claimants: dict[str, None] = {}
        self._alone: set[str] = set()
        self._discarded: set[str] = set()

    def hear_nodes(self, changes: WatchUpdate[NodeInfo]) -> None:
        for name, node in _each(changes, self.nodes):
            before = self.nodes.pop(name, None)
            if node:
                self.nodes[name] = node
            if node != before:
                self.changed_nodes.add(name)
                self.fleet_is_stale |= not (node and before) or _shape(node) != _shape(before)

    def hear_pods(self, changes: WatchUpdate[Pod | ForeignPod | None]) -> None:
        for uid, pod in _each(changes, self.pods | self.node_of if changes.is_whole else {}):
            if isinstance(pod, ForeignPod):
                self.node_of[uid] = pod.node
                self.occupancy.hold(uid, *pod)
                self.changed_nodes.add(pod.node)
            elif pod:
                self._put(self._unplaced(pod) if self._is_shadow else pod)
            else:
                if changes.is_whole and uid in self.pods:
                    self._remember(self.pods[uid])
                self._drop(uid)
                self.release(uid)
                self._alone.discard(uid)
                self._discarded.discard(uid)
                self._really_bound.pop(uid, None)
        self._is_listed = True

    def hear_storage(self, plural: str, changes: WatchUpdate[Json]) -> None:
        known = self._storage[plural]
        for name, thing in _each(changes, known):
            known.pop(name, None)
            if thing:
                known[name] = thing
        self.changed |= {self.pods[uid].origin: None for uid in self._claimants}

    def resolved(self, pod: Pod) -> PodInfo:
        """With what its volumes ask of a node."""
        if not pod.info.claims:
            return pod.info
        return with_volumes(pod.info, self._storage[CLAIMS], self._storage[VOLUMES])

    def claim(self, pod: Pod, node: str) -> None:
        self.release(pod.info.uid)
        self.node_of[pod.info.uid] = node
        self.occupancy.hold(pod.info.uid, node, pod.info.demand)
        self.changed_nodes.add(node)

    def release(self, uid: str) -> None:
        if node := self.node_of.pop(uid, None):
            self.occupancy.release(uid)
            self.changed_nodes.add(node)

    def set_apart(self, pod: Pod) -> None:
        """A pod beyond its gang's size becomes a job of its own."""
        self._alone.add(pod.info.uid)
        self._put(pod)

    def discard(self, pod: Pod) -> None:
        """It counts as terminating from now, though its deletion may take a while."""
        self._discarded.add(pod.info.uid)
        self._put(self.pods[pod.info.uid])

    def members(self, origin: str) -> list[Pod]:
        return list(self.groups.get(origin, {}).values())

    def bound(self, origin: str) -> list[Pod]:
        return [pod for pod in self.members(origin) if pod.info.node]

    def waiting(self, origin: str) -> list[Pod]:
        """In rank order. A copy does not count until the pod that it replaces is going."""
        unbound = (pod for pod in self.members(origin) if pod.info.uid not in self.node_of)
        pods = (pod for pod in unbound if pod.is_active and not self.is_spare(pod))
        return sorted(pods, key=lambda pod: pod.info.rank)

    def is_spare(self, pod: Pod) -> bool:
        original = self.pods.get(pod.replaces)
        return bool(original and original.origin == pod.origin and not original.is_terminating)

    def closure(self, name: str, counts_pods: bool = True) -> str:
        """Why a node takes no pod at all, if so."""
        node = self.nodes.get(name)
        if not node or not node.is_ready:
            return "not ready" if node else "deleted"
        if node.is_cordoned:
            return "cordoned"
        is_full = counts_pods and self.occupancy.used[name][PODS] >= node.allocatable.get(PODS, 0)
        return "at its limit of pods" if is_full else ""

    def renew_fleet(self) -> None:
        self.fleet = NodeIndex([self.nodes[name] for name in sorted(self.nodes)])
        self.fleet_is_stale = False

    def _put(self, pod: Pod) -> None:
        info = pod.info
        if info.uid in self._alone:
            pod = pod._replace(origin=own_origin(info), info=info._replace(gang=None))
        if info.uid in self._discarded:
            pod = pod._replace(is_terminating=True)
        self._drop(info.uid)
        self.pods[info.uid] = self.groups.setdefault(pod.origin, {})[info.uid] = pod
        self.changed[pod.origin] = None
        if info.has_ended:
            self._remember(pod)
            self.release(info.uid)
        elif info.node:
            self.claim(pod, info.node)
        elif info.claims:
            self._claimants[info.uid] = None

    def _remember(self, pod: Pod) -> None:
        if pod.info.uid in self.node_of and not pod.is_terminating:
            self.last_seen[pod.info.uid] = pod

    def _drop(self, uid: str) -> None:
        self._claimants.pop(uid, None)
        if pod := self.pods.pop(uid, None):
            self.changed[pod.origin] = None
            del self.groups[pod.origin][uid]
            if not self.groups[pod.origin]:
                del self.groups[pod.origin]

    def _unplaced(self, pod: Pod) -> Pod:
        """The real scheduler's choice is reported, and then kept from the occupancy."""
        uid, node = pod.info.uid, pod.info.node
        if uid not in self._really_bound and (uid in self.pods or (node and not self._is_listed)):
            return pod
        if node and not self._really_bound.get(uid):
            _log.info({"event": "really_bound", "pod": pod.title, "node": node})
        self._really_bound[uid] = node
        return pod._replace(info=pod.info._replace(node=""))


def _each(changes: WatchUpdate[Thing], known: Iterable[str]) -> Iterator[tuple[str, Thing | None]]:
    if changes.is_whole:
        yield from [(uid, None) for uid in known if uid not in changes.things]
    yield from changes.things.items()


def _shape(node: NodeInfo) -> NodeInfo:
    return node._replace(is_ready=True, is_cordoned=False)
