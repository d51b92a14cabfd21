"""Kubernetes objects, as the plain JSON that its API serves, in the core's terms. No I/O.

`read_node` and `read_pod` digest one object each. Pods with equal `gang.key` are one job, complete
at `gang_size` members. `shape_of` gives that job's configurations on a `NodeIndex`, and
`GangShape.assign` turns the core's placement into a node for each pod.
"""

from collections.abc import Mapping
from typing import Any

Json = dict[str, Any]


def first_set(marks: Mapping[str, str], *names: str) -> str:
    """For a label or an annotation that goes by several names."""
    return next((marks[name] for name in names if marks.get(name)), "")
