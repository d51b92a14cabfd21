"""Disruption budgets, as they bear on evicting several pods together."""

from collections.abc import Iterable, Mapping, Sequence

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.constraints import read_label_selector, selects


def why_too_many(budgets: Iterable[Json], ready: Sequence[Mapping[str, str]]) -> str:
    """`ready` has the labels of the ready pods. The API server judges each only by itself."""
    for budget in budgets:
        selector = read_label_selector(budget["spec"].get("selector"))
        covered = sum(selects(selector, labels) for labels in ready)
        allowed = (budget.get("status") or {}).get("disruptionsAllowed", 0)
        if covered > allowed:
            name = budget["metadata"]["name"]
            return f"the disruption budget {name} allows {allowed} of these {covered} evictions"
    return ""
