"""The rules by which a pod, its volumes and other pods choose its nodes. Equal rules hash alike."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.nodes import NodeInfo, Taint

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_VALUES_NAMED = 4
_PLACE_LABELS = {
    f"{prefix}/{place}": f"topology.kubernetes.io/{place}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for place in ("zone", "region")
}


class Requirement(NamedTuple):
    """One condition on a label, or on a node's name."""

    key: str
    operator: str
    values: tuple[str, ...] = ()
    is_field: bool = False

    def holds(self, node: NodeInfo) -> bool:
        values = {"metadata.name": node.name} if self.is_field else node.labels
        return self.allows(values.get(self.key))

    def allows(self, value: str | None) -> bool:
        """An operator that is not known matches nothing."""
        match self.operator, self.values:
            case "In", _:
                return value in self.values
            case "NotIn", _:
                return value not in self.values
            case "Exists", _:
                return value is not None
            case "DoesNotExist", _:
                return value is None
            case "Gt" | "Lt", [bound] if value and all(map(_INTEGER.fullmatch, (value, bound))):
                return int(value) > int(bound) if self.operator == "Gt" else int(value) < int(bound)
        return False

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        more = ", ..." if self.values[_VALUES_NAMED:] else ""
        values = ", ".join(self.values[:_VALUES_NAMED]) + more
        return f"{self.key} {self.operator}" + (f" ({values})" if values else "")


class Selector(NamedTuple):
    """A choice of the nodes that meet all of any one term. An empty term matches nothing."""

    source: str
    """For messages, such as "the node affinity"."""
    terms: tuple[tuple[Requirement, ...], ...]

    def __str__(self) -> str:
        terms = (" and ".join(map(str, term)) or "(empty)" for term in self.terms[:_VALUES_NAMED])
        return f"{self.source} {' or '.join(terms)}"


class Toleration(NamedTuple):
    """A pod's consent to the taints that it covers."""

    key: str
    operator: str
    value: str
    effect: str

    def covers(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator, self.value) == ("Equal", taint.value)


class Constraints(NamedTuple):
    """All of a pod's own rules about nodes."""

    selectors: tuple[Selector, ...] = ()
    tolerations: frozenset[Toleration] = frozenset()


def read_constraints(spec: Json) -> Constraints:
    labels = _equalities(spec.get("nodeSelector"))
    selectors = [Selector("the node selector", ((each,),)) for each in labels]
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    if affinity.get(REQUIRED) is not None:
        selectors.append(_read_selector("the node affinity", affinity[REQUIRED]))
    tolerations = frozenset(
        Toleration(
            each.get("key") or "",
            each.get("operator") or "Equal",
            each.get("value") or "",
            each.get("effect") or "",
        )
        for each in spec.get("tolerations") or ()
    )
    return Constraints(tuple(selectors), tolerations)


def _read_selector(source: str, selector: Json) -> Selector:
    terms = tuple(
        _expressions(term.get("matchExpressions")) + _expressions(term.get("matchFields"), True)
        for term in selector.get("nodeSelectorTerms") or ()
    )
    return Selector(source, terms)


class AntiAffinity(NamedTuple):
    """A bound pod's required anti-affinity to others, which binds every pod that comes later."""

    topology_key: str
    requirements: tuple[Requirement, ...]
    namespaces: frozenset[str] | None
    """None for all. That stands for a selector of namespaces too, as their labels are not read."""

    def repels(self, namespace: str, labels: Mapping[str, str]) -> bool:
        if self.namespaces is not None and namespace not in self.namespaces:
            return False
        return all(each.allows(labels.get(each.key)) for each in self.requirements)


def read_anti_affinities(pod: Json) -> tuple[AntiAffinity, ...]:
    terms = ((pod["spec"].get("affinity") or {}).get("podAntiAffinity") or {}).get(REQUIRED) or ()
    own = [pod["metadata"].get("namespace", "default")]
    return tuple(
        AntiAffinity(
            term["topologyKey"],
            _requirements(term["labelSelector"]),
            None if "namespaceSelector" in term else frozenset(term.get("namespaces") or own),
        )
        for term in terms
        if term.get("labelSelector") is not None
    )


def _requirements(selector: Json) -> tuple[Requirement, ...]:
    return _equalities(selector.get("matchLabels")) + _expressions(selector.get("matchExpressions"))


def _equalities(labels: Mapping[str, str] | None) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted((labels or {}).items()))


def _expressions(listed: list[Json] | None, is_field: bool = False) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(each["key"], each["operator"], tuple(each.get("values") or ()), is_field)
        for each in listed or ()
    )


def claim_names(pod: Json) -> tuple[str, ...]:
    names = []
    for volume in pod["spec"].get("volumes") or ():
        if claim := volume.get("persistentVolumeClaim"):
            names.append(claim["claimName"])
        elif "ephemeral" in volume:
            names.append(f"{pod['metadata']['name']}-{volume['name']}")
    return tuple(names)


def volume_selectors(
    name: str, claim: Json | None, volumes: Mapping[str, Json]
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
    if (volume := volumes.get(volume_name)) is None:
        raise ValueError(f"the volume {volume_name} of the claim {name} does not exist")
    source = f"the volume {volume_name}'s"
    if (required := (volume["spec"].get("nodeAffinity") or {}).get("required")) is not None:
        yield _read_selector(f"{source} node affinity", required)
    for label, value in (volume["metadata"].get("labels") or {}).items():
        if current := _PLACE_LABELS.get(label):
            places = tuple(value.split("__"))
            keys = dict.fromkeys((label, current))
            terms = tuple((Requirement(key, "In", places),) for key in keys)
            # A node that is in no zone at all takes any volume.
            nowhere = tuple(Requirement(key, "DoesNotExist") for key in _PLACE_LABELS)
            yield Selector(f"{source} label", (*terms, nowhere))
