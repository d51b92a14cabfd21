"""A cluster and its records, with numbers for all that names a person, a project or a machine."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from shunter.formats.limits import MAX_SLURM_CONF_NAMES
from shunter.formats.slurm.sacct.fields import FIELDS, Cells, RestOfName, Unreadable, is_step
from shunter.formats.slurm.sacct.names import recognise_logged_name
from shunter.formats.slurm.sacct.records import read_records
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError
from shunter.model.host_lists import compress_host_list, expand_host_list
from shunter.model.site_rules import Account, SiteRules

_FEATURE = re.compile(r"\*\d+|([^\s&|,()\[\]*]+)")
_REMEMBERED = 2**16

_NAMED_FIELDS = ("Cluster", "User", "Account", "Partition", "QOS", "JobName", "NodeList")

_NO_NAME = ("", "None assigned")
_USED_RESOURCE = re.compile(r"(cpu|mem|node|(PER_\w+:)?(gres[/:])?(gpu|7696487|shard|mps))\b")
_WITHHELD = b"0|this line could not be read, so it was withheld\n"


class Pseudonyms:
    """The number of each name, as they are met. Unlike a hash, it cannot confirm a guess."""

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
        return Cluster(nodes, fabric=fabric, rules=self._rules(cluster.rules))

    def _rules(self, rules: SiteRules) -> SiteRules:
        def named(what: str, name: str) -> str:
            return name and self._of(what, name)

        def account(each: Account) -> Account:
            users = {named("user", name): member for name, member in each.users.items()}
            return each._replace(parent=named("account", each.parent), users=users)

        return replace(
            rules,
            partitions={
                named("partition", name): each._replace(qos=named("qos", each.qos))
                for name, each in rules.partitions.items()
            },
            qos={named("qos", name): each for name, each in rules.qos.items()},
            accounts={named("account", name): account(it) for name, it in rules.accounts.items()},
            features={_FEATURE.sub(self._feature, name): it for name, it in rules.features.items()},
        )

    def records(self, chunks: Iterable[bytes], source: object) -> Iterator[bytes]:
        """Any sacct output as parsable text with a header, which replays as the original does.

        Only the fields that a replay uses are written, so comments and paths are not.
        """
        yield ("|".join(FIELDS) + "\n").encode()
        for _, record in read_records(chunks, source):
            if isinstance(record, RestOfName):
                continue
            if isinstance(record, Unreadable) or not _is_well_formed(record):
                yield _WITHHELD
            elif not is_step(record[0]):
                yield ("|".join(map(self._cell, FIELDS, record)) + "\n").encode()

    def _cell(self, field: str, value: str) -> str:
        if field in _NAMED_FIELDS:
            return value if value in _NO_NAME else self._renamed(field, value)
        if field == "Constraints":
            return _FEATURE.sub(self._feature, value)
        if field == "State":
            return value.partition(" ")[0]  # The rest is the id of whoever cancelled it.
        if field.endswith("RES"):
            return ",".join(filter(_USED_RESOURCE.match, value.split(",")))
        return value

    def _rename(self, field: str, value: str) -> str:
        if field == "NodeList":
            return self._host_list(value)
        if field == "JobName":
            return self._of("job", recognise_logged_name(value.strip()).script)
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


def _is_well_formed(cells: Cells) -> bool:
    """Otherwise a piece of a job's name could pass as a field that is kept."""
    pairs = zip(FIELDS.values(), cells, strict=True)
    return bool(cells[0]) and all(field.shape.fullmatch(cell) for field, cell in pairs if cell)
