"""The requests that change this scheduler's own taint. They raise ApiError."""

from collections.abc import Callable
from http import HTTPStatus

from shunter.backends.kubernetes.client.api import MERGE, Api, ApiError
from shunter.backends.kubernetes.client.paths import path_of
from shunter.formats.kubernetes import Json

_TRIES = 3


def set_taint(api: Api, send: Callable[..., bytes], name: str, key: str, is_wanted: bool) -> None:
    """The list is replaced whole, so the node's version guards the taints of others."""
    for left in reversed(range(_TRIES)):
        path, node = api.find_any([path_of("nodes", name)])
        if not node:
            return
        taints = [it for it in _taints(node) if it["key"] != key]
        taints += [{"key": key, "effect": "NoSchedule"}] * is_wanted
        version = {"resourceVersion": node["metadata"]["resourceVersion"]}
        try:
            send("PATCH", path, {"metadata": version, "spec": {"taints": taints}}, form=MERGE)
            return
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT or not left:
                raise


def tainted_nodes(api: Api, key: str) -> list[str]:
    nodes = (each for page in api.pages(path_of("nodes")) for each in page["items"] or ())
    return [it["metadata"]["name"] for it in nodes if any(on["key"] == key for on in _taints(it))]


def _taints(node: Json) -> list[Json]:
    return list(node["spec"].get("taints") or ())
