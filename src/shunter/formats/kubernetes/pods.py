"""Reads Pods, and finds what Shunter does not support in them."""

from collections.abc import Iterator
from typing import NamedTuple

from shunter.formats.kubernetes import Json, shared
from shunter.formats.kubernetes.annotations import Annotations, read_annotations
from shunter.formats.kubernetes.constraints import read_constraints
from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.dra.claims import claim_keys
from shunter.formats.kubernetes.gang_markers import Gang, Rank, read_gang, read_rank
from shunter.formats.kubernetes.pod_affinity import read_rules
from shunter.formats.kubernetes.resources import effective_requests, host_ports
from shunter.formats.kubernetes.volumes import volume_keys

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
    "schedulingGroup", "workloadRef",
})
"""Those of Kubernetes 1.34, and its successors' gangs. Another may well be a constraint."""
# fmt: on

_EXCLUSIVE_DISKS = ("awsElasticBlockStore", "gcePersistentDisk", "iscsi", "rbd")
"""Named in the pod itself, these forbid a node on which another pod has the same disk."""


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
    gang, amounts, claims = None, {}, tuple[str, ...]()
    try:
        amounts = effective_requests(pod)
        gang = read_gang(pod, declared)
        claims = claim_keys(pod)
    except ValueError as error:
        faults.append(str(error))
    namespace = metadata.get("namespace", "default")
    demand = Demand(
        shared(tuple(sorted(amounts.items()))),
        shared(host_ports(spec)),
        shared(read_constraints(spec)),
        read_rules(pod),
        volume_keys(pod),
        namespace,
        metadata.get("labels") or {},
        "deletionTimestamp" in metadata,
        claims,
    )
    return PodInfo(
        metadata.get("uid", ""),
        namespace,
        metadata["name"],
        spec.get("nodeName") or "",
        has_ended(pod),
        demand,
        spec.get("priority") or 0,
        spec.get("preemptionPolicy") != "Never",
        shared(declared),
        gang,
        read_rank(metadata, declared),
        tuple(gate["name"] for gate in spec.get("schedulingGates") or ()),
        tuple(faults),
    )


def has_ended(pod: Json) -> bool:
    return (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")


def unsupported(spec: Json) -> Iterator[str]:
    """The hard constraints that Shunter cannot keep, and so will not ignore."""
    for volume in spec.get("volumes") or ():
        for disk in filter(volume.__contains__, _EXCLUSIVE_DISKS):
            yield f"the inline {disk} volume {volume['name']}"
    for name in sorted(spec.keys() - _KNOWN_FIELDS):
        if spec[name]:
            yield f"the field spec.{name}"
