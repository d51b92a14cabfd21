"""Where the API server keeps the kinds of object that are watched."""

from shunter.formats.kubernetes.dra.claims import CLAIMS, CLASSES, SLICES
from shunter.formats.kubernetes.volumes import VOLUME_CLAIMS, VOLUMES

_CORE = ("nodes", "pods", "namespaces", VOLUME_CLAIMS, VOLUMES)
SINCE_1_34 = (CLAIMS, CLASSES, SLICES)


def path_of(plural: str, key: str = "") -> str:
    """Of all in the cluster, or of the one with the key `NAME` or `NAMESPACE/NAME`."""
    group = "resource" if plural in SINCE_1_34 else "storage"
    base = "/api/v1" if plural in _CORE else f"/apis/{group}.k8s.io/v1"
    namespace, _, name = key.rpartition("/")
    return f"{base}{f'/namespaces/{namespace}' * bool(namespace)}/{plural}/{name}".rstrip("/")
