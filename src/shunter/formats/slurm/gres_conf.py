"""gres.conf, which can give GPUs the types that slurm.conf leaves out."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from shunter.formats.slurm.conf_lines import ConfReader
from shunter.formats.slurm.gres import UNTYPED, parse_gres_count
from shunter.formats.slurm.inventory import SlurmNode, some_nodes


def with_gpu_types(nodes: Sequence[SlurmNode], path: Path, reader: ConfReader) -> list[SlurmNode]:
    """The counts stay those of slurm.conf, as only they are scheduled."""
    everywhere, by_node = _read(path, {node.name for node in nodes}, reader)
    typed, disputed, total = [], [], everywhere.total()
    for node in nodes:
        listed: Mapping[str, int] = by_node.get(node.name) or (everywhere if node.gpus else {})
        agrees = (total if listed is everywhere else sum(listed.values())) == sum(
            node.gpus.values()
        )
        if listed and not agrees:
            disputed.append(node.name)
        if node.gpus.keys() == {UNTYPED} and agrees:
            node = node._replace(gpus=listed)
        elif node.gpus.keys() == {UNTYPED} and len(listed) == 1:
            node = node._replace(gpus=dict.fromkeys(listed, node.gpus[UNTYPED]))
        typed.append(node)
    if disputed:
        reader.notes.append(
            f"{path.name} counts GPUs differently, and slurm.conf holds: {some_nodes(disputed)}"
        )
    return typed


def _read(
    path: Path, names: set[str], reader: ConfReader
) -> tuple[Counter[str], Mapping[str, Counter[str]]]:
    """GPUs by kind, from the lines that name no node and from those that do."""
    everywhere: Counter[str] = Counter()
    by_node: dict[str, Counter[str]] = defaultdict(Counter)
    for line in reader.lines(path):
        with line.reading() as values:
            if not values.keys() & {"name", "autodetect"}:
                raise ValueError("the line has neither Name nor AutoDetect")
            if values.get("name", "").lower() != "gpu" or not (count := _count(values, reader)):
                continue
            kind = values.get("type") or UNTYPED
            if "nodename" not in values:
                everywhere[kind] += count
                continue
            for name in names.intersection(reader.expand(values["nodename"])):
                by_node[name][kind] += count
    return everywhere, by_node


def _count(values: Mapping[str, str], reader: ConfReader) -> int:
    if "count" in values:
        return parse_gres_count(values["count"])
    # MultipleFiles are those of one device.
    return len(reader.expand(values["file"])) if "file" in values else 1
