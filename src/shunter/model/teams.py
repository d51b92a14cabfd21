"""The tree of teams: what each is guaranteed, what it may not pass, and how much it weighs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from shunter.model.gpu_names import accepts, closest_name

ALL_KINDS = ""
"""In place of a kind, for an amount that counts every kind together."""


@dataclass(frozen=True, slots=True, eq=False)
class Team:
    """One team. Its amounts are devices by kind, and count the teams below it too."""

    name: str
    weight: float = 1.0
    guarantee: Mapping[str, int] = field(default_factory=dict)
    limit: Mapping[str, int] = field(default_factory=dict)
    teams: tuple["Team", ...] = ()

    def limits_on(self, kind: str) -> list[str]:
        """The names in its limit that count this kind. A family's counts all of its variants."""
        return [name for name in self.limit if name == ALL_KINDS or accepts(name, kind)]

    def most_of(self, kind: str, devices: int) -> int:
        """The tightest limit that names the kind, or else all of its `devices`."""
        named = (self.limit[it] for it in self.limits_on(kind) if it != ALL_KINDS)
        return min(named, default=devices)


Path = tuple[Team, ...]


@dataclass(frozen=True, eq=False)
class Teams:
    """The whole tree. Names are unique, and guarantees are all by kind or all for ALL_KINDS."""

    top: tuple[Team, ...] = ()
    team_of_user: Mapping[str, str] = field(default_factory=dict)
    """For jobs that name no team."""

    def __bool__(self) -> bool:
        return bool(self.top)

    def __iter__(self) -> Iterator[Team]:
        return (path[-1] for path in self._paths.values())

    def path(self, name: str) -> Path:
        """From the top of the tree to this team. One that is not listed stands alone."""
        return self._paths.get(name) or (Team(name),)

    def quota_kind(self, kind: str) -> str:
        """The name under which a kind is guaranteed: the closest that any team uses."""
        if kind not in self._quota_kinds:
            names = dict.fromkeys(name for it in self for name in it.guarantee)
            self._quota_kinds[kind] = closest_name(names, kind) or kind
        return self._quota_kinds[kind]

    @cached_property
    def _quota_kinds(self) -> dict[str, str]:
        return {}

    @cached_property
    def _paths(self) -> dict[str, Path]:
        paths: list[Path] = [(team,) for team in self.top]
        for path in paths:
            paths.extend((*path, team) for team in path[-1].teams)
        return {path[-1].name: path for path in paths}
