"""What scheduling needs of a Pod, ours or another scheduler's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.annotations import Annotations, read_declared
from shunter.formats.kubernetes.anti_affinity import Repulsion, read_repulsions
from shunter.formats.kubernetes.constraints import Constraints, read_constraints
from shunter.formats.kubernetes.devices import is_device
from shunter.formats.kubernetes.gang_markers import Gang, Rank, read_gang, read_rank
from shunter.formats.kubernetes.quantities import Amounts
from shunter.formats.kubernetes.requests import HostPort, effective_requests, host_ports
from shunter.formats.kubernetes.unsupported import unsupported
from shunter.formats.kubernetes.volumes import claim_names, volume_selectors


@dataclass(frozen=True, slots=True)
class Demand:
    """All that decides where a pod fits. Alike pods' are equal, and hash alike."""

    amounts: tuple[tuple[str, int], ...]
    ports: frozenset[HostPort]
    constraints: Constraints
    repulsions: tuple[Repulsion, ...] = ()
    namespace: str = field(default="", compare=False)
    labels: Mapping[str, str] = field(default_factory=dict, compare=False)
    """With the namespace, only for other pods' anti-affinity. They differ among alike pods."""

    def amount(self, resource: str) -> int:
        return next((amount for name, amount in self.amounts if name == resource), 0)

    @property
    def devices(self) -> Amounts:
        return {name: amount for name, amount in self.amounts if is_device(name)}


class PodInfo(NamedTuple):
    uid: str
    namespace: str
    """Its team."""
    name: str
    node: str
    """Empty until it is bound."""
    has_ended: bool
    """Then it holds nothing. One that is only being deleted still does."""
    demand: Demand
    claims: tuple[str, ...]
    """The volume claims that `with_volumes` has yet to follow."""
    priority: int
    may_preempt: bool
    declared: Annotations
    gang: Gang | None
    rank: Rank
    gates: tuple[str, ...]
    """While there are any, the API server refuses a binding and itself says why."""
    faults: tuple[str, ...]
    """Why Shunter will not schedule it as it stands, each a message for an event."""


def read_pod(pod: Json) -> PodInfo:
    """It never raises for a pod that the API server has accepted."""
    metadata, spec = pod["metadata"], pod["spec"]
    declared, faults = read_declared(metadata.get("annotations") or {})
    if not declared.time_limit and (deadline_s := spec.get("activeDeadlineSeconds")):
        declared = declared._replace(time_limit=deadline_s)
    faults += [f"Shunter does not support {each}" for each in unsupported(spec)]
    gang, amounts = None, {}
    try:
        amounts = effective_requests(pod)
        gang = read_gang(metadata, declared)
    except ValueError as error:
        faults.append(str(error))
    namespace = metadata.get("namespace", "default")
    demand = Demand(
        tuple(sorted(amounts.items())),
        host_ports(spec),
        read_constraints(spec),
        read_repulsions(pod),
        namespace,
        metadata.get("labels") or {},
    )
    return PodInfo(
        metadata.get("uid", ""),
        namespace,
        metadata["name"],
        spec.get("nodeName") or "",
        (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed"),
        demand,
        claim_names(pod),
        spec.get("priority") or 0,
        spec.get("preemptionPolicy") != "Never",
        declared,
        gang,
        read_rank(metadata, declared),
        tuple(gate["name"] for gate in spec.get("schedulingGates") or ()),
        tuple(faults),
    )


def with_volumes(
    pod: PodInfo,
    find_claim: Callable[[str, str], Json | None],
    find_volume: Callable[[str], Json | None],
) -> PodInfo:
    """Adds its volumes' constraints, or faults. `find_claim` takes a namespace and a name."""
    selectors, faults = list(pod.demand.constraints.selectors), list(pod.faults)
    for name in pod.claims:
        try:
            selectors += volume_selectors(name, find_claim(pod.namespace, name), find_volume)
        except ValueError as error:
            faults.append(str(error))
    constraints = pod.demand.constraints._replace(selectors=tuple(selectors))
    demand = replace(pod.demand, constraints=constraints)
    return pod._replace(demand=demand, claims=(), faults=tuple(faults))
