"""What is kept of the objects that are watched."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Mapping

from shunter.backends.kubernetes.claim_cache import ClaimCache
from shunter.backends.kubernetes.client.connection import WatchUpdate
from shunter.backends.kubernetes.pod_view import ForeignPod, Pod
from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.dra.devices import Inventory
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.nodes import NodeInfo, read_node
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.formats.kubernetes.pods import PodInfo
from shunter.formats.kubernetes.resources import PODS

OVERSTAY_S = 60.0
"""Past its grace, after which a terminating pod is no longer awaited."""

_log = logging.getLogger(__name__)


def view_node(node: Json, own_key: str = "") -> NodeInfo:
    """One that cannot be read offers nothing, and its pods are let be."""
    try:
        return read_node(node, own_key)
    except ValueError as error:
        name = node["metadata"]["name"]
        _log.warning({"event": "node_unusable", "node": name, "cause": str(error)})
        return NodeInfo(name, {}, (), {}, (), is_ready=False, is_cordoned=False)


def view_namespace(namespace: Json) -> Mapping[str, str]:
    return namespace["metadata"].get("labels") or {}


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
        self.claims = ClaimCache(self.occupancy)
        self.foreign: dict[str, ForeignPod] = {}
        """Other schedulers' pods that wait."""
        self.rivals: set[str] = set()
        """Those of them that wait for devices, and so may be given some at any moment."""
        self.has_met_rivals = False
        """Whether another scheduler gives out devices here."""
        self.kept_nodes: set[str] = set()
        """Those that have this scheduler's own taint."""
        self.abandoned: set[str] = set()
        """The pods of deleted nodes that may not be made again. The cluster collects them."""
        self.moved: dict[str, str] = {}
        """By uid, the origin of a pod that is of another job than it seems."""
        self.is_shadow, self._is_listed = is_shadow, False
        self._awaited: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._drained: set[str] = set()
        self._really_bound: dict[str, str] = {}
        """In shadow mode: the pods that it places, and where each really went."""
        self._apart: dict[str, set[str]] = defaultdict(set)
        """By gang, the pods beyond its size."""
        self._discarded: set[str] = set()

    def hear_nodes(self, changes: WatchUpdate[NodeInfo]) -> None:
        for name, node in changes.each(self.nodes):
            before = self.nodes.pop(name, None)
            if node:
                self.nodes[name] = node
            if node != before:
                self.kept_nodes.discard(name)
                self.kept_nodes.update([name] if node and node.is_kept else ())
                self._note_closure(name)
                self.fleet_is_stale |= not (node and before) or _shape(node) != _shape(before)

    def hear_pods(self, changes: WatchUpdate[Pod | ForeignPod | None]) -> None:
        for uid, pod in changes.each(
            {*self.pods, *self.node_of, *self.foreign} if changes.is_whole else ()
        ):
            self.rivals.discard(uid)
            before = self.foreign.pop(uid, None)
            if isinstance(pod, ForeignPod):
                now_s = pod.came_s if changes.is_whole else time.monotonic()
                self._put_foreign(uid, pod._replace(came_s=before.came_s if before else now_s))
            elif pod:
                self._put(self._unplaced(pod) if self.is_shadow else pod)
            else:
                if changes.is_whole and uid in self.pods:
                    self._remember(self.pods[uid])
                self._drop(uid)
                self.release(uid)
                for marked in (self._discarded, self.abandoned):
                    marked.discard(uid)
                self._really_bound.pop(uid, None)
                self.moved.pop(uid, None)
        self._is_listed = True

    def hear_namespaces(self, changes: WatchUpdate[Mapping[str, str]]) -> None:
        for name, labels in changes.things.items():
            self.occupancy.neighbours.label_namespace(name, labels)
        self.claims.has_moved = True

    def take_in_claims(self) -> None:
        """Once the watches' news has been delivered."""
        claims = self.claims
        self.changed |= {
            self.pods[it].origin: None for it in claims.take_changed_pods() if it in self.pods
        }
        self.changed_nodes |= claims.changed_nodes
        self.fleet_is_stale |= claims.are_devices_stale
        claims.changed_nodes, claims.are_devices_stale = set(), False

    def drain(self, names: Collection[str]) -> None:
        """Those that the service keeps jobs off."""
        changed, self._drained = self._drained ^ {*names}, {*names}
        for name in changed:
            self._note_closure(name)

    def resolved(self, pod: Pod) -> PodInfo:
        return self.occupancy.resolve(pod.info)

    def reserve(self, pod: Pod, node: str, demand: Demand) -> None:
        """For a pod that is to be bound where it has no obstacle."""
        self.release(pod.info.uid)
        self.node_of[pod.info.uid] = node
        self.occupancy.reserve(pod.info.uid, self.fleet.nodes[self.fleet.index[node]], demand)
        self.changed_nodes.add(node)

    def release(self, uid: str) -> None:
        if node := self.node_of.pop(uid, None):
            self.occupancy.release(uid)
            self.changed_nodes.add(node)

    def move(self, pod: Pod, origin: str) -> None:
        self.moved[pod.info.uid] = origin
        self._put(pod)

    def spare_members(self, origin: str) -> int:
        """Those that run beyond a gang's size, as jobs of their own. They make up for a loss."""
        if origin not in self._apart:
            return 0
        self._apart[origin] &= self.pods.keys()
        return sum(self.is_live(self.pods[uid]) for uid in self._apart[origin])

    def forget(self, origin: str) -> None:
        if not self.spare_members(origin):
            self._apart.pop(origin, None)

    def discard(self, pod: Pod) -> None:
        """It counts as terminating from now, though its deletion may take a while."""
        self._discarded.add(pod.info.uid)
        self._put(self.pods[pod.info.uid])

    def await_heir(self, pod: Pod) -> None:
        """The next pod that its controller makes in its place is the same job."""
        if pod.owner and not pod.info.gang and pod.origin not in self._awaited[pod.place]:
            self._awaited[pod.place].append(pod.origin)

    def await_no_heir(self, origin: str) -> None:
        for place, origins in list(self._awaited.items()):
            if not (left := [each for each in origins if each != origin]):
                del self._awaited[place]
            origins[:] = left

    def is_live(self, pod: Pod) -> bool:
        return bool(pod.info.node) and pod.is_active and pod.info.uid not in self.abandoned

    def is_lost(self, pod: Pod) -> bool:
        """Whether it is terminating, and no kubelet can be expected to finish that."""
        node = self.nodes.get(pod.info.node)
        is_unattended = bool(pod.info.node) and not (node and node.is_ready)
        return pod.is_terminating and (is_unattended or time.time() > pod.gone_by_s + OVERSTAY_S)

    def members(self, origin: str) -> list[Pod]:
        return list(self.groups.get(origin, {}).values())

    def bound(self, origin: str) -> list[Pod]:
        """Less those that have failed, and have been replaced since."""
        pods = [pod for pod in self.members(origin) if pod.info.node]
        last_s = max((pod.created_s for pod in pods), default=0.0)
        return [
            it
            for it in pods
            if not it.exit_code or last_s <= it.created_s or last_s < (it.ended_s or 0)
        ]

    def waiting(self, origin: str) -> list[Pod]:
        """In rank order. A copy does not count until the pod that it replaces is going.

        Of two gangs with one name, the earlier is being deleted.
        """
        unbound = (pod for pod in self.members(origin) if pod.info.uid not in self.node_of)
        pods = [pod for pod in unbound if pod.is_active and not self.is_spare(pod)]
        if pods[1:]:
            newest = max(pods, key=lambda pod: pod.created_s).generation
            pods = [pod for pod in pods if pod.generation == newest]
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
        inventory = Inventory(self.claims.slices.values(), self.nodes)
        self.occupancy.allocator.restock(inventory)
        self.fleet = NodeIndex([inventory.equip(self.nodes[name]) for name in sorted(self.nodes)])
        self.fleet_is_stale = False

    def _note_closure(self, name: str) -> None:
        self.changed_nodes.add(name)
        self.occupancy.closed.discard(name)
        if name in self._drained or self.closure(name, counts_pods=False):
            self.occupancy.closed.add(name)

    def _hold(self, uid: str, node: str, demand: Demand) -> None:
        self.release(uid)
        self.node_of[uid] = node
        self.occupancy.hold(uid, node, demand)
        self.changed_nodes.add(node)

    def _put_foreign(self, uid: str, pod: ForeignPod) -> None:
        self.release(uid)
        self.has_met_rivals |= pod.wants_devices
        if pod.is_waiting:
            self.foreign[uid] = pod
            self.rivals.update([uid] * pod.wants_devices)
        if pod.node:
            self._hold(uid, pod.node, pod.demand)

    def _put(self, pod: Pod) -> None:
        info = pod.info
        is_new = self._awaited and info.uid not in self.pods and not info.node
        if is_new and (origins := self._awaited.get(pod.place)):
            self.moved[info.uid] = origins.pop(0)
        if info.uid in self.moved:
            pod = pod._replace(origin=self.moved[info.uid])
        if info.gang and pod.is_alone:
            self._apart[info.gang.key].add(info.uid)
            self.changed[info.gang.key] = None
            pod = pod._replace(info=info._replace(gang=None), digest=0)
        if info.uid in self._discarded:
            pod = pod._replace(is_terminating=True)
        self._drop(info.uid)
        self.pods[info.uid] = self.groups.setdefault(pod.origin, {})[info.uid] = pod
        self.changed[pod.origin] = None
        if info.has_ended:
            self._remember(pod)
            self.release(info.uid)
        elif info.node:
            self._hold(info.uid, info.node, info.demand)
        else:
            self.claims.follow(info.uid, info.demand)

    def _remember(self, pod: Pod) -> None:
        if pod.info.uid in self.node_of and not pod.is_terminating:
            self.last_seen[pod.info.uid] = pod

    def _drop(self, uid: str) -> None:
        if pod := self.pods.pop(uid, None):
            self.claims.unfollow(uid, pod.info.demand)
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


def _shape(node: NodeInfo) -> NodeInfo:
    return node._replace(is_ready=True, is_cordoned=False, is_kept=False)
