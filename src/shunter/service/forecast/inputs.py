"""All that a forward run needs, copied from the live state."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from operator import call
from typing import NamedTuple

from shunter.engine.snapshot import SavedJob, Snapshot
from shunter.estimate.estimator import Estimator
from shunter.estimate.kinds import KindSpeeds
from shunter.model.cluster import Cluster
from shunter.model.job import NO_DEVICE, Job, RunOption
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
    """The jobs and whole arrays that must end first."""
    withheld: Withheld | None = None


class Throttle(NamedTuple):
    """The most tasks of an array that may be under way at once."""

    array: str
    most: int
    tasks: int
    """Those that have not ended."""


@dataclass(frozen=True, slots=True)
class Deferrals:
    """What the service keeps from the engine."""

    deferred: Sequence[Deferred] = ()
    """In submit order."""
    throttles: Mapping[str, Throttle] = field(default_factory=dict)
    """For every task of an array, whether it is deferred or not."""


@dataclass(frozen=True, slots=True)
class ForecastInput:
    """A copy of the live state, which can travel to the worker."""

    cluster: Cluster
    policy: type[Policy]
    settings: Settings
    kinds: KindSpeeds
    snapshot: Snapshot
    gates: Deferrals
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
    gates: Deferrals | None = None,
    advise: Sequence[str] = (),
    exclusively: Callable[[Callable[[], ForecastInput]], ForecastInput] = call,
) -> ForecastInput:
    """Only what is handed to `exclusively` reads the ledger and the estimator."""
    gates = gates or Deferrals()
    withheld = _withheld(gates)
    deferred = [each for each in gates.deferred if each.saved.job.id not in withheld]
    running = {run.start.job_id for run in snapshot.runs if not run.stopping}
    saved = [*snapshot.jobs, *(each.saved for each in deferred)]
    waiting = [each.job for each in saved if each.job.id not in running]
    chosen, cut_lines = _heads(waiting, gates.throttles)
    left_out = (job.id for job in waiting if job.id not in chosen)
    withheld = dict.fromkeys(left_out, Withheld.BEYOND_HORIZON) | withheld
    jobs = tuple(each for each in snapshot.jobs if each.job.id not in withheld)
    deferred = [each for each in deferred if each.saved.job.id in chosen]
    saved = [*jobs, *(each.saved for each in deferred)]
    ids = (each.job.id for each in saved)
    throttles = {job_id: gates.throttles[job_id] for job_id in ids if job_id in gates.throttles}
    hostable = cache(lambda configs: tuple(filter(ledger.cluster.can_host, configs)) or configs)

    def ask_estimator() -> ForecastInput:
        beliefs, slowdowns = {}, {}
        for job, runs, served_s, done, *_ in saved:
            state = known = ledger.jobs.get(job.id)
            if not (state and state.run and job.id in running):
                configs = known.configs if known else hostable(job.configs)
                state = JobState(job, 0, configs, None, runs, served_s, done)
            beliefs[job.id] = belief_of(state, estimator, snapshot.now_s)
            if job.id in advise and job.id not in running:
                slowdowns[job.id] = _slowdowns(state, ledger.cluster, estimator)
            if not known:
                estimator.forget(job)
        return ForecastInput(
            ledger.cluster,
            policy,
            estimator.settings,
            deepcopy(estimator.kinds),
            snapshot._replace(jobs=jobs, reserved=()),
            Deferrals(deferred, throttles),
            beliefs,
            withheld,
            cut_lines,
            slowdowns,
        )

    return exclusively(ask_estimator)


def _withheld(gates: Deferrals) -> dict[str, Withheld]:
    """A job depends only on earlier ones, so one pass finds all that wait for a withheld job."""
    found: dict[str, Withheld] = {}
    for saved, after, cause in gates.deferred:
        if cause := cause or next(filter(None, map(found.get, after if found else ())), None):
            found[saved.job.id] = cause
            if throttle := gates.throttles.get(saved.job.id):
                found[throttle.array] = cause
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
        return {kind: speed(own.kind, job.user) / speed(kind, job.user) for kind in others}
    configs = (own, *(own._replace(kind=kind) for kind in others))
    # With steps the estimator commits to a ratio between kinds. Their number cancels out.
    probe = replace(job, id=f"{job.id}?", configs=configs, steps=job.steps or 1.0)
    own_s, *times_s = (
        estimator.total(probe, RunOption(each, job.batch_size)).value for each in configs
    )
    estimator.forget(probe)
    return {kind: time_s / own_s for kind, time_s in zip(others, times_s, strict=True)}
