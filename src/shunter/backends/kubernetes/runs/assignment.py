"""Where pods may sit, by the exact books, and what those books come to in the engine's terms."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.backends.site import SiteRun
from shunter.formats.kubernetes.occupancy import REPELLED
from shunter.formats.kubernetes.quantities import CPU, MEMORY, MIB
from shunter.model.events import HeldOutside
from shunter.model.job import NO_DEVICE, Config
from shunter.model.masks import narrow


def obstacle(cache: ClusterCache, pod: Pod, name: str) -> str:
    """Why a pod that holds no room may not go to a node, as the watches know it this instant."""
    if closure := cache.closure(name, counts_pods=False):
        return f"{name} is {closure}"
    node, fleet, info = cache.nodes[name], cache.fleet, cache.resolved(pod)
    if info.faults or info.gates or pod.is_leaving:
        return f"the pod {info.name} has changed"
    index = fleet.index.get(name)
    known = None if index is None else fleet.nodes[index]
    if index is None or not known or (known.labels, known.taints) != (node.labels, node.taints):
        return f"{name} has changed"
    is_open, cause = narrow(1 << index, fleet.closures(info.demand.constraints))
    if not is_open:
        return f"{name} is {cause.replace('1 node', 'a node', 1)}"
    is_repelled = cache.books.repelled(fleet, [info.demand]) >> index & 1
    lack = REPELLED if is_repelled else cache.books.lack(node, [info.demand])
    return lack and f"{name} is a node {lack}"


def find_seats(cache: ClusterCache, run: PodRun, pods: Sequence[Pod]) -> list[str] | None:
    """Claims a node for each of a running gang's late members, or else for none."""
    chosen: list[str] = []
    kinds = {run.kind} - {"", NO_DEVICE} or {
        pool.kind
        for uid, name in run.seats.items()
        for pool in (cache.nodes[name].pools if name in cache.nodes else ())
        if cache.pods[uid].info.demand.amount(pool.resource)
    }
    infos = [each.info for each in (*map(cache.pods.__getitem__, run.seats), *pods)]
    most = min(each.declared.pods_per_node or len(infos) for each in infos)
    workers = {each.uid for each in infos if each.demand.devices} or {each.uid for each in infos}
    crowd = Counter(name for uid, name in run.seats.items() if uid in workers)
    for at, pod in enumerate(pods):
        demand, is_worker = pod.info.demand, pod.info.uid in workers
        for name in chain(run.vacated[at:], run.vacated, run.seats.values(), cache.nodes):
            if is_worker and crowd[name] >= most:
                continue
            if not obstacle(cache, pod, name) and all(
                pool.kind in (kinds or pod.info.declared.kinds or {pool.kind})
                for pool in cache.nodes[name].pools
                if demand.amount(pool.resource)
            ):
                cache.claim(pod, name)
                chosen.append(name)
                crowd[name] += is_worker
                break
        else:
            for each in pods:
                cache.release(each.info.uid)
            return None
    return chosen


def held_outside(
    cache: ClusterCache, index: int, runs: Iterable[PodRun], before: HeldOutside
) -> HeldOutside:
    """All that pods hold on a node, less what the engine has booked for these runs there."""
    node = cache.fleet.nodes[index]
    rest, ours = dict(cache.books.used[node.name]), set[int]()
    for run in runs:
        assert run.start
        config, devices = run.start.config, dict(run.start.placement)[index]
        ours.update(devices)
        booked = {CPU: config.cpu_milli, MEMORY: config.memory_mib * MIB}
        for pool in node.pools if devices else ():
            if devices[0] in node.indexes(pool.resource):
                booked[pool.resource] = len(devices)
        for uid, name in run.seats.items():
            if name == node.name == cache.node_of.get(uid):
                for resource, amount in cache.pods[uid].info.demand.amounts:
                    if covered := min(amount, booked.get(resource, 0)):
                        booked[resource] -= covered
                        rest[resource] -= covered
    taken: list[int] = []
    for pool in node.pools:
        if count := rest.get(pool.resource):
            # Pods name no device, so any will do that the engine has not given out.
            free = (each for each in reversed(node.indexes(pool.resource)) if each not in ours)
            taken += sorted(free, key=lambda each: each not in before.devices)[:count]
    return HeldOutside(index, frozenset(taken), rest.get(CPU, 0), -(-rest.get(MEMORY, 0) // MIB))


def locate(cache: ClusterCache, run: PodRun) -> SiteRun:
    """As one configuration. What does not fit that form is held outside."""
    fleet, parts = cache.fleet, defaultdict[int, Counter[str]](Counter)
    for uid, name in run.seats.items():
        if name in fleet.index and uid in cache.pods:
            parts[fleet.index[name]].update(dict(cache.pods[uid].info.demand.amounts))
    by_kind: dict[str, dict[int, int]] = defaultdict(dict)
    for index, amounts in parts.items():
        pool = next((each for each in fleet.nodes[index].pools if amounts[each.resource]), None)
        by_kind[pool.kind if pool else NO_DEVICE][index] = amounts[pool.resource] if pool else 0
    kind = max(by_kind, key=lambda each: (each != NO_DEVICE, len(by_kind[each])), default=NO_DEVICE)
    cpu_milli, memory = (
        min((parts[node][each] for node in by_kind[kind]), default=0) for each in (CPU, MEMORY)
    )
    config = Config(kind, (0,), cpu_milli=cpu_milli, memory_mib=-(-memory // MIB))
    is_protected = time.monotonic() < run.protected_until_s
    return SiteRun(config, by_kind[kind], run.began_s, run.was_told, is_protected)
