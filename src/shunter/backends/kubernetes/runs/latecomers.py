"""Finds nodes for the members that come when the rest of their gang is bound."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.kubernetes.runs.binder import Seat, seat_if_free
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.model.gpu_names import closest_name
from shunter.model.job import NO_DEVICE
from shunter.model.masks import union


def seat_latecomers(cache: ClusterCache, run: PodRun, pods: Sequence[Pod]) -> list[Seat] | None:
    """Gives each its room, or else none of them. The gang's vacancies come first."""
    seats: list[Seat] = []
    kinds = _kinds_of(cache, run)
    infos = [each.info for each in (*map(cache.pods.__getitem__, run.assigned), *pods)]
    most = min(each.declared.pods_per_node or len(infos) for each in infos)
    workers = {it.uid for it in infos if it.demand.devices or it.demand.claim_keys}
    workers = workers or {each.uid for each in infos}
    crowd = Counter(name for uid, name in run.assigned.items() if uid in workers)
    vacant = [each.node for each in run.vacancies]
    for at, pod in enumerate(pods):
        is_worker = pod.info.uid in workers
        names = dict.fromkeys(chain(vacant[at:], vacant, run.assigned.values(), cache.nodes))
        open_to = (name for name in names if not is_worker or crowd[name] < most)
        choices = _choices(cache, pod, kinds, open_to)
        if not (seat := next((each for each in choices if not seat_if_free(cache, each)), None)):
            for each in pods:
                cache.release(each.info.uid)
            return None
        seats.append(seat)
        crowd[seat.node] += is_worker
    return seats


def _kinds_of(cache: ClusterCache, run: PodRun) -> set[str]:
    fleet = cache.fleet
    return {run.kind} - {"", NO_DEVICE} or {
        pool.kind
        for uid, name in run.assigned.items()
        for pool in (fleet.nodes[fleet.index[name]].pools if name in fleet.index else ())
        if pool.resource in cache.occupancy.amounts(uid)
    }


def _choices(
    cache: ClusterCache, pod: Pod, kinds: set[str], names: Iterator[str]
) -> Iterator[Seat]:
    """On its gang's kind, unless its own rules leave it none of that."""
    fleet, demand, named = cache.fleet, pod.info.demand, pod.info.declared.kinds
    ever = demand.usable_nodes(fleet)
    allowed = ever & ~cache.occupancy.closed_mask(fleet)
    for resource in demand.devices:
        offered = {it: fleet.offering[resource, it] for it in fleet.kinds.get(resource, ())}
        own = union(offered[kind] for kind in kinds & offered.keys())
        others = union(offered[it] for it in offered if not named or closest_name(named, it))
        allowed &= own if own & ever else others
    is_claimed = demand.claim_keys and kinds and not demand.devices
    for name in names:
        if name in fleet.index and allowed >> fleet.index[name] & 1:
            for kind in (*sorted(kinds), NO_DEVICE) if is_claimed else (None,):
                yield Seat(pod, name, kind)
