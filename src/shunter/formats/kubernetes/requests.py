"""What a pod takes of its node, counted as the kubelet counts it."""

from collections import Counter
from typing import NamedTuple

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.quantities import CPU, MEMORY, PODS, Amounts, read_amounts

_ANY_ADDRESS = "0.0.0.0"


class HostPort(NamedTuple):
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
