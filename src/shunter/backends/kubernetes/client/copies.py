"""The manifest that takes the place of an evicted pod which no controller would replace."""

from shunter.backends.kubernetes.pod_view import FIRST_NAME, FIRST_UID, REPLACES
from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.annotations import PREFIX
from shunter.formats.kubernetes.pods import read_pod


def copy_of(pod: Json, is_alone: bool = False) -> Json:
    """Unbound, and under a new name, as a binding cannot be undone."""
    metadata = pod["metadata"]
    notes = {FIRST_UID: metadata["uid"], FIRST_NAME: metadata["name"]}
    notes |= metadata.get("annotations", {}) | {REPLACES: metadata["uid"]}
    if is_alone:
        # Were it to rejoin a gang that its original was set apart from, both could run at once.
        notes[FIRST_UID] = metadata["uid"]
        notes |= {f"{PREFIX}gang": "false"} if read_pod(pod).gang else {}
    # A name may serve as a host's, which has 63 characters at most.
    name = f"{notes[FIRST_NAME][:54].rstrip('.-')}-{metadata['uid'][:8]}"
    kept = {
        key: metadata[key] for key in ("namespace", "labels", "ownerReferences") if key in metadata
    }
    dropped = ("nodeName", "ephemeralContainers")
    spec = {key: value for key, value in pod["spec"].items() if key not in dropped}
    return {"metadata": kept | {"name": name, "annotations": notes}, "spec": spec}
