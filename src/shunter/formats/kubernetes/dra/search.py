"""Finds devices for a pod's claims among those that one node can reach."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction

from shunter.formats.kubernetes.dra.claims import ClaimSpec, DeviceClass, DeviceId, DeviceRequest
from shunter.formats.kubernetes.dra.devices import CounterId, Device
from shunter.model.job import NO_DEVICE

Pick = tuple[int, DeviceRequest, Device]
"""With the claim's place among the pod's."""

_MOST_STEPS = 20_000
_MOST_A_CLAIM = 32
"""The API server refuses an allocation with more devices."""


@dataclass
class Search:
    """Depth first, with alternatives in their owner's order. It gives up after many steps."""

    claims: Sequence[ClaimSpec]
    classes: Mapping[str, DeviceClass]
    devices: Sequence[Device]
    taken: Container[DeviceId]
    left: Mapping[CounterId, Fraction]
    _picks: list[Pick] = field(default_factory=list)
    _spent: dict[CounterId, Fraction] = field(default_factory=lambda: defaultdict(Fraction))
    _steps: int = 0

    def run(self, kind: str | None) -> list[Pick] | None:
        """With GPUs of that kind alone if that can be, or else with its first GPU of that kind.

        Without a kind it goes as kube-scheduler would, and raises ValueError if a selector fails.
        With one it may try alternatives that kube-scheduler would never reach, so it passes on.
        """
        requests = [(at, each) for at, claim in enumerate(self.claims) for each in claim.requests]
        if kind not in (None, NO_DEVICE) and not self._could_take(kind):
            return None
        for is_strict in (True, False) if kind and requests[1:] else (True,):
            self._steps = 0
            for _ in self._solutions(requests, kind, is_strict):
                if kind in (None, NO_DEVICE) or any(it.kind for _, _, it in self._picks):
                    return self._picks
        return None

    def _could_take(self, kind: str | None) -> bool:
        """Otherwise every set of its other devices would be tried in vain."""
        own = [each for each in self.devices if each.kind == kind and each.id not in self.taken]
        for request in (it for claim in self.claims for each in claim.requests for it in each):
            with suppress(ValueError):
                if any(self._is_asked_for(request, each) for each in own):
                    return True
        return False

    def _solutions(
        self,
        requests: Sequence[tuple[int, tuple[DeviceRequest, ...]]],
        kind: str | None,
        is_strict: bool,
    ) -> Iterator[None]:
        if not requests:
            yield
            return
        at, alternatives = requests[0]
        is_free = not kind or (not is_strict and any(it.kind for _, _, it in self._picks))
        for request in alternatives:
            try:
                matching = [each for each in self.devices if self._is_asked_for(request, each)]
            except ValueError:
                if kind:
                    continue
                raise
            amount = request.amount or len(matching)
            usable = [
                each
                for each in matching
                if each.id not in self.taken and (is_free or each.kind in ("", kind))
                if all(any(it.covers(taint) for it in request.tolerations) for taint in each.taints)
            ]
            if 0 < amount <= _MOST_A_CLAIM - sum(claim == at for claim, _, _ in self._picks):
                for _ in self._subsets(at, request, usable, amount):
                    yield from self._solutions(requests[1:], kind, is_strict)

    def _subsets(
        self, at: int, request: DeviceRequest, devices: list[Device], amount: int
    ) -> Iterator[None]:
        if not amount:
            yield
            return
        picked = {device for _, _, device in self._picks}
        devices = [each for each in devices if each not in picked]
        for first, device in enumerate(devices[: max(len(devices) - amount + 1, 0)]):
            self._steps += 1
            if self._steps > _MOST_STEPS:
                return
            if self._has_room(device) and self._agrees(at, request, device):
                self._picks.append((at, request, device))
                self._spend(device, 1)
                yield from self._subsets(at, request, devices[first + 1 :], amount - 1)
                self._spend(device, -1)
                self._picks.pop()

    def _is_asked_for(self, request: DeviceRequest, device: Device) -> bool:
        if request.device_class not in self.classes:
            raise ValueError(f"the device class {request.device_class} does not exist")
        selectors = (*self.classes[request.device_class].selectors, *request.selectors)
        return not device.unsupported and all(map(device.meets, selectors))

    def _has_room(self, device: Device) -> bool:
        return all(
            self._spent[it] + amount <= self.left.get(it, 0) for it, amount in device.counters
        )

    def _spend(self, device: Device, sign: int) -> None:
        for counter, amount in device.counters:
            self._spent[counter] += sign * amount

    def _agrees(self, at: int, request: DeviceRequest, device: Device) -> bool:
        for names, attribute in self.claims[at].matches:
            if request.is_among(names):
                peers = (
                    it for claim, each, it in self._picks if claim == at and each.is_among(names)
                )
                value, theirs = (
                    device.attribute(attribute),
                    next(peers, device).attribute(attribute),
                )
                if value is None or (type(value), value) != (type(theirs), theirs):
                    return False
        return True
