"""Reads resource claims and device classes."""

from collections.abc import Iterator
from typing import NamedTuple

from shunter.formats.kubernetes import Json, shared
from shunter.formats.kubernetes.constraints import (
    Selector,
    Toleration,
    read_node_selector,
    read_tolerations,
)

CLAIMS, CLASSES, SLICES = "resourceclaims", "deviceclasses", "resourceslices"
FINALIZER = "resource.kubernetes.io/delete-protection"

DeviceId = tuple[str, str, str]
"""Its driver, its pool and its name."""

_REQUEST_FIELDS = {"name", "deviceClassName", "selectors", "allocationMode", "count", "tolerations"}


class DeviceRequest(NamedTuple):
    """A request for devices, or one of its alternatives."""

    name: str
    """As a result names it: `REQUEST` or `REQUEST/ALTERNATIVE`."""
    device_class: str
    selectors: tuple[str, ...]
    amount: int | None
    """None for all that match."""
    tolerations: frozenset[Toleration]

    def is_among(self, names: frozenset[str]) -> bool:
        """No names stand for all."""
        return not names or self.name in names or self.name.partition("/")[0] in names


class ClaimSpec(NamedTuple):
    """What a claim asks for. Those of one template are equal."""

    requests: tuple[tuple[DeviceRequest, ...], ...]
    """Each with its alternatives, in its owner's order."""
    matches: tuple[tuple[frozenset[str], str], ...]
    """Requests whose devices must agree in an attribute."""

    @property
    def is_plain(self) -> bool:
        """Whether it is as good as a count of one class's devices."""
        requests = [each for alternatives in self.requests for each in alternatives]
        return len(requests) == 1 and bool(requests[0].amount) and not requests[0].selectors


class Allocation(NamedTuple):
    """The devices that a claim has been given."""

    devices: tuple[DeviceId, ...]
    nodes: Selector | None


class Claim(NamedTuple):
    """A ResourceClaim."""

    version: str
    spec: ClaimSpec
    config: list[Json]
    unsupported: str
    is_deleting: bool
    finalizers: list[str]
    allocation: Allocation | None
    consumers: list[Json]


class DeviceClass(NamedTuple):
    """What an admin has set for all requests of one class."""

    selectors: tuple[str, ...]
    config: list[Json]


def claim_keys(pod: Json) -> tuple[str, ...]:
    """Raises ValueError while a template's claim is yet to be made."""
    statuses = (pod.get("status") or {}).get("resourceClaimStatuses") or ()
    made = {each["name"]: each.get("resourceClaimName") for each in statuses}
    names = []
    for each in pod["spec"].get("resourceClaims") or ():
        if not (each.get("resourceClaimName") or each["name"] in made):
            template = each.get("resourceClaimTemplateName")
            raise ValueError(f"no resource claim has been made from the template {template}")
        names.append(each.get("resourceClaimName") or made[each["name"]])
    namespace = pod["metadata"].get("namespace", "default")
    return tuple(f"{namespace}/{name}" for name in dict.fromkeys(names) if name)


def read_claim(claim: Json) -> Claim:
    metadata, status = claim["metadata"], claim.get("status") or {}
    devices = claim["spec"].get("devices") or {}
    requests = tuple(tuple(_alternatives(each)) for each in devices.get("requests") or ())
    matches = tuple(
        (frozenset(each.get("requests") or ()), each["matchAttribute"])
        for each in devices.get("constraints") or ()
        if "matchAttribute" in each
    )
    return Claim(
        metadata["resourceVersion"],
        shared(ClaimSpec(requests, matches)),
        devices.get("config") or [],
        next(_unsupported(devices), ""),
        "deletionTimestamp" in metadata,
        metadata.get("finalizers") or [],
        _read_allocation(status["allocation"], metadata["name"])
        if "allocation" in status
        else None,
        status.get("reservedFor") or [],
    )


def read_class(thing: Json) -> DeviceClass:
    spec = thing.get("spec") or {}
    return DeviceClass(_expressions(spec), spec.get("config") or [])


def _alternatives(request: Json) -> Iterator[DeviceRequest]:
    for each in request.get("firstAvailable") or [request.get("exactly") or {}]:
        yield DeviceRequest(
            f"{request['name']}/{each['name']}" if "name" in each else request["name"],
            each.get("deviceClassName", ""),
            _expressions(each),
            None if each.get("allocationMode") == "All" else each.get("count", 1),
            read_tolerations(each.get("tolerations")),
        )


def _expressions(holder: Json) -> tuple[str, ...]:
    """A selector of a later form becomes one that cannot be evaluated."""
    return tuple(
        (it.get("cel") or {}).get("expression", "") for it in holder.get("selectors") or ()
    )


def _unsupported(devices: Json) -> Iterator[str]:
    """A field that a later release adds may well be a constraint."""
    for request in devices.get("requests") or ():
        yield from sorted(request.keys() - {"name", "exactly", "firstAvailable"})
        for each in request.get("firstAvailable") or [request.get("exactly") or {}]:
            yield from (name for name in sorted(each.keys() - _REQUEST_FIELDS) if each[name])
            if (mode := each.get("allocationMode", "All")) not in ("ExactCount", "All"):
                yield f"allocationMode {mode}"
    for constraint in devices.get("constraints") or ():
        yield from sorted(constraint.keys() - {"requests", "matchAttribute"})


def _read_allocation(allocation: Json, name: str) -> Allocation:
    results = (allocation.get("devices") or {}).get("results") or ()
    nodes = allocation.get("nodeSelector")
    return Allocation(
        tuple(
            (it["driver"], it["pool"], it["device"]) for it in results if not it.get("adminAccess")
        ),
        read_node_selector(f"the resource claim {name}'s nodes", nodes) if nodes else None,
    )
