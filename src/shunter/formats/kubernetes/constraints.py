"""Selectors of nodes and of labels, and tolerations. Equal rules hash alike."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.nodes import NodeInfo, Taint

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_VALUES_NAMED = 4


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

    def matches(self, node: NodeInfo) -> bool:
        return any(term and all(each.holds(node) for each in term) for term in self.terms)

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
        selectors.append(read_node_selector("the node affinity", affinity[REQUIRED]))
    return Constraints(tuple(selectors), read_tolerations(spec.get("tolerations")))


def read_tolerations(listed: list[Json] | None) -> frozenset[Toleration]:
    return frozenset(
        Toleration(
            each.get("key") or "",
            each.get("operator") or "Equal",
            each.get("value") or "",
            each.get("effect") or "",
        )
        for each in listed or ()
    )


def read_node_selector(source: str, selector: Json) -> Selector:
    terms = tuple(
        _expressions(term.get("matchExpressions")) + _expressions(term.get("matchFields"), True)
        for term in selector.get("nodeSelectorTerms") or ()
    )
    return Selector(source, terms)


LabelSelector = tuple[Requirement, ...] | None
"""None matches nothing, and an empty one everything."""


def read_label_selector(selector: Json | None) -> LabelSelector:
    if selector is None:
        return None
    return _equalities(selector.get("matchLabels")) + _expressions(selector.get("matchExpressions"))


def selects(selector: Iterable[Requirement] | None, labels: Mapping[str, str]) -> bool:
    return selector is not None and all(each.allows(labels.get(each.key)) for each in selector)


def _equalities(labels: Mapping[str, str] | None) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted((labels or {}).items()))


def _expressions(listed: list[Json] | None, is_field: bool = False) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(each["key"], each["operator"], tuple(each.get("values") or ()), is_field)
        for each in listed or ()
    )
