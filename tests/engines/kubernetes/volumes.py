"""Storage objects as a cloud's CSI driver has them, and a stand-in for its provisioner."""

from contextlib import suppress

from tests.engines.kubernetes.api import RefusedError, Watch
from tests.engines.kubernetes.cluster import STORAGE, VOLUME_CLAIMS, VOLUMES, Site

DRIVER, ZONE = "disk.csi.example.com", "topology.kubernetes.io/zone"
SELECTED = "volume.kubernetes.io/selected-node"


def add_class(site: Site, name: str, provisioner: str = DRIVER, **more) -> None:
    body = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer", **more}
    site.api.create(f"{STORAGE}/storageclasses", body | {"metadata": {"name": name}})


def add_volume(site: Site, name: str, of: str, key: str, value: str, size="10Gi", **more) -> None:
    """That the nodes with this label can reach."""
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    spec = {
        "storageClassName": of,
        "capacity": {"storage": size},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": DRIVER, "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    site.api.create(VOLUMES, {"metadata": {"name": name}, "spec": spec | more})


LOCAL = {"csi": None, "local": {"path": "/mnt/disk"}}


def add_volume_claim(site: Site, name: str, of: str, size: str = "10Gi", **more) -> dict:
    """Gives the volume of a pod that mounts it."""
    spec = {"storageClassName": of, "accessModes": ["ReadWriteOnce"]}
    spec |= {"resources": {"requests": {"storage": size}}} | more
    site.api.create(VOLUME_CLAIMS, {"metadata": {"name": name}, "spec": spec})
    return {"name": name, "persistentVolumeClaim": {"claimName": name}}


def limit_attachments(site: Site, node: str, count: int) -> None:
    drivers = [{"name": DRIVER, "nodeID": node, "allocatable": {"count": count}}]
    site.api.create(
        f"{STORAGE}/csinodes", {"metadata": {"name": node}, "spec": {"drivers": drivers}}
    )


def run_provisioner(site: Site, is_full=lambda node: False, reach=None) -> None:
    """It makes a volume on the selected node, or else asks for another node to be selected."""

    def heard(change, claim):
        name, spec = claim["metadata"]["name"], claim["spec"]
        node = claim["metadata"].get("annotations", {}).get(SELECTED)
        if change == "DELETED" or not node or spec.get("volumeName"):
            return
        with suppress(RefusedError):
            if is_full(node):
                site.api.patch(
                    f"{VOLUME_CLAIMS}/{name}", {"metadata": {"annotations": {SELECTED: None}}}
                )
                return
            kept = {"namespace": "default", "name": name, "uid": claim["metadata"]["uid"]}
            driver = site.api.get(f"{STORAGE}/storageclasses/{spec['storageClassName']}")[
                "provisioner"
            ]
            more = {"claimRef": kept, "csi": {"driver": driver, "volumeHandle": f"for-{name}"}}
            more["accessModes"] = spec["accessModes"]
            size, label = (
                spec["resources"]["requests"]["storage"],
                reach or ("kubernetes.io/hostname", node),
            )
            add_volume(site, f"for-{name}", spec["storageClassName"], *label, size, **more)

    site.callback(Watch(site.api, VOLUME_CLAIMS, heard).close)
