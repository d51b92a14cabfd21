"""How many pods a gang has, and when its owner makes them, from the object that it names."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from shunter.formats.kubernetes import Json, kinds
from shunter.formats.kubernetes.constraints import Constraints
from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.gang_markers import JOBSET, Gang, is_initializer
from shunter.formats.kubernetes.pods import PodInfo, read_pod
from shunter.formats.text.values import parse_positive_count

_MOST_LATER = 10_000

Later = tuple[tuple[Demand | None, int], ...]
"""Templates, each with its number of pods. None stands for pods like the first ones."""


class Roster(NamedTuple):
    """What a gang is made of."""

    size: int
    later: Later = ()
    """Those among them that are made only once the others are on nodes, or ready."""
    failures: int = 0
    """By which a Job's controller puts off a replacement."""
    succeeded: int = 0
    """As its Jobs count them. Such a pod is not made again, even if it is deleted."""
    bears_losses: bool = False
    """Whether the rest can go on working without a member."""
    other_gangs: tuple[tuple[str, int], ...] = ()
    """The parts of its object that run before or after it, each with its gang's number."""

    @property
    def first(self) -> int:
        """How many must be there before any starts."""
        return max(self.size - sum(count for _, count in self.later), 1)

    def expected(self, present: list[PodInfo], count: int) -> list[PodInfo]:
        """Stand-ins for so many of the later ones, for which room is to be kept."""
        templates = [each for each, pods in self.later for _ in range(min(pods, _MOST_LATER))]
        workers = [each for each in present if each.demand.devices or each.demand.claims] or present
        return [
            _stand_in(workers[at % len(workers)], template, at)
            for at, template in enumerate(templates[-count:] if count > 0 else [])
        ]


def read_roster(gang: Gang, source: Json | None, jobs: Sequence[Json] = ()) -> Roster:
    """`jobs` are those of a JobSet. Raises ValueError with why its pods wait."""
    if gang.size and not source:
        return Roster(gang.size, ((None, gang.size - 1),) * gang.is_staged)
    assert gang.source
    what = f"the {gang.source.name} {gang.name} ({gang.source.group})"
    if source is None or gang.uid not in ("", source.get("metadata", {}).get("uid")):
        raise ValueError(f"{what} does not exist")
    try:
        roster = _read(gang, source, jobs)
        return roster._replace(size=parse_positive_count(str(roster.size)))
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        # A custom resource is only as well checked as its definition.
        raise ValueError(f"{what} does not say how many pods it has") from None


def pods_at_once(job: Json) -> int:
    parallelism = job.get("parallelism", 1)
    return int(min(parallelism, job.get("completions") or parallelism))


def _read(gang: Gang, source: Json, jobs: Sequence[Json]) -> Roster:
    spec = source.get("spec") or {}
    match gang.source:
        case kinds.COSCHEDULING | kinds.VOLCANO:
            return Roster(spec.get("minMember") or 1)
        case kinds.POD_GROUP:
            return _native(spec["schedulingPolicy"])
        case kinds.WORKLOAD:
            (group,) = (each for each in spec["podGroups"] if each["name"] == gang.part)
            return _native(group["policy"])
        case kinds.JOB:
            return _with_outcomes(Roster(pods_at_once(spec)), [source])
        case kinds.JOBSET:
            roster = _jobset(source, gang.part)
            return _with_outcomes(roster, [it for it in jobs if _is_of(it, source, roster)])
        case kinds.LEADER_WORKER_SET:
            size, workers = gang.size or 1, spec["leaderWorkerTemplate"]["workerTemplate"]
            is_staged = gang.is_staged or spec.get("startupPolicy") == "LeaderReady"
            return _staged(1, [(workers, size - 1)]) if is_staged else Roster(size)
        case kinds.RAY_CLUSTER:
            return Roster(1 + sum(_ray_workers(spec)), bears_losses=True)
    return _kubeflow(spec)


def _with_outcomes(roster: Roster, jobs: Sequence[Json]) -> Roster:
    states = [job.get("status") or {} for job in jobs]
    failures = max((each.get("failed", 0) for each in states), default=0)
    return roster._replace(
        failures=failures, succeeded=sum(it.get("succeeded", 0) for it in states)
    )


def _is_of(job: Json, jobset: Json, roster: Roster) -> bool:
    """Whether a Job's pods are in this gang, and not in an earlier one of the same name."""
    labels, attempt = job["metadata"]["labels"], (jobset.get("status") or {}).get("restarts", 0)
    part, uid = labels.get(f"{JOBSET}replicatedjob-name", ""), jobset["metadata"]["uid"]
    return (
        labels.get(f"{JOBSET}restart-attempt") == str(attempt)
        and any(each["uid"] == uid for each in job["metadata"].get("ownerReferences") or ())
        and not (is_initializer(part) or part in dict(roster.other_gangs))
    )


def _native(policy: Json) -> Roster:
    return Roster(policy["gang"]["minCount"] if policy.get("gang") else 1)


def _staged(first: int, later: list[tuple[Json, int]]) -> Roster:
    """A later pod without devices needs no room kept, and is a job of its own."""
    demands = [(_demand_of(template), count) for template, count in later]
    kept = tuple((it, count) for it, count in demands if count > 0 and (not it or it.devices))
    return Roster(first + sum(count for _, count in kept), kept)


def _demand_of(template: Json) -> Demand | None:
    """What claims would get shows only in a pod that has been made."""
    if template["spec"].get("resourceClaims"):
        return None
    return read_pod({"metadata": {"name": ""}, "spec": template["spec"]}).demand


def _stand_in(like: PodInfo, template: Demand | None, number: int) -> PodInfo:
    """Admission will add to a template what it has added to the pods that are there."""
    uid, demand = f"{like.uid}/later-{number}", like.demand
    if template:
        selectors = (
            demand.constraints.selectors if demand.devices else ()
        ) or template.constraints.selectors
        tolerations = demand.constraints.tolerations | template.constraints.tolerations
        demand = replace(
            template,
            constraints=Constraints(selectors, tolerations),
            rules=demand.rules,
            namespace=demand.namespace,
            labels=demand.labels,
        )
    keys = tuple(f"{uid}/{at}" for at, spec in enumerate(demand.claims) if spec)
    demand = replace(demand, volumes=(), claims=tuple(filter(None, demand.claims)), claim_keys=keys)
    return like._replace(uid=uid, demand=demand)


def _jobset(source: Json, part: str) -> Roster:
    """The jobs that run at once with that one: those that follow as many completions."""
    spec = source["spec"]
    jobs = {job.get("name", ""): job for job in spec["replicatedJobs"]}
    jobs = {name: job for name, job in jobs.items() if not is_initializer(name)}
    in_order = (spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"
    waves: dict[str, int] = {}
    awaiting: set[str] = set()
    # A job can depend only on those before it.
    for name, job in jobs.items():
        needs = [each for each in job.get("dependsOn") or () if each["name"] in waves]
        needs += [{"name": each} for each in list(waves)[-1:] if in_order]
        after = [waves[each["name"]] + (each.get("status") == "Complete") for each in needs]
        waves[name] = max(after, default=0)
        if any(waves[each["name"]] == waves[name] for each in needs):
            awaiting.add(name)
    first, later = 0, []
    for name, job in jobs.items():
        if waves[name] == waves.get(part, 0):
            template, replicas = job["template"]["spec"], job.get("replicas", 1)
            pods = replicas * pods_at_once(template)
            now = 0 if name in awaiting else replicas if _is_exclusive(source, job) else pods
            first += now
            later += [(template["template"], pods - now)] if pods > now else []
    others = tuple(each for each in waves.items() if each[1] != waves.get(part, 0))
    return _staged(first, later)._replace(other_gangs=others)


def _is_exclusive(jobset: Json, job: Json) -> bool:
    """Each Job's other pods are then refused until its first is on a node."""
    notes = {**_annotations(jobset), **_annotations(job["template"])}
    prefix = "alpha.jobset.sigs.k8s.io/"
    return f"{prefix}exclusive-topology" in notes and f"{prefix}node-selector" not in notes


def _annotations(thing: Json) -> Json:
    return (thing.get("metadata") or {}).get("annotations") or {}


def _ray_workers(spec: Json) -> Iterator[int]:
    """Those that Ray's autoscaler adds later are jobs of their own."""
    for group in spec.get("workerGroupSpecs") or ():
        least, wanted = group.get("minReplicas", 0), group.get("replicas", 0)
        wanted = least if spec.get("enableInTreeAutoscaling") else max(wanted, least)
        replicas = 0 if group.get("suspend") else min(wanted, group.get("maxReplicas", wanted))
        yield replicas * group.get("numOfHosts", 1)


def _kubeflow(spec: Json) -> Roster:
    policy = (spec.get("runPolicy") or {}).get("schedulingPolicy") or {}
    (roles,) = (value for key, value in spec.items() if key.endswith("ReplicaSpecs"))
    is_late = spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
    first = sum(
        it.get("replicas", 1) for role, it in roles.items() if role != "Launcher" or not is_late
    )
    first = int(min(first, policy.get("minAvailable") or first))
    launcher = roles.get("Launcher", {}).get("template") if is_late else None
    return _staged(first, [(launcher, 1)] if launcher else [])
