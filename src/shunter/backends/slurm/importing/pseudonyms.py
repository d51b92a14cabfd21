"""Numbers in place of names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from shunter.formats.limits import MAX_SLURM_CONF_NAMES
from shunter.formats.slurm.sacct.anonymous import anonymised_lines
from shunter.formats.slurm.sacct.fields import FIELDS
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError
from shunter.model.host_lists import compress_host_list, expand_host_list

_FEATURE = re.compile(r"\*\d+|([^\s&|,()\[\]*]+)")
_REMEMBERED = 2**16


class Pseudonyms:
    """Names are numbered as they are met. Unlike a hash, a number cannot confirm a guess."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)
        self._kinds: set[str] = set()
        self._renamed = lru_cache(_REMEMBERED)(self._rename)

    def cluster(self, cluster: Cluster) -> Cluster:
        """Comes before the records, so that nodes are numbered in their order."""
        self._kinds = set(map(str.lower, cluster.devices))
        nodes = tuple(replace(node, name=self._of("node", node.name)) for node in cluster.nodes)
        if fabric := cluster.fabric:
            leaves = tuple(self._of("leaf", name) for name in fabric.leaf_names)
            fabric = replace(fabric, leaf_names=leaves)
        return Cluster(nodes, fabric=fabric)

    def records(self, chunks: Iterable[bytes], source: object) -> Iterator[bytes]:
        lines = anonymised_lines(chunks, source, self._renamed)
        yield next(lines).encode()  # The header.
        for line in lines:
            # Constraints come last, and may hold the separator.
            cells = line.split("|", len(FIELDS) - 1)
            if len(cells) == len(FIELDS):
                cells[-1] = _FEATURE.sub(self._feature, cells[-1])
            yield "|".join(cells).encode()

    def _rename(self, field: str, value: str) -> str:
        if field == "NodeList":
            return self._host_list(value)
        if field == "JobName":
            return self._of("job", value.strip())
        return ",".join(self._of(field.lower(), name) for name in value.split(","))

    def _host_list(self, host_list: str) -> str:
        try:
            names = expand_host_list(host_list)
        except ValueError:
            return ""  # A replay has no more use for it than for none.
        return compress_host_list(self._of("node", name) for name in names)

    def _feature(self, match: re.Match[str]) -> str:
        """One that names a kind of GPU decides where the job may run."""
        if not match[1] or match[1].lower() in self._kinds:
            return match[0]
        return self._of("feature", match[1])

    def _of(self, what: str, name: str) -> str:
        numbers = self._numbers[what]
        if len(numbers) > MAX_SLURM_CONF_NAMES:
            raise InputError(f"the {what} names are above the limit of {MAX_SLURM_CONF_NAMES:,}")
        return f"{what}{numbers.setdefault(name, len(numbers) + 1)}"
