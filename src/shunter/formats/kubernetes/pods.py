"""Reads Pods, and finds what Shunter does not support in them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.annotations import Annotations, read_annotations
from shunter.formats.kubernetes.constraints import (
    REQUIRED,
    AntiAffinity,
    Constraints,
    claim_names,
    read_anti_affinities,
    read_constraints,
    volume_selectors,
)
from shunter.formats.kubernetes.gang_markers import Gang, Rank, read_gang, read_rank
from shunter.formats.kubernetes.nodes import is_device
from shunter.formats.kubernetes.resources import Amounts, HostPort, effective_requests, host_ports

# fmt: off
_KNOWN_FIELDS = frozenset({
    "activeDeadlineSeconds", "affinity", "automountServiceAccountToken", "containers", "dnsConfig",
    "dnsPolicy", "enableServiceLinks", "ephemeralContainers", "hostAliases", "hostIPC",
    "hostNetwork", "hostPID", "hostUsers", "hostname", "hostnameOverride", "imagePullSecrets",
    "initContainers", "nodeName", "nodeSelector", "os", "overhead", "preemptionPolicy", "priority",
    "priorityClassName", "readinessGates", "resourceClaims", "resources", "restartPolicy",
    "runtimeClassName", "schedulerName", "schedulingGates", "securityContext", "serviceAccount",
    "serviceAccountName", "setHostnameAsFQDN", "shareProcessNamespace", "subdomain",
    "terminationGracePeriodSeconds", "tolerations", "topologySpreadConstraints", "volumes",
})
"""Those of Kubernetes 1.34. One that a later release adds may well be a constraint."""
# fmt: on

_EXCLUSIVE_DISKS = ("awsElasticBlockStore", "gcePersistentDisk", "iscsi", "rbd")
"""Named in the pod itself, these forbid a node on which another pod has the same disk."""


@dataclass(frozen=True, slots=True)
class Demand:
    """All that decides where a pod fits. Alike pods' are equal, and hash alike."""

    amounts: tuple[tuple[str, int], ...]
    ports: frozenset[HostPort]
    constraints: Constraints
    anti_affinities: tuple[AntiAffinity, ...] = ()
    namespace: str = field(default="", compare=False)
    labels: Mapping[str, str] = field(default_factory=dict, compare=False)
    """With the namespace, only for other pods' anti-affinity. They differ among alike pods."""

    def amount(self, resource: str) -> int:
        return next((amount for name, amount in self.amounts if name == resource), 0)

    @property
    def devices(self) -> Amounts:
        return {name: amount for name, amount in self.amounts if is_device(name)}


class PodInfo(NamedTuple):
    """What scheduling needs of a Pod, ours or another scheduler's."""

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
    declared, faults = read_annotations(metadata.get("annotations") or {})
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
        read_anti_affinities(pod),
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


def with_volumes(pod: PodInfo, claims: Mapping[str, Json], volumes: Mapping[str, Json]) -> PodInfo:
    """Adds its volumes' constraints, or faults. Claims go by `NAMESPACE/NAME`."""
    selectors, faults = list(pod.demand.constraints.selectors), list(pod.faults)
    for name in pod.claims:
        try:
            selectors += volume_selectors(name, claims.get(f"{pod.namespace}/{name}"), volumes)
        except ValueError as error:
            faults.append(str(error))
    constraints = pod.demand.constraints._replace(selectors=tuple(selectors))
    demand = replace(pod.demand, constraints=constraints)
    return pod._replace(demand=demand, claims=(), faults=tuple(faults))


def unsupported(spec: Json) -> Iterator[str]:
    """The hard constraints that Shunter cannot keep, and so will not ignore."""
    affinity = spec.get("affinity") or {}
    for name in ("podAffinity", "podAntiAffinity"):
        if (affinity.get(name) or {}).get(REQUIRED):
            yield f"required {name}"
    for spread in spec.get("topologySpreadConstraints") or ():
        if spread.get("whenUnsatisfiable") != "ScheduleAnyway":
            yield f"topologySpreadConstraints with DoNotSchedule (on {spread.get('topologyKey')})"
    if spec.get("resourceClaims"):
        yield "resourceClaims (dynamic resource allocation)"
    for volume in spec.get("volumes") or ():
        for disk in filter(volume.__contains__, _EXCLUSIVE_DISKS):
            yield f"the inline {disk} volume {volume['name']}"
    for name in sorted(spec.keys() - _KNOWN_FIELDS):
        if spec[name]:
            yield f"the field spec.{name}"
