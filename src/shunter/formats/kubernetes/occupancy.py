"""The use of nodes, with what the core does not count: ports, volumes, claims and neighbours."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from shunter.formats.kubernetes import Patch
from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.dra.allocator import Allocator
from shunter.formats.kubernetes.dra.claims import ClaimSpec
from shunter.formats.kubernetes.dra.search import Pick
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.nodes import CLAIMED, NodeInfo, is_device
from shunter.formats.kubernetes.pod_affinity import Neighbour, Neighbours
from shunter.formats.kubernetes.pods import PodInfo
from shunter.formats.kubernetes.resources import CPU, MEMORY, HostPort
from shunter.formats.kubernetes.storage import Storage
from shunter.model.masks import Closure, union


def core_counts(resource: str) -> bool:
    return resource in (CPU, MEMORY) or is_device(resource)


class Occupancy:
    """Exactly what pods hold on each node, whoever scheduled them."""

    def __init__(self) -> None:
        self.used: dict[str, Counter[str]] = defaultdict(Counter)
        """By node and resource."""
        self.closed: set[str] = set()
        """The nodes that are cordoned or not ready."""
        self.neighbours, self.storage = Neighbours(), Storage()
        self.allocator = Allocator(self.used)
        self._ports: dict[str, list[HostPort]] = defaultdict(list)
        self._held: dict[str, tuple[str, Demand]] = {}

    def as_if_idle(self) -> "Occupancy":
        """For a trial. Pods' rules and volumes stay as they are."""
        idle = Occupancy()
        idle.closed, idle.neighbours, idle.storage = self.closed, self.neighbours, self.storage
        idle.allocator = self.allocator.as_if_idle(idle.used)
        return idle

    @contextmanager
    def without(self, uids: Iterable[str]) -> Iterator[None]:
        """For a trial, as if these pods had gone."""
        gone = {uid: self._held[uid] for uid in uids if uid in self._held}
        keys = [key for _, demand in gone.values() for key in demand.claim_keys]
        for uid, held in gone.items():
            self._leave(uid, *held)
        try:
            with self.allocator.without(gone, keys):
                yield
        finally:
            for uid, held in gone.items():
                self._enter(uid, *held)

    def resolve(self, pod: PodInfo) -> PodInfo:
        """With what its claims and their volumes ask of a node, or with faults."""
        demand = pod.demand
        if not (demand.rules or demand.volumes or demand.claim_keys):
            return pod
        try:
            near = [each for key in demand.volumes for each in self.storage.selectors(key)]
            claims = [self.allocator.check(key, pod.uid) for key in demand.claim_keys]
        except ValueError as error:
            return pod._replace(faults=(*pod.faults, str(error)))
        near += [it.allocation.nodes for it in claims if it.allocation and it.allocation.nodes]
        specs = tuple(None if each.allocation else each.spec for each in claims)
        wanted = list(filter(None, specs))
        # Beside a device plugin's GPUs, the core does not count what even a plain claim takes.
        is_particular = any(not it.is_plain or wanted[1:] or demand.devices for it in wanted)
        is_particular |= bool(demand.rules) or any(map(self.storage.is_contested, demand.volumes))
        return pod._replace(
            demand=replace(demand, claims=specs, near=tuple(near), is_particular=is_particular)
        )

    def hold(self, uid: str, node: str, demand: Demand) -> None:
        """In place of what this pod held before."""
        self.release(uid)
        self._held[uid] = node, demand
        self._enter(uid, node, demand)

    def reserve(self, uid: str, node: NodeInfo, demand: Demand) -> None:
        """With volumes and devices, for a pod that is to be bound where it has no obstacle."""
        self.hold(uid, node.name, demand)
        if demand.volumes:
            self.storage.reserve(uid, node, demand.volumes)
        if demand.claims:
            self.allocator.reserve(uid, self._plan(node, demand))

    def release(self, uid: str) -> None:
        if held := self._held.pop(uid, None):
            node, demand = held
            self._leave(uid, node, demand)
            self.storage.release(uid, demand.volumes)
            self.allocator.release(uid, demand.claim_keys)

    def amounts(self, uid: str) -> dict[str, int]:
        """What a pod holds, with the GPUs of its claims."""
        if uid not in self._held:
            return {}
        node, demand = self._held[uid]
        own = {name: amount for name, amount in demand.amounts if not name.startswith(CLAIMED)}
        return (
            own | self.allocator.amounts(uid, node, demand.claim_keys) if demand.claim_keys else own
        )

    def patches(self, pod: PodInfo) -> list[Patch]:
        """What must be written, once it is reserved, before it is bound."""
        return [
            *self.allocator.patches(pod.uid, pod.name, pod.demand.claim_keys),
            *self.storage.patches(pod.uid, pod.demand.volumes),
        ]

    def closed_mask(self, fleet: NodeIndex) -> int:
        return union(1 << fleet.index[name] for name in self.closed if name in fleet.index)

    def obstacle(self, fleet: NodeIndex, node: NodeInfo, demand: Demand) -> str:
        """Empty if the pod can go there now. Otherwise as in "with no room for its cpu"."""
        bit = 1 << fleet.index[node.name]
        closing = (cause for nodes, cause in self.by_neighbours(fleet, demand) if nodes & bit)
        return next(closing, "") or self.own_obstacle(node, demand)

    def own_obstacle(self, node: NodeInfo, demand: Demand) -> str:
        """The same, less what pods' rules say."""
        if demand.claims:
            try:
                self._plan(node, demand)
            except ValueError as error:
                return str(error)
            plain = tuple(each for each in demand.amounts if not each[0].startswith(CLAIMED))
            demand = replace(demand, amounts=plain)
        lack = self.lack(node, [demand])
        return lack or (self.storage.obstacle(node, demand.volumes) if demand.volumes else "")

    def lack(self, node: NodeInfo, demands: Iterable[Demand], counted_too: bool = True) -> str:
        """Empty if the node has the amounts and the ports for these pods now."""
        used, ports = self.used[node.name], list(self._ports[node.name])
        added: dict[str, int] = {}
        for demand in demands:
            for name, amount in demand.amounts:
                added[name] = added.get(name, 0) + amount
            for port in demand.ports:
                if any(map(port.clashes, ports)):
                    return f"with the host port {port.port}/{port.protocol} in use"
            ports += demand.ports
        for name, amount in added.items():
            is_short = used[name] + amount > node.allocatable.get(name, 0)
            if is_short and (counted_too or not core_counts(name)):
                return f"with no room for its {name}"
        return ""

    def by_neighbours(self, fleet: NodeIndex, demand: Demand) -> Iterator[Closure]:
        closed = self.closed_mask(fleet) if demand.rules else 0
        return self.neighbours.closures(fleet, _neighbour(demand), demand.constraints, closed)

    def uncounted(self, fleet: NodeIndex, demand: Demand) -> tuple[Closure, ...]:
        """The nodes that its ports, volumes and further resources close now. It visits them all."""
        closed: dict[str, int] = defaultdict(int)
        for index, node in enumerate(fleet.nodes):
            cause = self.lack(node, [demand], counted_too=False)
            if demand.volumes and not cause:
                cause = self.storage.obstacle(node, demand.volumes)
            if cause:
                closed[cause] |= 1 << index
        return tuple((nodes, cause) for cause, nodes in closed.items())

    def _plan(self, node: NodeInfo, demand: Demand) -> dict[str, list[Pick]]:
        claims: Iterable[tuple[str, ClaimSpec | None]]
        claims = zip(demand.claim_keys, demand.claims, strict=True)
        return self.allocator.plan(node, claims, demand.kind)

    def _enter(self, uid: str, node: str, demand: Demand) -> None:
        self._count(node, demand, 1)
        self._ports[node] += demand.ports
        self.neighbours.add(uid, node, _neighbour(demand))
        if demand.volumes:
            self.storage.mount(node, demand.volumes)

    def _leave(self, uid: str, node: str, demand: Demand) -> None:
        self._count(node, demand, -1)
        for port in demand.ports:
            self._ports[node].remove(port)
        self.neighbours.remove(uid)
        self.storage.unmount(node, demand.volumes)

    def _count(self, node: str, demand: Demand, sign: int) -> None:
        used = self.used[node]
        for name, amount in demand.amounts:
            # The allocator counts those.
            if not name.startswith(CLAIMED):
                used[name] += sign * amount


def _neighbour(demand: Demand) -> Neighbour:
    return Neighbour(demand.namespace, demand.labels, demand.is_terminating, demand.rules)
