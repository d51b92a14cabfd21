"""An admin's pod template, on which the pods of `submit --image` are built."""

from collections.abc import Iterable
from pathlib import Path

import yaml

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.pods import read_pod
from shunter.formats.text.text_file import read_text
from shunter.model.errors import InputError

MAIN = "main"
"""The name of the job's own container."""

_SHARED_MEMORY = "/dev/shm"
_OWN_FIELDS = ("nodeName", "resourceClaims", "schedulingGates")


def read_job_template(path: Path) -> Json:
    try:
        template = yaml.safe_load(read_text(path))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"it is not YAML: {' '.join(str(error).split())[:300]}", path) from None
    form = "give `spec`, and perhaps `metadata`, as in a Job's `template`"
    if not isinstance(template, dict) or not template.keys() <= {
        "apiVersion",
        "kind",
        "metadata",
        "spec",
    }:
        raise InputError(f"it is not a pod template; {form}", path)
    try:
        sample = read_pod(merged(template, {"metadata": {"name": "sample"}, "spec": {}}, {}))
        faults = [
            *sample.faults,
            *_misuses(template.get("spec") or {}, bool(sample.demand.devices)),
        ]
    except (AttributeError, LookupError, TypeError):
        faults = [f"a field is not of the type that Kubernetes gives it; {form}"]
    if faults:
        raise InputError(faults[0], path)
    return template


def merged(template: Json, pod: Json, container: Json) -> Json:
    """The job's own fields win, and lists hold both. NCCL and data loaders need shared memory."""
    main = _merge(_main(template), container)
    whole = _merge({part: template.get(part) or {} for part in ("metadata", "spec")}, pod)
    if all(
        each["mountPath"].rstrip("/") != _SHARED_MEMORY for each in main.get("volumeMounts", ())
    ):
        name = "shunter-shm"
        main = _merge(main, {"volumeMounts": [{"name": name, "mountPath": _SHARED_MEMORY}]})
        whole = _merge(
            whole, {"spec": {"volumes": [{"name": name, "emptyDir": {"medium": "Memory"}}]}}
        )
    return whole | {"spec": whole["spec"] | {"containers": [main]}}


def with_defaults(template: Json, spec: Json, container: Json) -> Json:
    """These give way to what the template says."""
    containers = {"containers": [_merge(container, _main(template))]}
    return template | {"spec": _merge(spec, template.get("spec") or {}) | containers}


def _main(template: Json) -> Json:
    return next(iter((template.get("spec") or {}).get("containers") or ()), {})


def _merge(base: Json, over: Json) -> Json:
    both = base | over
    for key in base.keys() & over.keys():
        if isinstance(base[key], dict) and isinstance(over[key], dict):
            both[key] = _merge(base[key], over[key])
        elif isinstance(base[key], list) and isinstance(over[key], list):
            both[key] = base[key] + over[key]
    return both


def _misuses(spec: Json, has_devices: bool) -> Iterable[str]:
    yield from (
        f"spec.{name} cannot be set for these pods" for name in _OWN_FIELDS if spec.get(name)
    )
    if has_devices:
        yield "it asks for GPUs, which each job does for itself"
    for container in spec.get("containers") or ():
        if container.get("name") != MAIN:
            yield f"its only container must be named {MAIN}; a sidecar goes in initContainers"
        yield from (f"{it} is each job's own" for it in ("command", "args") if it in container)
