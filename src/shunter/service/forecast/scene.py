"""All that a forward run needs, copied from the live state on the thread that owns it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from shunter.engine.snapshot import SavedJob, Snapshot
from shunter.estimate.estimator import Estimator
from shunter.estimate.kinds import KindSpeeds
from shunter.model.cluster import Cluster
from shunter.model.job import NO_DEVICE, Job, Way
from shunter.model.settings import Settings
from shunter.policy.base import Policy
from shunter.service.forecast.beliefs import Belief, belief_of
from shunter.service.forecast.figures import Withheld
from shunter.state.entries import JobState
from shunter.state.ledger import Ledger

MOST_WAITING = 1000


class Deferred(NamedTuple):
    """A job that the engine has not been given yet."""

    saved: SavedJob
    after: Sequence[str] = ()
    """The jobs that must end first."""
    withheld: Withheld | None = None


class Throttle(NamedTuple):
    array: str
    most: int


@dataclass(frozen=True, slots=True)
class Gates:
    """What the service keeps from the engine."""

    deferred: Sequence[Deferred] = ()
    """In submit order."""
    throttles: Mapping[str, Throttle] = field(default_factory=dict)
    """By task, whether it is deferred or not."""


@dataclass(frozen=True, slots=True)
class Scene:
    cluster: Cluster
    policy: type[Policy]
    settings: Settings
    kinds: KindSpeeds
    snapshot: Snapshot
    gates: Gates
    beliefs: dict[str, Belief]
    """For every job that takes part."""
    withheld: dict[str, Withheld]
    cut_lines: list[list[str]]
    """The heads of lines whose tails were left out. Once one is used up, a run knows no more."""
    slowdowns: dict[str, dict[str, float]]
    """For each job that is to be advised: its time on other kinds, over that on its own."""


def capture(
    ledger: Ledger,
    estimator: Estimator,
    policy: type[Policy],
    snapshot: Snapshot,
    gates: Gates | None = None,
    advise: Iterable[str] = (),
) -> Scene:
    gates = gates or Gates()
    withheld = _withheld(gates.deferred)
    deferred = [each for each in gates.deferred if each.saved.job.id not in withheld]
    running = {run.start.job_id for run in snapshot.runs}
    saved = [*snapshot.jobs, *(each.saved for each in deferred)]
    waiting = [each.job for each in saved if each.job.id not in running]
    chosen, cut_lines = _heads(waiting, gates.throttles)
    chosen |= running
    beliefs, slowdowns, advised = {}, {}, set(advise)
    for each in saved:
        if (job_id := each.job.id) not in chosen:
            withheld[job_id] = Withheld.BEYOND_HORIZON
            continue
        state = ledger.jobs.get(job_id) or _state_of(each, ledger.cluster)
        if not state.configs:
            withheld[job_id] = Withheld.BLOCKED
            continue
        beliefs[job_id] = belief_of(state, estimator, snapshot.now_s)
        if job_id in advised and job_id not in running:
            slowdowns[job_id] = _slowdowns(state, ledger.cluster, estimator)
    return Scene(
        ledger.cluster,
        policy,
        estimator.settings,
        deepcopy(estimator.kinds),
        snapshot._replace(
            jobs=tuple(each for each in snapshot.jobs if each.job.id in beliefs), finished=()
        ),
        Gates(
            [each for each in deferred if each.saved.job.id in beliefs],
            {job_id: gates.throttles[job_id] for job_id in beliefs if job_id in gates.throttles},
        ),
        beliefs,
        withheld,
        cut_lines,
        slowdowns,
    )


def _state_of(saved: SavedJob, cluster: Cluster) -> JobState:
    configs = tuple(filter(cluster.can_host, saved.job.configs))
    return JobState(saved.job, 0, configs, None, saved.stays, saved.served_s, saved.done)


def _withheld(deferred: Iterable[Deferred]) -> dict[str, Withheld]:
    """A job depends only on earlier ones, so one pass finds all that wait for a withheld job."""
    found: dict[str, Withheld] = {}
    for saved, after, cause in deferred:
        if cause := cause or next(filter(None, map(found.get, after if found else ())), None):
            found[saved.job.id] = cause
    return found


def _heads(jobs: list[Job], throttles: Mapping[str, Throttle]) -> tuple[set[str], list[list[str]]]:
    """As many from each line of like jobs, so that one owner's flood hides nobody else's job."""
    if len(jobs) <= MOST_WAITING:
        return {job.id for job in jobs}, []
    lines: dict[Hashable, list[str]] = defaultdict(list)
    for job in jobs:
        like = job.user, job.team, job.priority, job.time_limit_s, job.configs
        lines[like, throttles.get(job.id)].append(job.id)
    room, heads, cut = MOST_WAITING, [], []
    shortest_first = sorted(list(lines.values())[:MOST_WAITING], key=len)
    for place, line in enumerate(shortest_first):
        head = line[: room // (len(shortest_first) - place)]
        room -= len(head)
        heads.append(head)
        if len(head) < len(line):
            cut.append(head)
    return set(chain.from_iterable(heads)), cut


def _slowdowns(state: JobState, cluster: Cluster, estimator: Estimator) -> dict[str, float]:
    job, own = state.job, state.configs[0]
    # A command for GPUs is no use on a CPU slot, nor the other way round.
    gpus = [kind for kind in cluster.devices if kind.lower() not in ("cpu", NO_DEVICE)]
    asked = {config.kind for config in job.configs}
    others = [kind for kind in gpus if kind not in asked] if own.kind in gpus else []
    if not (job.model and others):
        speed = estimator.kinds.speed
        return {kind: speed(own.kind) / speed(kind) for kind in others}
    configs = (own, *(own._replace(kind=kind) for kind in others))
    # With steps the estimator commits to a ratio between kinds. Their number cancels out.
    probe = replace(job, id=f"{job.id}?", configs=configs, steps=job.steps or 1.0)
    own_s, *times_s = (estimator.total(probe, Way(each, job.batch_size)).value for each in configs)
    estimator.forget(probe)
    return {kind: time_s / own_s for kind, time_s in zip(others, times_s, strict=True)}
