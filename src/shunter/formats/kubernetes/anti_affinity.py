"""The anti-affinity of pods that are already bound, which also binds every pod that comes later."""

from collections.abc import Mapping
from typing import NamedTuple

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.constraints import REQUIRED, Requirement


class Repulsion(NamedTuple):
    topology_key: str
    requirements: tuple[Requirement, ...]
    namespaces: frozenset[str] | None
    """None for all. That stands for a selector of namespaces too, as their labels are not read."""

    def repels(self, namespace: str, labels: Mapping[str, str]) -> bool:
        if self.namespaces is not None and namespace not in self.namespaces:
            return False
        return all(each.allows(labels.get(each.key)) for each in self.requirements)


def read_repulsions(pod: Json) -> tuple[Repulsion, ...]:
    terms = ((pod["spec"].get("affinity") or {}).get("podAntiAffinity") or {}).get(REQUIRED) or ()
    own = [pod["metadata"].get("namespace", "default")]
    return tuple(
        Repulsion(
            term["topologyKey"],
            _requirements(term["labelSelector"]),
            None if "namespaceSelector" in term else frozenset(term.get("namespaces") or own),
        )
        for term in terms
        if term.get("labelSelector") is not None
    )


def _requirements(selector: Json) -> tuple[Requirement, ...]:
    labels = selector.get("matchLabels") or {}
    return tuple(Requirement(key, "In", (value,)) for key, value in labels.items()) + tuple(
        Requirement(each["key"], each["operator"], tuple(each.get("values") or ()))
        for each in selector.get("matchExpressions") or ()
    )
