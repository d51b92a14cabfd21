"""Where pods' volumes are, can be bound or made, and can be attached."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from shunter.formats.kubernetes import Json, Patch
from shunter.formats.kubernetes.constraints import Selector, selects
from shunter.formats.kubernetes.label_index import LabelIndex
from shunter.formats.kubernetes.nodes import NodeInfo
from shunter.formats.kubernetes.volumes import (
    READERS,
    SELECTED_NODE,
    VOLUME_CLAIMS,
    VOLUMES,
    Capacity,
    StorageClass,
    Volume,
    VolumeClaim,
)

_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}


class _Choice(NamedTuple):
    """For a claim that waits for its first consumer, until the API server has it."""

    pod: str
    node: str
    volume: str
    """Empty if one is to be made."""


class _Indexes(NamedTuple):
    """Made again after a change, when they are next needed."""

    kept: dict[tuple[str, str], str]
    """By claim, the volume that names it."""
    free: LabelIndex
    capacities: LabelIndex


class Storage:
    """The cluster's volumes, and the claims of the pods that hold room."""

    def __init__(self) -> None:
        self._objects: dict[str, dict[str, Any]] = {plural: {} for plural in READERS}
        self._claims: dict[str, VolumeClaim] = self._objects[VOLUME_CLAIMS]
        self._volumes: dict[str, Volume] = self._objects[VOLUMES]
        self._classes: dict[str, StorageClass] = self._objects["storageclasses"]
        self._attached: dict[str, Counter[str]] = defaultdict(Counter)
        """By node, the volumes that have attachments."""
        self._mounted: dict[str, Counter[str]] = defaultdict(Counter)
        """By node, the claims of its pods."""
        self._users: Counter[str] = Counter()
        self._choices: dict[str, _Choice] = {}
        self._capacities: dict[str, Capacity] = self._objects["csistoragecapacities"]
        self._indexed: _Indexes | None = None
        self.refusals: set[tuple[str, str]] = set()
        """The claims and nodes for which a provisioner has lately given up."""

    def known(self, plural: str) -> dict[str, Any]:
        return self._objects[plural]

    def put(self, plural: str, key: str, thing: Any) -> None:
        before = self._objects[plural].pop(key, None)
        if thing is not None:
            self._objects[plural][key] = thing
        if plural == "volumeattachments":
            for each, step in ((before, -1), (thing, 1)):
                if each:
                    self._attached[each[0]][each[1]] += step
        if plural in (VOLUMES, "csistoragecapacities"):
            self._indexed = None

    def selectors(self, key: str) -> tuple[Selector, ...]:
        """Of a claim's volume, if it has one. Raises ValueError with why its pod must wait."""
        what = f"the volume claim {key.partition('/')[2]}"
        if not (claim := self._claims.get(key)):
            raise ValueError(f"{what} does not exist")
        if claim.is_deleting:
            raise ValueError(f"{what} is being deleted")
        if claim.is_bound:
            if claim.volume not in self._volumes:
                raise ValueError(f"the volume {claim.volume} of {what} does not exist")
            return self._volumes[claim.volume].selectors
        made_by = self._classes.get(claim.storage_class)
        if claim.volume or not (made_by and made_by.waits_for_pod):
            raise ValueError(f"{what} is not bound, and does not wait for its first consumer")
        return ()

    def is_contested(self, key: str) -> bool:
        """Whether what other pods hold decides where it can be used."""
        claim = self._claims.get(key)
        return bool(claim and (not claim.is_bound or "ReadWriteOncePod" in claim.access_modes))

    def obstacle(self, node: NodeInfo, keys: Sequence[str]) -> str:
        """Empty if a pod with these claims can go there now."""
        for key in filter(self._claims.__contains__, keys):
            if self._users[key] and "ReadWriteOncePod" in self._claims[key].access_modes:
                return f"closed while another pod has the volume claim {key.partition('/')[2]}"
        try:
            chosen = self._choose(node, keys)
        except ValueError as error:
            return str(error)
        return self._over_limit(node.name, [self._handle(it, chosen.get(it, "")) for it in keys])

    def mount(self, node: str, keys: Sequence[str]) -> None:
        self._mounted[node].update(keys)
        self._users.update(keys)

    def reserve(self, uid: str, node: NodeInfo, keys: Sequence[str]) -> None:
        """Where there is no obstacle, keeps volumes for this pod's unbound claims."""
        for key, volume in self._choose(node, keys).items():
            self._choices.setdefault(key, _Choice(uid, node.name, volume))

    def unmount(self, node: str, keys: Sequence[str]) -> None:
        for key in keys:
            for counts in (self._mounted[node], self._users):
                counts[key] -= 1
                if not counts[key]:
                    del counts[key]

    def release(self, uid: str, keys: Sequence[str]) -> None:
        for key in keys:
            if key in self._choices and self._choices[key].pod == uid:
                del self._choices[key]

    def patches(self, uid: str, keys: Iterable[str]) -> Iterator[Patch]:
        """Those that have the cluster's controllers bind or make what was reserved."""
        for key in keys:
            choice, claim = self._choices.get(key), self._claims[key]
            if not choice or choice.pod != uid:
                continue
            if not choice.volume and not claim.selected_node:
                yield Patch(VOLUME_CLAIMS, key, _noting(claim.version, SELECTED_NODE, choice.node))
            elif choice.volume and not (volume := self._volumes[choice.volume]).claim:
                namespace, _, name = key.partition("/")
                kept = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": claim.uid}
                spec = {"claimRef": kept | {"namespace": namespace, "name": name}}
                noted = _noting(volume.version, "pv.kubernetes.io/bound-by-controller", "yes")
                yield Patch(VOLUMES, choice.volume, noted | {"spec": spec})

    def are_bound(self, node: str, keys: Iterable[str]) -> bool:
        """Once the patches are in. Raises ValueError if one of them has been undone."""
        waiting = [key for key in keys if key in self._claims and not self._claims[key].is_bound]
        for key in waiting:
            claim = self._claims[key]
            if not (claim.volume or claim.selected_node or self._kept_for(key)):
                self.refusals.add((key, node))
                raise ValueError(f"no volume could be made on {node} for {key.partition('/')[2]}")
        return not waiting and all(
            self._claims[key].volume in self._volumes for key in keys if key in self._claims
        )

    def _choose(self, node: NodeInfo, keys: Sequence[str]) -> dict[str, str]:
        """The smallest claim chooses first, and takes the smallest volume. Raises ValueError."""
        chosen: dict[str, str] = {}
        waiting = [key for key in keys if key in self._claims and not self._claims[key].is_bound]
        for key in sorted(waiting, key=lambda each: self._claims[each].size):
            claim, choice = self._claims[key], self._choices.get(key)
            if choice and not choice.volume and claim.access_modes & _SHARED_MODES:
                # Where else it can be reached shows once it is made, before any pod is bound.
                chosen[key] = ""
                continue
            selected = claim.selected_node or (choice.node if choice and not choice.volume else "")
            kept = (choice and choice.volume) or self._kept_for(key)
            volumes = (
                [] if selected else [kept] if kept else self._free(claim, node, chosen.values())
            )
            reachable = (it for it in volumes if it in self._volumes and self._reaches(it, node))
            chosen[key] = next(reachable, "")
            may_be_made = selected == node.name or not (kept or selected)
            may_be_made &= (key, node.name) not in self.refusals
            if not (chosen[key] or (may_be_made and self._can_be_made(claim, node))):
                raise ValueError(f"with no volume for the claim {key.partition('/')[2]}")
        return chosen

    def _kept_for(self, key: str) -> str:
        claim, kept = self._claims[key], self._indexes().kept
        name = kept.get((key, claim.uid)) or kept.get((key, ""), "")
        return name if name and _fits(self._volumes[name], claim) else ""

    def _free(self, claim: VolumeClaim, node: NodeInfo, chosen: Iterable[str]) -> list[str]:
        """The smallest first."""
        near = {name: self._volumes[name] for name in self._indexes().free.near(node.labels)}
        names = [
            name
            for name, it in near.items()
            if _fits(it, claim) and claim.access_modes <= it.access_modes
            if selects(claim.selector, it.labels) and name not in chosen
        ]
        taken = {each.volume for each in self._choices.values()} if names else set()
        return sorted((it for it in names if it not in taken), key=lambda name: near[name].size)

    def _reaches(self, volume: str, node: NodeInfo) -> bool:
        return all(each.matches(node) for each in self._volumes[volume].selectors)

    def _can_be_made(self, claim: VolumeClaim, node: NodeInfo) -> bool:
        made_by = self._classes.get(claim.storage_class)
        if not (made_by and made_by.provisioner):
            return False
        if made_by.topologies and not made_by.topologies.matches(node):
            return False
        near = self._indexes().capacities.near(node.labels)
        return not self._objects["csidrivers"].get(made_by.provisioner) or any(
            each.storage_class == claim.storage_class
            and each.size >= claim.size
            and selects(each.nodes, node.labels)
            for each in map(self._capacities.__getitem__, near)
        )

    def _indexes(self) -> _Indexes:
        if not self._indexed:
            volumes = self._volumes.items()
            free = ((name, it) for name, it in volumes if it.is_available and not it.claim)
            self._indexed = _Indexes(
                {it.claim: name for name, it in volumes if it.claim},
                LabelIndex(
                    (name, it.selectors[0].terms if it.selectors else [()]) for name, it in free
                ),
                LabelIndex((name, [it.nodes or ()]) for name, it in self._capacities.items()),
            )
        return self._indexed

    def _over_limit(self, node: str, handles: list[tuple[str, str] | None]) -> str:
        if not (limits := self._objects["csinodes"].get(node)):
            return ""
        mounted = set(filter(None, map(self._handle, self._mounted[node])))
        new = Counter(driver for driver, _ in set(filter(None, handles)) - mounted)
        attached = (self._volumes.get(name) for name in +self._attached[node])
        held = mounted | {each.handle for each in attached if each and each.handle}
        there = Counter(driver for driver, _ in held)
        full = (it for it in new if it in limits and there[it] + new[it] > limits[it])
        return next((f"at its limit of volumes of {driver}" for driver in full), "")

    def _handle(self, key: str, chosen: str = "") -> tuple[str, str] | None:
        if not (claim := self._claims.get(key)):
            return None
        kept = self._choices[key].volume if key in self._choices else ""
        if volume := self._volumes.get(claim.volume or kept or chosen):
            return volume.handle
        made_by = self._classes.get(claim.storage_class)
        return (made_by.provisioner, key) if made_by else None


def _fits(volume: Volume, claim: VolumeClaim) -> bool:
    is_alike = (volume.storage_class, volume.form) == (claim.storage_class, claim.form)
    return is_alike and volume.size >= claim.size and not volume.is_deleting


def _noting(version: str, annotation: str, value: str) -> Json:
    return {"metadata": {"resourceVersion": version, "annotations": {annotation: value}}}
