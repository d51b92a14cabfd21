"""Finds, among many objects that each select a few nodes, those that may select one node."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from shunter.formats.kubernetes.constraints import Requirement


class LabelIndex:
    """By one label that each term demands. A term that demands none may suit any node."""

    def __init__(self, named: Iterable[tuple[str, Iterable[Sequence[Requirement]]]]) -> None:
        self._anywhere: list[str] = []
        self._by_label: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name, terms in named:
            for term in terms:
                demanded = next(
                    (it for it in term if it.operator == "In" and not it.is_field), None
                )
                if demanded:
                    for value in demanded.values:
                        self._by_label[demanded.key][value].append(name)
                else:
                    self._anywhere.append(name)

    def near(self, labels: Mapping[str, str]) -> list[str]:
        found = (names.get(labels.get(key, ""), ()) for key, names in self._by_label.items())
        return [*self._anywhere, *(name for each in found for name in each)]
