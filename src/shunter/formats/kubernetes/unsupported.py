"""The hard constraints of a PodSpec that Shunter cannot keep, and so will not ignore."""

from collections.abc import Iterator

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.constraints import REQUIRED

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


def unsupported(spec: Json) -> Iterator[str]:
    affinity = spec.get("affinity") or {}
    for field in ("podAffinity", "podAntiAffinity"):
        if (affinity.get(field) or {}).get(REQUIRED):
            yield f"required {field}"
    for spread in spec.get("topologySpreadConstraints") or ():
        if spread.get("whenUnsatisfiable") != "ScheduleAnyway":
            yield f"topologySpreadConstraints with DoNotSchedule (on {spread.get('topologyKey')})"
    if spec.get("resourceClaims"):
        yield "resourceClaims (dynamic resource allocation)"
    for volume in spec.get("volumes") or ():
        for disk in filter(volume.__contains__, _EXCLUSIVE_DISKS):
            yield f"the inline {disk} volume {volume['name']}"
    for field in sorted(spec.keys() - _KNOWN_FIELDS):
        if spec[field]:
            yield f"the field spec.{field}"
