"""The pods of a job from `submit --image`, made once its kind and nodes are chosen.

The cadence reaches each through a file that holds an annotation, and its reports come back as
lines of its log.
"""

import signal
from collections.abc import Mapping
from math import ceil

from shunter.backends.launch import Launch
from shunter.backends.local.rendezvous import LOOPBACK, Rendezvous
from shunter.backends.progress import cadence_line
from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.annotations import CADENCE, PREFIX
from shunter.formats.kubernetes.job_template import MAIN, merged, with_defaults
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.nodes import CLAIMED
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.formats.kubernetes.pods import read_pod
from shunter.model.commands import Start
from shunter.model.job import Eligibility
from shunter.model.masks import narrow
from shunter.model.traffic import Cadence

RUN_LABEL, JOB_LABEL = f"{PREFIX}run-id", f"{PREFIX}job-id"
SUBDOMAIN = "shunter-jobs"
"""The chart's headless Service, through which ranks find the first by name."""

_SPEC_DEFAULTS = {
    # As a container's process 1, a command without a handler would never hear TERM.
    "shareProcessNamespace": True,
    "automountServiceAccountToken": False,
    "enableServiceLinks": False,
    "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
}
_CONTAINER_DEFAULTS = {"securityContext": {"allowPrivilegeEscalation": False}}
_PORT = 29500
_FOLDER = "/var/run/shunter"
_CADENCE_FILE = {"path": "cadence", "fieldRef": {"fieldPath": f"metadata.annotations['{CADENCE}']"}}


def image_eligibility(
    fleet: NodeIndex, occupancy: Occupancy, kind: str, template: Json, namespace: str
) -> Eligibility:
    """The nodes that the template and their taints leave to the pods of this kind."""
    resources = [resource for resource, kinds in fleet.kinds.items() if kind in kinds]
    pod = {
        "metadata": {"name": "sample", "namespace": namespace},
        "spec": {"tolerations": _tolerations(resources)},
    }
    demand = occupancy.resolve(read_pod(merged(template, pod, {}))).demand
    claimed = (
        fleet.offering.get((CLAIMED + kind, kind), 0),
        "whose GPUs only a resource claim can ask for",
    )
    return Eligibility(*narrow(fleet.everywhere, (*demand.lasting_closures(fleet), claimed)))


def image_pods(
    start: Start,
    launch: Launch,
    fleet: NodeIndex,
    *,
    name: str,
    namespace: str,
    scheduler_name: str,
    template: Json,
    annotations: Mapping[str, str] | None = None,
) -> list[Json]:
    """In rank order, named `name-RANK`. A kind that no node advertises is the CPU form.

    The image keeps its own environment and folder: the job's variables go on top.
    """
    first = f"{name}-0.{SUBDOMAIN}" if start.placement[1:] else LOOPBACK
    pods, template = [], with_defaults(template, _SPEC_DEFAULTS, _CONTAINER_DEFAULTS)
    for rank, (node, devices) in enumerate(start.placement):
        pools = [pool for pool in fleet.nodes[node].pools if pool.kind == start.config.kind]
        limits = {pool.resource: str(len(devices)) for pool in pools[:1] if devices}
        asked = {"cpu": f"{start.config.cpu_milli}m", "memory": f"{start.config.memory_mib}Mi"}
        requests = {resource: amount for resource, amount in asked.items() if amount[0] != "0"}
        variables = _variables(start, launch, rank, first, has_devices=bool(limits))
        container = {
            "name": MAIN,
            "image": launch.job.image,
            "command": [_literal(word) for word in launch.arguments(start.sample)],
            "env": [{"name": key, "value": _literal(text)} for key, text in variables.items()],
            "resources": {"requests": requests | limits, "limits": limits},
            "volumeMounts": [{"name": "shunter", "mountPath": _FOLDER, "readOnly": True}],
        }
        spec = {
            "schedulerName": scheduler_name,
            "nodeName": fleet.nodes[node].name,
            "hostname": f"{name}-{rank}",
            "subdomain": SUBDOMAIN,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": ceil(launch.job.effective_grace_s),
            "tolerations": _tolerations(list(limits)),
            "volumes": [{"name": "shunter", "downwardAPI": {"items": [_CADENCE_FILE]}}],
        }
        if (left_s := launch.time_left_s(start)) is not None:
            spec["activeDeadlineSeconds"] = max(ceil(left_s), 1)
        metadata = {
            "name": f"{name}-{rank}",
            "namespace": namespace,
            "labels": {
                "app.kubernetes.io/managed-by": "shunter",
                RUN_LABEL: str(start.run_id),
                JOB_LABEL: start.job_id,
            },
            "annotations": {**(annotations or {}), f"{PREFIX}rank": str(rank), CADENCE: ""},
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        pods.append(merged(template, pod, container))
    return pods


def cadence_patch(cadence: Cadence | None) -> Json:
    """A merge patch for each of a run's pods."""
    text = cadence_line(cadence) if cadence else ""
    return {"metadata": {"annotations": {CADENCE: text}}}


def _variables(
    start: Start, launch: Launch, rank: int, first: str, has_devices: bool
) -> dict[str, str]:
    given = launch.variables(start) | {
        "SHUNTER_CADENCE": f"{_FOLDER}/cadence",
        "SHUNTER_REPORTS": "/dev/stdout",
        "SHUNTER_STOP_SIGNAL": int(signal.SIGTERM),
        # The device plugin sets these. Without a request, CUDA's images would see every GPU.
        "CUDA_VISIBLE_DEVICES": None if has_devices else "",
        "NVIDIA_VISIBLE_DEVICES": None if has_devices else "void",
    }
    ranks = Rendezvous(first, _PORT).variables(start, rank)
    variables = {
        **launch.defaults(),
        **ranks,
        **launch.job.env,
        **launch.job.extra_env,
        **given,
    }
    return {name: str(value) for name, value in variables.items() if value is not None}


def _tolerations(resources: list[str]) -> list[Json]:
    """GPU nodes are commonly tainted with their resource's name, or with the maker's plain one."""
    makers = ["nvidia.com/gpu" for each in resources if each.startswith("nvidia.com/")]
    keys = dict.fromkeys(resources + makers)
    return [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in keys]


def _literal(text: str) -> str:
    """The kubelet would replace `$(NAME)`, and turn `$$` into `$`."""
    return text.replace("$", "$$")
