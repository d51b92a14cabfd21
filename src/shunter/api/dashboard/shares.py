"""What each team holds and has used, against what its weight makes it due."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from shunter.model.teams import Team, Teams
from shunter.service.answers import JobPhase, UsageView


@dataclass
class Share:
    """Its figures count the teams below it."""

    team: Team
    depth: int
    due: float = 0.0
    """In devices. Zero while it has no job that runs or waits."""
    held: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    device_s: float = 0.0
    jobs: Counter[JobPhase] = field(default_factory=Counter)
    below: list["Share"] = field(default_factory=list)

    @property
    def holding(self) -> float:
        return sum(self.held.values())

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
    return [*_divide(top, devices)]


def _divide(siblings: list[Share], devices: float) -> Iterator[Share]:
    weight = sum(share.team.weight for share in siblings if share.is_active)
    for share in siblings:
        if share.is_active:
            share.due = devices * share.team.weight / weight
        yield share
        yield from _divide(share.below, share.due)
