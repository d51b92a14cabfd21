"""The output of `kubectl get nodes -o json` as a cluster."""

import re
from pathlib import Path

from shunter.formats.clusters.builder import ClusterBuilder
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.nodes import NodeInfo, read_node
from shunter.formats.text.json_file import parse_json
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError

_COMMAND = "`kubectl get nodes -o json`"
_START = re.compile(r'\s*\{\s*"(?:apiVersion|items|kind)"|(?:---\s*)?apiVersion:')


def is_node_list(text: str) -> bool:
    """Also for kubectl's YAML, so that the message can say what to ask for instead."""
    return bool(_START.match(text))


def parse_node_list(text: str, source: Path) -> Cluster:
    """Cordoned and unready nodes count, as a replay is of more than the moment of the listing."""
    builder, nodes = ClusterBuilder(), []
    for number, item in enumerate(_items(text, source), 1):
        try:
            if item.get("kind", "Node") != "Node":
                raise ValueError(f"it is not a Node; give the output of {_COMMAND}")
            nodes.append(_with_real_devices(read_node(item)))
            node = nodes[-1].node
            counts = [(pool.kind, pool.count_advertised) for pool in nodes[-1].pools]
            builder.add([node.name], counts, node.cpu_milli, node.memory_mib)
        except ValueError as error:
            raise InputError(f"item {number}: {error}", source) from None
        except (AttributeError, KeyError, TypeError):
            raise InputError(
                f"item {number} is not a Node as {_COMMAND} gives it", source
            ) from None
    try:
        builder.build()  # It holds every cluster to the same limits and rules for names.
        return NodeIndex(nodes).cluster
    except ValueError as error:
        raise InputError(str(error), source) from None
    except TypeError:
        raise InputError(f"a label or taint is not text, as {_COMMAND} gives it", source) from None


def _items(text: str, source: Path) -> list[dict[str, object]]:
    document = parse_json(text, source, f"give the output of {_COMMAND}")
    items = document.get("items", [document])
    if not isinstance(items, list):
        raise InputError(f"'items' is not a list; give the output of {_COMMAND}", source)
    return items


def _with_real_devices(node: NodeInfo) -> NodeInfo:
    """Eighty time-sliced shares do the work of their eight GPUs, not of eighty."""
    pools = tuple(
        pool._replace(
            kind=pool.kind.removesuffix("-shared"),
            count_advertised=-(-pool.count_advertised // pool.replicas),
            replicas=1,
        )
        for pool in node.pools
    )
    return node._replace(pools=pools)
