"""Quantities such as `500m` and `16Gi`, and what a pod takes of its node, as the kubelet counts."""

import re
from collections import Counter
from fractions import Fraction
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from shunter.formats.kubernetes import Json

CPU, MEMORY, PODS = "cpu", "memory", "pods"
MIB = 2**20

Amounts = dict[str, int]
"""By resource: CPUs in thousandths, all else in whole units."""

_SUFFIXES = {
    **{name: Fraction(1000) ** power for power, name in enumerate(["n", "u", "m", ""], -3)},
    **{name: Fraction(1000) ** power for power, name in enumerate("kMGTPE", 1)},
    **{f"{name}i": Fraction(1024) ** power for power, name in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(
    r"\+?([0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
    r"(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]?))"
)
_ANY_ADDRESS = "0.0.0.0"


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> Fraction:
    """Raises ValueError, also for a negative one, which no resource may be."""
    if not (match := _QUANTITY.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not a quantity such as 2, 500m or 16Gi")
    number, exponent, suffix = match.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix])


def read_amounts(resources: dict[str, object] | None) -> Amounts:
    """Each is rounded up, as the kubelet does."""
    return {name: _amount(str(text), name == CPU) for name, text in (resources or {}).items()}


@lru_cache(maxsize=4096)
def _amount(text: str, in_thousandths: bool) -> int:
    return ceil(parse_quantity(text) * (1000 if in_thousandths else 1))


class HostPort(NamedTuple):
    """A port that a pod takes on its node's own network."""

    port: int
    protocol: str
    address: str

    def clashes(self, other: "HostPort") -> bool:
        addresses = {self.address, other.address}
        return self[:2] == other[:2] and (len(addresses) == 1 or _ANY_ADDRESS in addresses)


def effective_requests(pod: Json) -> Amounts:
    """Without zeros, and with the pod itself as one of `pods`."""
    spec, status = pod["spec"], pod.get("status") or {}
    reports = [*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ())]
    reported = {each["name"]: each for each in reports}

    def of(container: Json) -> Counter[str]:
        own = _requests(container.get("resources"))
        if report := reported.get(container.get("name")):
            # While a pod is resized in place, it holds the larger of what it had and will have.
            own |= Counter(read_amounts((report.get("resources") or {}).get("requests")))
            own |= Counter(read_amounts(report.get("allocatedResources")))
        return own

    sidecars: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.get("initContainers") or ():
        if _is_sidecar(container):
            sidecars += of(container)
        else:
            starting |= sidecars + of(container)
    total = dict(sum(map(of, spec["containers"]), sidecars) | starting)
    if whole := spec.get("resources"):
        limits = read_amounts(whole.get("limits"))
        total = {name: limits[name] for name in limits if name not in (CPU, MEMORY)} | total
        total = limits | total | read_amounts(whole.get("requests"))
    return dict(Counter(total) + Counter(read_amounts(spec.get("overhead"))), **{PODS: 1})


def host_ports(spec: Json) -> frozenset[HostPort]:
    """Of the containers that stay. On the host's network, every port is the host's."""
    sidecars = filter(_is_sidecar, spec.get("initContainers") or ())
    return frozenset(
        HostPort(number, port.get("protocol") or "TCP", port.get("hostIP") or _ANY_ADDRESS)
        for container in (*spec["containers"], *sidecars)
        for port in container.get("ports") or ()
        if (number := port.get("hostPort") or (spec.get("hostNetwork") and port["containerPort"]))
    )


def _requests(resources: Json | None) -> Counter[str]:
    """A limit alone implies the request."""
    resources = resources or {}
    return Counter(read_amounts(resources.get("limits")) | read_amounts(resources.get("requests")))


def _is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"
