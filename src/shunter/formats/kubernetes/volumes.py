"""Where a pod's persistent volumes let it run."""

from collections.abc import Callable, Iterator

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.constraints import Requirement, Selector, read_selector

_PLACE_LABELS = {
    f"{prefix}/{place}": f"topology.kubernetes.io/{place}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for place in ("zone", "region")
}


def claim_names(pod: Json) -> tuple[str, ...]:
    names = []
    for volume in pod["spec"].get("volumes") or ():
        if claim := volume.get("persistentVolumeClaim"):
            names.append(claim["claimName"])
        elif "ephemeral" in volume:
            names.append(f"{pod['metadata']['name']}-{volume['name']}")
    return tuple(names)


def volume_selectors(
    name: str, claim: Json | None, find_volume: Callable[[str], Json | None]
) -> Iterator[Selector]:
    """Raises ValueError with why the pod must wait."""
    if claim is None:
        raise ValueError(f"the volume claim {name} does not exist")
    if claim["metadata"].get("deletionTimestamp"):
        raise ValueError(f"the volume claim {name} is being deleted")
    volume_name = claim["spec"].get("volumeName")
    if not volume_name or (claim.get("status") or {}).get("phase") != "Bound":
        raise ValueError(f"the volume claim {name} is not bound, and Shunter binds no volumes")
    if "ReadWriteOncePod" in (claim["spec"].get("accessModes") or ()):
        raise ValueError(f"Shunter does not support ReadWriteOncePod, which the claim {name} has")
    if (volume := find_volume(volume_name)) is None:
        raise ValueError(f"the volume {volume_name} of the claim {name} does not exist")
    source = f"the volume {volume_name}'s"
    if (required := (volume["spec"].get("nodeAffinity") or {}).get("required")) is not None:
        yield read_selector(f"{source} node affinity", required)
    for label, value in (volume["metadata"].get("labels") or {}).items():
        if current := _PLACE_LABELS.get(label):
            places = tuple(value.split("__"))
            keys = dict.fromkeys((label, current))
            terms = tuple((Requirement(key, "In", places),) for key in keys)
            # A node that is in no zone at all takes any volume.
            nowhere = tuple(Requirement(key, "DoesNotExist") for key in _PLACE_LABELS)
            yield Selector(f"{source} label", (*terms, nowhere))
