"""What the dashboard works out for itself: each team's share, and the jobs on each link."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from shunter.model.fabric import Fabric
from shunter.model.teams import Team, Teams
from shunter.service.answers import JobPhase, UsageView
from shunter.service.queries.overview import Crossing


@dataclass
class Share:
    """What a team and those below it hold and have used, against what its weight makes it due."""

    team: Team
    depth: int
    due: float = 0.0
    """In devices. Zero while it has no job that runs or waits."""
    held: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    device_s: float = 0.0
    jobs: Counter[JobPhase] = field(default_factory=Counter)
    below: list["Share"] = field(default_factory=list)
    keeps_others_waiting: bool = False
    """Whether a job of any other team waits."""

    @property
    def holding(self) -> float:
        return sum(self.held.values())

    @property
    def guaranteed(self) -> float:
        return sum(self.team.guarantee.values())

    @property
    def is_active(self) -> bool:
        return self.jobs.total() > self.jobs[JobPhase.HELD]


def shares_of(
    teams: Teams, usage: list[UsageView], jobs: Mapping[tuple[str, JobPhase], int], devices: int
) -> list[Share]:
    """Each team is followed by those below it. Jobs without a team count as one more team."""
    top: list[Share] = []
    by_name: dict[str, Share] = {}

    def path(name: str) -> Iterator[Share]:
        siblings = top
        for depth, team in enumerate(teams.path(name)):
            if team.name not in by_name:
                siblings.append(by_name.setdefault(team.name, Share(team, depth)))
            yield (share := by_name[team.name])
            siblings = share.below

    unlisted = sorted({use.team for use in usage} | {name for name, _ in jobs})
    paths = {name: [*path(name)] for name in (*(team.name for team in teams), *unlisted)}
    for use in usage:
        for share in paths[use.team]:
            share.device_s += use.device_s
            if use.holding:
                share.held[use.kind] += use.holding
    for (name, phase), count in jobs.items():
        for share in paths[name]:
            share.jobs[phase] += count
    shares, waiting = [*_divide(top, devices)], sum(it.jobs[JobPhase.WAITING] for it in top)
    for share in shares:
        share.keeps_others_waiting = waiting > share.jobs[JobPhase.WAITING]
    return shares


def _divide(siblings: list[Share], devices: float) -> Iterator[Share]:
    """Guarantees that pass a team's part by weight come first, and the others share the rest."""
    active = [share for share in siblings if share.is_active]
    weight = sum(share.team.weight for share in active)
    for share in sorted(active, key=lambda it: -it.guaranteed / it.team.weight):
        share.due = max(devices * share.team.weight / weight, share.guaranteed)
        devices, weight = max(devices - share.due, 0.0), weight - share.team.weight
    for share in siblings:
        yield share
        yield from _divide(share.below, share.due)


@dataclass
class Uplink:
    """A link from a leaf to a spine, and the jobs that are routed over it."""

    jobs: list[str] = field(default_factory=list)
    is_reserved: bool = False

    @property
    def state(self) -> str:
        return "reserved" if self.is_reserved else "shared" if self.jobs[1:] else "routed"


@dataclass
class Leaf:
    """A leaf switch, and the jobs that cross it."""

    name: str
    nodes: int
    links: dict[int, Uplink] = field(default_factory=dict)
    """By uplink, and only those on some route."""
    jobs: list[str] = field(default_factory=list)
    """Those that also have ranks under another leaf, with a route or without."""


def leaves_of(fabric: Fabric, crossings: list[Crossing]) -> list[Leaf]:
    nodes = Counter(fabric.leaf_of)
    leaves = [
        Leaf(name, nodes[index - index % fabric.rails])
        for index, name in enumerate(fabric.leaf_names)
    ]
    for job, spanned, route in crossings:
        for index in spanned:
            leaves[index].jobs.append(job)
        if route:
            for index, uplink in dict.fromkeys(route.links):
                link = leaves[index].links.setdefault(uplink, Uplink())
                link.jobs.append(job)
                link.is_reserved = route.exclusive
    return leaves
