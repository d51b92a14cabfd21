"""The rules by which a pod or its volumes choose among nodes. Equal rules hash alike."""

import re
from typing import NamedTuple

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.nodes import NodeInfo, Taint

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_VALUES_NAMED = 4


class Requirement(NamedTuple):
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
        values = ", ".join(self.values[:_VALUES_NAMED]) + ", ..." * bool(
            self.values[_VALUES_NAMED:]
        )
        return f"{self.key} {self.operator}" + (f" ({values})" if values else "")


class Selector(NamedTuple):
    """A node must meet all the requirements of any one term. An empty term matches nothing."""

    source: str
    """For messages, such as "the node affinity"."""
    terms: tuple[tuple[Requirement, ...], ...]

    def __str__(self) -> str:
        terms = (" and ".join(map(str, term)) or "(empty)" for term in self.terms[:_VALUES_NAMED])
        return f"{self.source} {' or '.join(terms)}"


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def covers(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator, self.value) == ("Equal", taint.value)


class Constraints(NamedTuple):
    selectors: tuple[Selector, ...] = ()
    tolerations: frozenset[Toleration] = frozenset()


def read_constraints(spec: Json) -> Constraints:
    labels = sorted((spec.get("nodeSelector") or {}).items())
    selectors = [
        Selector("the node selector", ((Requirement(key, "In", (value,)),),))
        for key, value in labels
    ]
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    if affinity.get(REQUIRED) is not None:
        selectors.append(read_selector("the node affinity", affinity[REQUIRED]))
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


def read_selector(source: str, selector: Json) -> Selector:
    terms = tuple(
        tuple(
            Requirement(each["key"], each["operator"], tuple(each.get("values") or ()), is_field)
            for part, is_field in (("matchExpressions", False), ("matchFields", True))
            for each in term.get(part) or ()
        )
        for term in selector.get("nodeSelectorTerms") or ()
    )
    return Selector(source, terms)
