"""Reads volumes, their claims, and the objects that say where one can be made or attached."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.constraints import (
    LabelSelector,
    Requirement,
    Selector,
    read_label_selector,
    read_node_selector,
)
from shunter.formats.kubernetes.resources import read_amounts

VOLUME_CLAIMS, VOLUMES = "persistentvolumeclaims", "persistentvolumes"
SELECTED_NODE = "volume.kubernetes.io/selected-node"

_PLACE_LABELS = {
    f"{prefix}/{place}": f"topology.kubernetes.io/{place}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for place in ("zone", "region")
}
_SOURCES = {
    "awsElasticBlockStore": ("ebs.csi.aws.com", "volumeID"),
    "gcePersistentDisk": ("pd.csi.storage.gke.io", "pdName"),
    "azureDisk": ("disk.csi.azure.com", "diskURI"),
    "cinder": ("cinder.csi.openstack.org", "volumeID"),
}
"""The older forms of volume that a CSI driver now attaches, with the field that names each."""


class VolumeClaim(NamedTuple):
    """A PersistentVolumeClaim."""

    uid: str
    version: str
    volume: str
    is_bound: bool
    is_deleting: bool
    storage_class: str
    size: int
    access_modes: frozenset[str]
    form: tuple[str, str]
    """Its volume mode and its attributes class."""
    selector: LabelSelector
    selected_node: str


class Volume(NamedTuple):
    """A PersistentVolume."""

    version: str
    labels: Mapping[str, str]
    selectors: tuple[Selector, ...]
    handle: tuple[str, str] | None
    """Its CSI driver, and its name there."""
    storage_class: str
    size: int
    access_modes: frozenset[str]
    form: tuple[str, str]
    claim: tuple[str, str] | None
    """The key of the claim that it is kept for, and its uid if that is given."""
    is_available: bool
    is_deleting: bool


class StorageClass(NamedTuple):
    """How the volumes of a class come to be."""

    waits_for_pod: bool
    provisioner: str
    """Empty if its volumes are made by hand."""
    topologies: Selector | None


class Capacity(NamedTuple):
    """The largest volume that a CSI driver could make for some nodes."""

    storage_class: str
    nodes: LabelSelector
    size: int


def volume_keys(pod: Json) -> tuple[str, ...]:
    metadata, names = pod["metadata"], []
    for volume in pod["spec"].get("volumes") or ():
        if claim := volume.get("persistentVolumeClaim"):
            names.append(claim["claimName"])
        elif "ephemeral" in volume:
            names.append(f"{metadata['name']}-{volume['name']}")
    return tuple(f"{metadata.get('namespace', 'default')}/{name}" for name in dict.fromkeys(names))


def _read_claim(claim: Json) -> VolumeClaim:
    metadata, spec = claim["metadata"], claim["spec"]
    notes = metadata.get("annotations") or {}
    return VolumeClaim(
        metadata["uid"],
        metadata["resourceVersion"],
        spec.get("volumeName") or "",
        bool(spec.get("volumeName")) and "pv.kubernetes.io/bind-completed" in notes,
        "deletionTimestamp" in metadata,
        _class_of(claim),
        _size((spec.get("resources") or {}).get("requests")),
        frozenset(spec.get("accessModes") or ()),
        _form(spec),
        read_label_selector(spec.get("selector") or {}),
        notes.get(SELECTED_NODE, ""),
    )


def _read_volume(volume: Json) -> Volume:
    metadata, spec = volume["metadata"], volume["spec"]
    handles = [(it, spec[key].get(name, "")) for key, (it, name) in _SOURCES.items() if key in spec]
    if csi := spec.get("csi"):
        handles = [(csi["driver"], csi["volumeHandle"])]
    kept = spec.get("claimRef")
    return Volume(
        metadata["resourceVersion"],
        metadata.get("labels") or {},
        tuple(_selectors(volume)),
        next(iter(handles), None),
        _class_of(volume),
        _size(spec.get("capacity")),
        frozenset(spec.get("accessModes") or ()),
        _form(spec),
        (f"{kept.get('namespace')}/{kept.get('name')}", kept.get("uid", "")) if kept else None,
        (volume.get("status") or {}).get("phase") == "Available",
        "deletionTimestamp" in metadata,
    )


def _read_class(thing: Json) -> StorageClass:
    terms = tuple(
        tuple(
            Requirement(each["key"], "In", tuple(each["values"]))
            for each in term.get("matchLabelExpressions") or ()
        )
        for term in thing.get("allowedTopologies") or ()
    )
    return StorageClass(
        thing.get("volumeBindingMode") == "WaitForFirstConsumer",
        "" if thing["provisioner"] == "kubernetes.io/no-provisioner" else thing["provisioner"],
        Selector("the class's topologies", terms) if terms else None,
    )


def _read_limits(csi_node: Json) -> dict[str, int]:
    drivers = csi_node["spec"].get("drivers") or ()
    counts = {each["name"]: (each.get("allocatable") or {}).get("count") for each in drivers}
    return {driver: count for driver, count in counts.items() if count is not None}


def _read_capacity(thing: Json) -> Capacity:
    size = _size({"storage": thing.get("maximumVolumeSize") or thing.get("capacity") or 0})
    return Capacity(thing["storageClassName"], read_label_selector(thing.get("nodeTopology")), size)


def _read_attachment(thing: Json) -> tuple[str, str]:
    """Its node and its volume."""
    return thing["spec"]["nodeName"], thing["spec"]["source"].get("persistentVolumeName", "")


READERS: dict[str, Callable[[Json], Any]] = {
    VOLUME_CLAIMS: _read_claim,
    VOLUMES: _read_volume,
    "storageclasses": _read_class,
    "csinodes": _read_limits,
    "csidrivers": lambda driver: bool(driver["spec"].get("storageCapacity")),
    "csistoragecapacities": _read_capacity,
    "volumeattachments": _read_attachment,
}
"""By plural, what is kept of each object."""


def _selectors(volume: Json) -> Iterator[Selector]:
    source = f"the volume {volume['metadata']['name']}'s"
    if (required := (volume["spec"].get("nodeAffinity") or {}).get("required")) is not None:
        yield read_node_selector(f"{source} node affinity", required)
    for label, value in (volume["metadata"].get("labels") or {}).items():
        if current := _PLACE_LABELS.get(label):
            places = tuple(value.split("__"))
            keys = dict.fromkeys((label, current))
            terms = tuple((Requirement(key, "In", places),) for key in keys)
            # A node that is in no zone at all takes any volume.
            nowhere = tuple(Requirement(key, "DoesNotExist") for key in _PLACE_LABELS)
            yield Selector(f"{source} label", (*terms, nowhere))


def _class_of(thing: Json) -> str:
    older = (thing["metadata"].get("annotations") or {}).get
    return str(
        older("volume.beta.kubernetes.io/storage-class", thing["spec"].get("storageClassName"))
        or ""
    )


def _form(spec: Json) -> tuple[str, str]:
    return spec.get("volumeMode") or "Filesystem", spec.get("volumeAttributesClassName") or ""


def _size(resources: Json | None) -> int:
    return read_amounts(resources).get("storage", 0)
