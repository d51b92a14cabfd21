"""What a Slurm job asks for, as configurations that honour all of it, or why that cannot be."""

import re
from collections.abc import Set
from functools import reduce
from math import ceil, inf
from operator import and_, or_
from typing import NamedTuple

from shunter.backends.slurm.nodes import SlurmNodes, names_in
from shunter.backends.slurm.qos import parse_amounts
from shunter.backends.slurm.queue import SlurmRequest
from shunter.formats.slurm.gres import parse_gres
from shunter.model.errors import quoted
from shunter.model.gpu_names import closest_name
from shunter.model.job import Config, Eligibility
from shunter.model.masks import Closure, members, narrow, union

_GPU = re.compile(r"(?<![^,])(?:gres[:/])?gpu(?:[:=][^,]*)?(?![^,])")


class Needs(NamedTuple):
    """A request in numbers."""

    gpus: int
    kind: str
    """Empty for any."""
    nodes: int
    cpu_milli: int
    """On each node, as is the memory."""
    memory_mib: int


def needs_of(request: SlurmRequest) -> Needs:
    """Raises ValueError."""
    nodes = max(int(request.nodes.partition("-")[0] or 1), 1)
    memory_mib = parse_amounts(request.tres).get("mem", 0)
    cpus = ceil(int(request.cpus or 1) / nodes)
    return Needs(*_gpus(request, nodes), nodes, cpus * 1000, ceil(memory_mib / nodes))


def asks_for_gpus(request: SlurmRequest) -> bool:
    return any(text and _GPU.search(text) for text in request.gres)


def configs_of(request: SlurmRequest, kinds: Set[str], fleet: SlurmNodes) -> tuple[Config, ...]:
    """None while its partitions are down. `kinds` replace its type.

    Raises ValueError with the cause if Slurm alone can place it.
    """
    if cause := _unsupported(request):
        raise ValueError(cause)
    needs = needs_of(request)
    if not needs.gpus:
        raise ValueError("it asks for no GPU")
    if needs.gpus % needs.nodes:
        raise ValueError(f"its {needs.gpus} GPUs do not divide among {needs.nodes} nodes")
    if needs.nodes > 1 and "," in request.partitions:
        raise ValueError("it needs several nodes, and names several partitions")
    if request.required and len(names_in(request.required)) != needs.nodes:
        raise ValueError("its node list is not as long as its count of nodes")
    inside = union(fleet.partitions.get(name, 0) for name in request.partitions.split(","))
    if not inside:
        return ()
    closures, configs, causes = _closures(request, inside, fleet), [], []
    wanted = kinds or {needs.kind.lower()} - {""}
    # A type in Slurm's own request means just that type, as it does to Slurm.
    named = (it for it in fleet.kinds if it.lower() in wanted or closest_name(kinds, it))
    for kind in named if wanted else fleet.kinds:
        nodes, cause = narrow(fleet.kinds[kind], closures)
        config = _config(request, needs, kind, Eligibility(nodes, cause), fleet)
        if fleet.cluster.can_host(config):
            configs.append(config)
        causes.append(cause)
    if not configs:
        each = needs.gpus // needs.nodes
        what = f"{needs.nodes} x {each} GPUs of {'|'.join(sorted(wanted)) or 'one type'}"
        raise ValueError("; ".join([f"no nodes can give it {what}", *filter(None, causes)]))
    return tuple(configs)


def retyped(request: SlurmRequest, kind: str, is_mixed: bool) -> dict[str, tuple[str, str]]:
    """By field, the present value and one that names the kind, unless the nodes settle that.

    Raises ValueError.
    """
    named = needs_of(request).kind
    if named == kind or not (named or is_mixed):
        return {}
    if _GPU.search(request.per_task) or _GPU.search(request.per_socket):
        raise ValueError("the type of GPUs for each task cannot be changed")
    changes = {}
    for field, text in (("Gres", request.per_node), ("TresPerJob", request.per_job)):
        if match := _GPU.search(text):
            # Versions differ in what comes before the name.
            name, amount = match[0].partition("gpu")[0] + "gpu", parse_gres(match[0])[0].amount
            new = text.replace(match[0], f"{name}:{kind}:{amount}")
            changes[field] = _as_taken(field, text), _as_taken(field, new)
    return changes


def _as_taken(field: str, text: str) -> str:
    text = text.replace("=", ":")
    return re.sub("gres[:/]", "", text) if field == "Gres" else text


def _gpus(request: SlurmRequest, nodes: int) -> tuple[int, str]:
    tasks = max(int(request.tasks or 1), 1)
    for text, times in zip(request.gres, (1, nodes, tasks, nodes), strict=True):
        if found := parse_gres(",".join(_GPU.findall(text))):
            return times * sum(each.amount for each in found), found[0].type
    return 0, ""


def _unsupported(request: SlurmRequest) -> str:
    asked = request.per_job, request.per_node, request.per_task
    others = re.search(r"gres[:/]", ",".join(_GPU.sub("", text) for text in asked))
    causes = {
        "it runs in a reservation": request.reservation,
        "it needs licences": request.licenses,
        "it has a deadline": request.deadline,
        "it needs contiguous nodes": request.contiguous == "1",
        "it asks for GPUs by socket": request.per_socket,
        "it asks for several types of GPU": any(_GPU.findall(text)[1:] for text in asked),
        "it asks for generic resources other than GPUs": others,
        "it shares nodes only with its own user or group": request.exclusive not in ("NO", "NODE"),
    }
    return next((cause for cause, applies in causes.items() if applies), "")


def _closures(request: SlurmRequest, inside: int, fleet: SlurmNodes) -> list[Closure]:
    closures = [
        (~inside, f"not in an open partition among {request.partitions}"),
        (fleet.mask(request.excluded), "that it excludes"),
    ]
    if request.required:
        closures.append((~fleet.mask(request.required), "not in its node list"))
    if request.features:
        closures.append((~_featuring(request.features, fleet), f"without {request.features}"))
    return closures


def _featuring(constraint: str, fleet: SlurmNodes) -> int:
    """Only a plain AND or a plain OR: Slurm gives the other forms meanings for the whole job."""
    if not re.fullmatch(r"[\w.:=-]+(([&,][\w.:=-]+)*|(\|[\w.:=-]+)*)", constraint):
        raise ValueError(f"its constraint {quoted(constraint)} is not a plain AND or a plain OR")
    masks = (fleet.features.get(name, 0) for name in re.split("[&,|]", constraint))
    return reduce(or_ if "|" in constraint else and_, masks)


def _config(
    request: SlurmRequest, needs: Needs, kind: str, nodes: Eligibility, fleet: SlurmNodes
) -> Config:
    cpu_milli, memory_mib = needs.cpu_milli, needs.memory_mib
    hosts = [fleet.cluster.nodes[index] for index in members(nodes.nodes)]
    if hosts and request.exclusive == "NODE":
        cpu_milli = max(cpu_milli, *(int(host.cpu_milli) for host in hosts))
    if not hosts or hosts[0].memory_mib == inf:
        memory_mib = 0
    elif request.least_memory == "0":
        memory_mib = max(int(host.memory_mib) for host in hosts)
    parts = (needs.gpus // needs.nodes,) * needs.nodes
    return Config(kind, parts, cpu_milli=cpu_milli, memory_mib=memory_mib, eligible=nodes)
