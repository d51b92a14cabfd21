"""The requests that change this scheduler's own taint. They raise ApiError."""

from collections.abc import Callable
from http import HTTPStatus

from shunter.backends.kubernetes.client.api import MERGE, Api, ApiError
from shunter.backends.kubernetes.client.paths import path_of
from shunter.formats.kubernetes import Json

_TRIES = 3


def set_taint(api: Api, send: Callable[..., bytes], name: str, key: str, is_wanted: bool) -> None:
    for left in reversed(range(_TRIES)):
        try:
            path, node = api.find_any([path_of("nodes", name)])
            if node:
                send("PATCH", path, _patch(node, key, is_wanted), form=MERGE)
            return
        except ApiError as error:
            if not (left and (error.is_transient or error.status == HTTPStatus.CONFLICT)):
                raise


def tainted_nodes(api: Api, key: str) -> list[str]:
    nodes = (each for page in api.pages(path_of("nodes")) for each in page["items"] or ())
    return [it["metadata"]["name"] for it in nodes if any(on["key"] == key for on in _taints(it))]


def _patch(node: Json, key: str, is_wanted: bool) -> Json:
    """The list is replaced whole, so the node's version guards the taints of others."""
    taints = [it for it in _taints(node) if it["key"] != key]
    taints += [{"key": key, "effect": "NoSchedule"}] * is_wanted
    version = {"resourceVersion": node["metadata"]["resourceVersion"]}
    return {"metadata": version, "spec": {"taints": taints}}


def _taints(node: Json) -> list[Json]:
    return list(node["spec"].get("taints") or ())
