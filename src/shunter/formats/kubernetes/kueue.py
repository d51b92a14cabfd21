"""The nodes that Kueue's topology-aware scheduling has assigned to a Workload."""

from collections.abc import Iterator

from shunter.formats.kubernetes import Json

HOSTNAME = "kubernetes.io/hostname"


def assigned_hostnames(workload: Json) -> Iterator[str]:
    """Of a `v1beta2` Workload that is admitted and not over, whether or not it has pods."""
    status = workload.get("status") or {}
    holding = {it["type"] for it in status.get("conditions") or () if it["status"] == "True"}
    if holding & {"Finished", "Evicted"}:
        return
    for pod_set in (status.get("admission") or {}).get("podSetAssignments") or ():
        assignment = pod_set.get("topologyAssignment") or {}
        if assignment.get("levels", [])[-1:] == [HOSTNAME]:
            for each in assignment["slices"]:
                yield from _spelled_out(each["valuesPerLevel"][-1])


def _spelled_out(values: Json) -> list[str]:
    if not (each := values.get("individual")):
        return [values["universal"]]
    return [each.get("prefix", "") + root + each.get("suffix", "") for root in each["roots"]]
