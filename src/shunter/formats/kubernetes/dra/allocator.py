"""Which devices claims hold, and which are kept for the pods that are about to be bound."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import NamedTuple

from shunter.formats.kubernetes import Json, Patch
from shunter.formats.kubernetes.dra.claims import (
    CLAIMS,
    FINALIZER,
    Claim,
    ClaimSpec,
    DeviceClass,
    DeviceId,
)
from shunter.formats.kubernetes.dra.devices import CounterId, Inventory
from shunter.formats.kubernetes.dra.search import Pick, Search
from shunter.formats.kubernetes.nodes import CLAIMED, NodeInfo

_MOST_CONSUMERS = 256


class _Kept(NamedTuple):
    """An allocation that the API server does not have yet."""

    pod: str
    picks: list[Pick]


class Allocator:
    """It adds the GPUs that claims hold to `used`, by node and resource."""

    def __init__(self, used: dict[str, Counter[str]]) -> None:
        self.claims: dict[str, Claim] = {}
        self.classes: dict[str, DeviceClass] = {}
        self.inventory = Inventory((), {})
        self._used = used
        self._kept: dict[str, _Kept] = {}
        self._booked: dict[str, tuple[DeviceId, ...]] = {}
        self._holders: Counter[DeviceId] = Counter()
        self._charged: dict[DeviceId, str] = {}
        self._left: dict[CounterId, Fraction] = defaultdict(Fraction)

    def as_if_idle(self, used: dict[str, Counter[str]]) -> "Allocator":
        idle = Allocator(used)
        idle.claims, idle.classes = self.claims, self.classes
        idle.restock(self.inventory)
        return idle

    @contextmanager
    def without(self, uids: Container[str], keys: Iterable[str]) -> Iterator[None]:
        """For a trial, frees the devices of those claims that only these pods use."""
        devices = [
            device
            for key in self._booked.keys() & keys
            if all(each.get("uid") in uids for each in self.claims[key].consumers)
            for device in self._booked[key]
        ]
        self._free(devices)
        try:
            yield
        finally:
            self._take(devices)

    def restock(self, inventory: Inventory) -> None:
        for device in self._holders:
            self._charge(device, -1)
        self.inventory, self._left = inventory, defaultdict(Fraction, inventory.counters)
        for device in self._holders:
            self._charge(device, 1)

    def put(self, key: str, claim: Claim | None) -> set[str]:
        """Gives the nodes whose use may have changed."""
        before = self._booked.get(key, ())
        self.claims.pop(key, None)
        if claim:
            self.claims[key] = claim
        if not claim or claim.allocation:
            self._kept.pop(key, None)
        self._book(key)
        devices = map(self.inventory.devices.get, (*before, *self._booked.get(key, ())))
        return {each.node for each in devices if each}

    def check(self, key: str, uid: str) -> Claim:
        """Raises ValueError with why the pod must wait."""
        what = f"the resource claim {key.partition('/')[2]}"
        if not (claim := self.claims.get(key)):
            raise ValueError(f"{what} does not exist")
        if claim.is_deleting:
            raise ValueError(f"{what} is being deleted")
        if claim.allocation:
            if sum(each.get("uid") != uid for each in claim.consumers) >= _MOST_CONSUMERS:
                raise ValueError(f"{what} has as many pods as it may")
            return claim
        if claim.unsupported:
            raise ValueError(f"Shunter does not support {claim.unsupported}, which {what} has")
        for request in (each for alternatives in claim.spec.requests for each in alternatives):
            if request.device_class not in self.classes:
                raise ValueError(f"the device class {request.device_class} does not exist")
        return claim

    def find(
        self, node: NodeInfo, specs: Sequence[ClaimSpec], kind: str | None, *, if_idle: bool = False
    ) -> list[Pick] | None:
        """Raises ValueError if a selector fails."""
        taken, left = ((), self.inventory.counters) if if_idle else (self._holders, self._left)
        return Search(specs, self.classes, self.inventory.reachable(node), taken, left).run(kind)

    def plan(
        self, node: NodeInfo, claims: Iterable[tuple[str, ClaimSpec | None]], kind: str | None
    ) -> dict[str, list[Pick]]:
        """For those that are not allocated. Raises ValueError, as in "with no devices for it"."""
        wanted: dict[str, ClaimSpec] = {}
        for key, spec in claims:
            what, claim = f"the resource claim {key.partition('/')[2]}", self.claims.get(key)
            if claim and (given := claim.allocation):
                if given.nodes and not given.nodes.matches(node):
                    raise ValueError(f"out of reach of {what}")
                if any(self._holders[each] > 1 for each in given.devices):
                    raise ValueError(f"where another claim has a device of {what} too")
            elif key in self._kept or not spec:
                raise ValueError(f"closed while {what} changes")
            else:
                wanted[key] = spec
        if (picks := self.find(node, [*wanted.values()], kind) if wanted else []) is None:
            raise ValueError("with no free devices for its resource claims")
        return {key: [it for it in picks if it[0] == at] for at, key in enumerate(wanted)}

    def reserve(self, uid: str, planned: dict[str, list[Pick]]) -> None:
        for key, picks in planned.items():
            self._kept[key] = _Kept(uid, picks)
            self._book(key)

    def release(self, uid: str, keys: Iterable[str]) -> None:
        for key in keys:
            if key in self._kept and self._kept[key].pod == uid:
                del self._kept[key]
                self._book(key)

    def amounts(self, uid: str, node: str, keys: Iterable[str]) -> Counter[str]:
        """The GPUs of a pod's claims. Those of a shared claim count for its first consumer."""
        amounts: Counter[str] = Counter()
        for key in keys:
            consumers = self.claims[key].consumers if key in self.claims else []
            first = self._kept[key].pod if key in self._kept else consumers and consumers[0]["uid"]
            devices = map(self.inventory.devices.get, self._booked.get(key, ()))
            if first == uid:
                amounts.update(
                    CLAIMED + it.kind for it in devices if it and it.kind and it.node == node
                )
        return amounts

    def patches(self, uid: str, name: str, keys: Iterable[str]) -> Iterator[Patch]:
        """Those that allocate and reserve a pod's claims, as kube-scheduler would."""
        for key in keys:
            claim, kept = self.claims[key], self._kept.get(key)
            if any(each.get("uid") == uid for each in claim.consumers):
                continue
            version = {"resourceVersion": claim.version}
            consumer = {"resource": "pods", "name": name, "uid": uid}
            status: Json = {"reservedFor": [*claim.consumers, consumer]}
            if kept:
                status["allocation"] = self._allocation(claim, kept.picks)
                if FINALIZER not in claim.finalizers:
                    finalizers = {"finalizers": [*claim.finalizers, FINALIZER]}
                    yield Patch(CLAIMS, key, {"metadata": version | finalizers})
            yield Patch(CLAIMS, key, {"metadata": version, "status": status}, "status")

    def withdrawal(self, uid: str, key: str) -> Patch | None:
        """For a pod that was not bound after all. The cluster frees only those of ended pods."""
        claim = self.claims.get(key)
        if not claim or all(each.get("uid") != uid for each in claim.consumers):
            return None
        others = [each for each in claim.consumers if each.get("uid") != uid]
        status: Json = {"reservedFor": others or None}
        if not others and FINALIZER in claim.finalizers:
            status |= {"allocation": None, "devices": None}
        body = {"metadata": {"resourceVersion": claim.version}, "status": status}
        return Patch(CLAIMS, key, body, "status")

    def _allocation(self, claim: Claim, picks: list[Pick]) -> Json:
        results = []
        for _, request, device in picks:
            result: Json = dict(zip(("driver", "pool", "device"), device.id, strict=True))
            if request.tolerations:
                result["tolerations"] = [each._asdict() for each in sorted(request.tolerations)]
            results.append(result | {"request": request.name})
        chosen = list(dict.fromkeys(request for _, request, _ in picks))
        config = [
            {"source": "FromClass", "requests": [request.name], **each}
            for request in chosen
            for each in self.classes[request.device_class].config
        ] + [
            {"source": "FromClaim", **each}
            for each in claim.config
            if any(request.is_among(frozenset(each.get("requests") or ())) for request in chosen)
        ]
        return {"devices": {"results": results, "config": config}, "nodeSelector": _nodes(picks)}

    def _book(self, key: str) -> None:
        claim, kept = self.claims.get(key), self._kept.get(key)
        devices = tuple(device.id for _, _, device in kept.picks) if kept else ()
        if claim and claim.allocation:
            devices = claim.allocation.devices
        if (before := self._booked.pop(key, ())) != devices:
            self._free(before)
            self._take(devices)
        if devices:
            self._booked[key] = devices

    def _take(self, devices: Iterable[DeviceId]) -> None:
        for each in devices:
            self._holders[each] += 1
            if self._holders[each] == 1:
                self._charge(each, 1)

    def _free(self, devices: Iterable[DeviceId]) -> None:
        for each in devices:
            self._holders[each] -= 1
            if not self._holders[each]:
                del self._holders[each]
                self._charge(each, -1)

    def _charge(self, device_id: DeviceId, sign: int) -> None:
        if device := self.inventory.devices.get(device_id):
            for counter, amount in device.counters:
                self._left[counter] -= sign * amount
            # A change of its node's labels may have renamed its kind since it was charged.
            kind = device.kind if sign > 0 else self._charged.pop(device_id, "")
            if kind:
                self._used[device.node][CLAIMED + kind] += sign
                self._charged |= {device_id: kind} if sign > 0 else {}


def _nodes(picks: list[Pick]) -> Json | None:
    """The selector of the nodes that can reach all these devices."""
    devices = [device for _, _, device in picks]
    if node := next((each.node for each in devices if each.node), ""):
        named = {"key": "metadata.name", "operator": "In", "values": [node]}
        return {"nodeSelectorTerms": [{"matchFields": [named]}]}
    merged: dict[str, list[Json]] = {}
    # A slice's selector has exactly one term.
    for term in (each.nodes["nodeSelectorTerms"][0] for each in devices if each.nodes):
        for part, requirements in term.items():
            known = merged.setdefault(part, [])
            known += [each for each in requirements if each not in known]
    return {"nodeSelectorTerms": [merged]} if merged else None
