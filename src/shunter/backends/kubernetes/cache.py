"""The cluster as the watches have told it, and what has changed since anyone looked."""

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

from shunter.backends.kubernetes.client.watch import WatchUpdate
from shunter.backends.kubernetes.pod_view import Pod, Tenant, own_origin
from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.nodes import NodeInfo, read_node
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.formats.kubernetes.pods import PodInfo, with_volumes
from shunter.formats.kubernetes.quantities import PODS

Thing = TypeVar("Thing")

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
    def __init__(self, is_shadow: bool = False) -> None:
        self.nodes: dict[str, NodeInfo] = {}
        self.fleet = NodeIndex([])
        """The nodes as the engine knows them, which may be a moment behind."""
        self.fleet_is_stale = True
        self.pods: dict[str, Pod] = {}
        self.groups: dict[str, dict[str, Pod]] = {}
        """By origin, and then uid."""
        self.books = Occupancy()
        self.stirred: dict[str, None] = {}
        """The origins whose pods have changed."""
        self.stirred_nodes: set[str] = set()
        self.node_of: dict[str, str] = {}
        """For each pod in the books, be it bound or only about to be."""
        self.last_seen: dict[str, Pod] = {}
        """Until their runs have counted them: pods that ended by themselves, or went unwatched."""
        self._is_shadow, self._is_listed = is_shadow, False
        self._imagined: dict[str, str] = {}
        """In shadow mode: the pods that it places, and where each really went."""
        self._nodes_by_uid: dict[str, NodeInfo] = {}
        self._storage: dict[bool, dict[str, Json]] = {True: {}, False: {}}
        self._named: dict[tuple[str, str], Json] = {}
        self._claimants: dict[str, None] = {}
        self._alone: set[str] = set()
        self._disowned: set[str] = set()

    def hear_nodes(self, changes: WatchUpdate[NodeInfo]) -> None:
        for uid, node in _each(changes, self._nodes_by_uid):
            before = self._nodes_by_uid.pop(uid, None)
            if before and self.nodes.get(before.name) is before:
                del self.nodes[before.name]
            if node:
                self.nodes[node.name] = self._nodes_by_uid[uid] = node
            if node != before:
                self.stirred_nodes |= {each.name for each in (node, before) if each}
                self.fleet_is_stale |= not (node and before) or _build(node) != _build(before)

    def hear_pods(self, changes: WatchUpdate[Pod | Tenant | None]) -> None:
        for uid, pod in _each(changes, self.pods | self.node_of if changes.is_whole else {}):
            if isinstance(pod, Tenant):
                self.node_of[uid] = pod.node
                self.books.hold(uid, *pod)
                self.stirred_nodes.add(pod.node)
            elif pod:
                self._put(self._unplaced(pod) if self._is_shadow else pod)
            else:
                if changes.is_whole and uid in self.pods:
                    self._remember(self.pods[uid])
                self._drop(uid)
                self.release(uid)
                self._alone.discard(uid)
                self._disowned.discard(uid)
                self._imagined.pop(uid, None)
        self._is_listed = True

    def hear_storage(self, are_claims: bool, changes: WatchUpdate[Json]) -> None:
        known = self._storage[are_claims]
        for uid, thing in _each(changes, known):
            if (before := known.pop(uid, None)) and self._named.get(_name(before)) is before:
                del self._named[_name(before)]
            if thing:
                known[uid] = self._named[_name(thing)] = thing
        self.stirred |= {self.pods[uid].origin: None for uid in self._claimants}

    def resolved(self, pod: Pod) -> PodInfo:
        """With what its volumes ask of a node."""
        if not pod.info.claims:
            return pod.info
        find = self._named.get
        return with_volumes(pod.info, lambda *name: find(name), lambda name: find(("", name)))

    def claim(self, pod: Pod, node: str) -> None:
        self.release(pod.info.uid)
        self.node_of[pod.info.uid] = node
        self.books.hold(pod.info.uid, node, pod.info.demand)
        self.stirred_nodes.add(node)

    def release(self, uid: str) -> None:
        if node := self.node_of.pop(uid, None):
            self.books.release(uid)
            self.stirred_nodes.add(node)

    def set_apart(self, pod: Pod) -> None:
        """A pod beyond its gang's size becomes a job of its own."""
        self._alone.add(pod.info.uid)
        self._put(pod)

    def disown(self, pod: Pod) -> None:
        """It counts as leaving from now, though its deletion may take a while."""
        self._disowned.add(pod.info.uid)
        self._put(self.pods[pod.info.uid])

    def members(self, origin: str) -> list[Pod]:
        return list(self.groups.get(origin, {}).values())

    def waiting(self, origin: str) -> list[Pod]:
        """In rank order. A copy does not count until the pod that it replaces is going."""
        pods = (
            pod
            for uid, pod in self.groups.get(origin, {}).items()
            if not (uid in self.node_of or pod.info.has_ended or pod.is_leaving)
            and not self.is_spare(pod)
        )
        return sorted(pods, key=lambda pod: pod.info.rank)

    def is_spare(self, pod: Pod) -> bool:
        original = self.pods.get(pod.replaces)
        return bool(original and original.origin == pod.origin and not original.is_leaving)

    def closure(self, name: str, counts_pods: bool = True) -> str:
        """Why a node takes no pod at all, if so."""
        node = self.nodes.get(name)
        if not node or not node.is_ready:
            return "not ready" if node else "deleted"
        if node.is_cordoned:
            return "cordoned"
        is_full = counts_pods and self.books.used[name][PODS] >= node.allocatable.get(PODS, 0)
        return "at its limit of pods" if is_full else ""

    def renew_fleet(self) -> None:
        self.fleet = NodeIndex([self.nodes[name] for name in sorted(self.nodes)])
        self.fleet_is_stale = False

    def _put(self, pod: Pod) -> None:
        info = pod.info
        if info.uid in self._alone:
            pod = pod._replace(origin=own_origin(info), info=info._replace(gang=None))
        if info.uid in self._disowned:
            pod = pod._replace(is_leaving=True)
        self._drop(info.uid)
        self.pods[info.uid] = self.groups.setdefault(pod.origin, {})[info.uid] = pod
        self.stirred[pod.origin] = None
        if info.has_ended:
            self._remember(pod)
            self.release(info.uid)
        elif info.node:
            self.claim(pod, info.node)
        elif info.claims:
            self._claimants[info.uid] = None

    def _remember(self, pod: Pod) -> None:
        if pod.info.uid in self.node_of and not pod.is_leaving:
            self.last_seen[pod.info.uid] = pod

    def _drop(self, uid: str) -> None:
        self._claimants.pop(uid, None)
        if pod := self.pods.pop(uid, None):
            self.stirred[pod.origin] = None
            del self.groups[pod.origin][uid]
            if not self.groups[pod.origin]:
                del self.groups[pod.origin]

    def _unplaced(self, pod: Pod) -> Pod:
        """The real scheduler's choice is reported, and then kept from the books."""
        uid, node = pod.info.uid, pod.info.node
        if uid not in self._imagined and (uid in self.pods or (node and not self._is_listed)):
            return pod
        if node and not self._imagined.get(uid):
            _log.info({"event": "really_bound", "pod": pod.title, "node": node})
        self._imagined[uid] = node
        return pod._replace(info=pod.info._replace(node=""))


def _each(changes: WatchUpdate[Thing], known: Iterable[str]) -> Iterator[tuple[str, Thing | None]]:
    if changes.is_whole:
        yield from [(uid, None) for uid in known if uid not in changes.things]
    yield from changes.things.items()


def _build(node: NodeInfo) -> NodeInfo:
    return node._replace(is_ready=True, is_cordoned=False)


def _name(thing: Json) -> tuple[str, str]:
    return thing["metadata"].get("namespace", ""), thing["metadata"]["name"]
