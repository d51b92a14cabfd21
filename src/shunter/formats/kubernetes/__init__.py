"""Kubernetes objects, as the plain JSON that its API serves, in the core's terms. No I/O.

`read_node` and `read_pod` digest one object each. A `Fleet` is the nodes as one cluster. Pods with
equal `gang.key` are one job, complete at `gang_size` members. `shape_of` gives that job's
configurations, and `Shape.seat` turns the core's placement into a node for each pod. `Occupancy`
keeps exact books of what the core does not count: pods, host ports and further resources.
"""

from typing import Any

Json = dict[str, Any]
