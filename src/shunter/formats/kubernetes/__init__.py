"""Kubernetes objects, as the plain JSON that its API serves, in the core's terms. No I/O.

`read_node` and `read_pod` digest one object each. Pods with equal `gang.key` are one job, whose
`Roster` says when it is complete. A `Shaper` gives its configurations on a `NodeIndex`, and
`assign` turns the core's placement into a node for each pod, given the `Occupancy`.
"""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast

Json = dict[str, Any]
_Value = TypeVar("_Value", bound=Hashable)


class Patch(NamedTuple):
    """A merge patch for one object."""

    plural: str
    key: str
    """`NAME` or `NAMESPACE/NAME`."""
    body: Json
    subresource: str = ""


@lru_cache(maxsize=1024, typed=True)
def _first_equal(value: Hashable) -> Any:
    return value


def shared(value: _Value) -> _Value:
    """One copy for all the objects that have an equal one."""
    return cast("_Value", _first_equal(value))


def first_set(marks: Mapping[str, str], *names: str) -> str:
    """For a label or an annotation that goes by several names."""
    return next((marks[name] for name in names if marks.get(name)), "")
