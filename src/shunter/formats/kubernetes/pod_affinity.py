"""Required pod affinity, anti-affinity and topology spread, as kube-scheduler keeps them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.constraints import (
    REQUIRED,
    Constraints,
    LabelSelector,
    Requirement,
    Toleration,
    read_label_selector,
    selects,
)
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.model.masks import Closure, narrow, union

_REMEMBERED = 256
_ANY_TAINT = frozenset({Toleration("", "Exists", "", "")})


class PodTerm(NamedTuple):
    """Some pods, and the label whose values divide the nodes into domains."""

    topology_key: str
    pods: LabelSelector
    namespaces: frozenset[str]
    namespace_selector: LabelSelector = None
    counts_terminating: bool = True


class Spread(NamedTuple):
    """A topology spread constraint with `DoNotSchedule`."""

    term: PodTerm
    max_skew: int
    min_domains: int
    honours_selectors: bool
    honours_taints: bool


class PodRules(NamedTuple):
    """What a pod requires of the pods near it."""

    affinities: tuple[PodTerm, ...]
    anti_affinities: tuple[PodTerm, ...]
    spreads: tuple[Spread, ...]


class Neighbour(NamedTuple):
    """A pod as others' rules see it."""

    namespace: str
    labels: Mapping[str, str]
    is_terminating: bool
    rules: PodRules | None


def read_rules(pod: Json) -> PodRules | None:
    """None if it has none."""
    metadata, spec = pod["metadata"], pod["spec"]
    affinity, spreads = spec.get("affinity") or {}, spec.get("topologySpreadConstraints") or ()
    if not (affinity or spreads):
        return None
    own, labels = metadata.get("namespace", "default"), metadata.get("labels") or {}
    near, apart = (
        tuple(_read_term(each, own) for each in (affinity.get(name) or {}).get(REQUIRED) or ())
        for name in ("podAffinity", "podAntiAffinity")
    )
    hard = (each for each in spreads if each.get("whenUnsatisfiable") != "ScheduleAnyway")
    rules = PodRules(near, apart, tuple(_read_spread(each, own, labels) for each in hard))
    return rules if any(rules) else None


def _read_term(term: Json, own: str) -> PodTerm:
    selector = read_label_selector(term.get("namespaceSelector"))
    names = term.get("namespaces") or ([own] if selector is None else [])
    pods = read_label_selector(term.get("labelSelector"))
    return PodTerm(term["topologyKey"], pods, frozenset(names), selector)


def _read_spread(spread: Json, own: str, labels: Mapping[str, str]) -> Spread:
    if (pods := read_label_selector(spread.get("labelSelector"))) is not None:
        # API servers before 1.34 leave these to the scheduler.
        keys = (key for key in spread.get("matchLabelKeys") or () if key in labels)
        pods += tuple(Requirement(key, "In", (labels[key],)) for key in keys)
    return Spread(
        PodTerm(spread["topologyKey"], pods, frozenset({own}), counts_terminating=False),
        spread["maxSkew"],
        spread.get("minDomains") or 1,
        spread.get("nodeAffinityPolicy") != "Ignore",
        spread.get("nodeTaintsPolicy") == "Honor",
    )


class Neighbours:
    """The pods that hold room, counted by node for each term that has been asked about."""

    def __init__(self) -> None:
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._pods: dict[str, tuple[str, Neighbour]] = {}
        self._matching: dict[tuple[PodTerm, ...], Counter[str]] = {}
        self._repelling: dict[PodTerm, Counter[str]] = defaultdict(Counter)

    def label_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        self._namespaces.pop(name, None)
        if labels is not None:
            self._namespaces[name] = labels
        self._matching.clear()

    def add(self, uid: str, node: str, pod: Neighbour) -> None:
        self._pods[uid] = node, pod
        self._count(node, pod, 1)

    def remove(self, uid: str) -> None:
        self._count(*self._pods.pop(uid), -1)

    def closures(
        self, fleet: NodeIndex, pod: Neighbour, constraints: Constraints, closed: int
    ) -> Iterator[Closure]:
        """`closed` are the cordoned and unready nodes, which have taints that say so."""
        for term, holders in self._repelling.items():
            if self._is_matched((term,), pod):
                nodes = _domains_of(fleet, term.topology_key, holders)
                yield nodes, "closed by another pod's anti-affinity"
        if not pod.rules:
            return
        for term in pod.rules.anti_affinities:
            nodes = _domains_of(fleet, term.topology_key, self._counts((term,)))
            yield nodes, f"closed by its anti-affinity on {term.topology_key}"
        yield from self._far(fleet, pod, pod.rules.affinities)
        keys = [each.term.topology_key for each in pod.rules.spreads]
        unlabelled = union(~union(fleet.domains(key).values()) for key in keys)
        for spread in pod.rules.spreads:
            honoured = Constraints(
                constraints.selectors if spread.honours_selectors else (),
                constraints.tolerations if spread.honours_taints else _ANY_TAINT,
            )
            counted = fleet.everywhere & ~unlabelled & ~(closed if spread.honours_taints else 0)
            skewed = self._skewed(fleet, pod, spread, narrow(counted, fleet.closures(honoured))[0])
            yield unlabelled | skewed, f"closed by its spread over {spread.term.topology_key}"

    def _far(
        self, fleet: NodeIndex, pod: Neighbour, terms: tuple[PodTerm, ...]
    ) -> Iterator[Closure]:
        """Another pod counts only if it matches all the terms."""
        near = [_domains_of(fleet, each.topology_key, self._counts(terms)) for each in terms]
        is_first = not any(near) and self._is_matched(terms, pod)
        for term, nodes in zip(terms, near, strict=True):
            open_to = union(fleet.domains(term.topology_key).values()) if is_first else nodes
            yield ~open_to, f"closed by its pod affinity on {term.topology_key}"

    def _skewed(self, fleet: NodeIndex, pod: Neighbour, spread: Spread, counted: int) -> int:
        term = spread.term
        domains = fleet.domains(term.topology_key)
        counts = {value: 0 for value, nodes in domains.items() if nodes & counted}
        # kube-scheduler counts no pod for an empty selector.
        for name, pods in self._counts((term,)).items() if term.pods else ():
            if (index := fleet.index.get(name)) is not None and counted >> index & 1:
                counts[fleet.nodes[index].labels[term.topology_key]] += pods
        least = min(counts.values()) if len(counts) >= spread.min_domains else 0
        most = least + spread.max_skew - selects(term.pods, pod.labels)
        return union(domains[value] for value, count in counts.items() if count > most)

    def _counts(self, terms: tuple[PodTerm, ...]) -> Counter[str]:
        if terms not in self._matching:
            if len(self._matching) >= _REMEMBERED:
                self._matching.clear()
            matched = (node for node, pod in self._pods.values() if self._is_matched(terms, pod))
            self._matching[terms] = Counter(matched)
        return self._matching[terms]

    def _count(self, node: str, pod: Neighbour, step: int) -> None:
        for terms, counts in self._matching.items():
            if self._is_matched(terms, pod):
                _add(counts, node, step)
        for term in pod.rules.anti_affinities if pod.rules else ():
            _add(self._repelling[term], node, step)
            if not self._repelling[term]:
                del self._repelling[term]

    def _is_matched(self, terms: tuple[PodTerm, ...], pod: Neighbour) -> bool:
        around = self._namespaces.get(pod.namespace, {})
        return all(
            (pod.namespace in each.namespaces or selects(each.namespace_selector, around))
            and (each.counts_terminating or not pod.is_terminating)
            and selects(each.pods, pod.labels)
            for each in terms
        )


def _add(counts: Counter[str], node: str, step: int) -> None:
    counts[node] += step
    if not counts[node]:
        del counts[node]


def _domains_of(fleet: NodeIndex, key: str, names: Mapping[str, int]) -> int:
    """All nodes that share a value of this label with any of these."""
    nodes = (fleet.nodes[fleet.index[name]] for name in names if name in fleet.index)
    values = {node.labels[key] for node in nodes if key in node.labels}
    return union(map(fleet.domains(key).__getitem__, values))
