"""The YAML teams file."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from shunter.formats.text.values import parse_count, parse_number, plain_name
from shunter.formats.text.yaml_file import Location, open_yaml, parsed_by
from shunter.model.cluster import Cluster
from shunter.model.errors import PartError, quoted
from shunter.model.gpu_names import accepts, closest_name
from shunter.model.limits import MAX_NAME_CHARACTERS
from shunter.model.spelling import suggestion
from shunter.model.teams import ALL_KINDS, Team, Teams

_LEAST_WEIGHT, _MOST_WEIGHT = 0.001, 1e6
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def _amounts(value: object) -> dict[str, int]:
    if isinstance(value, str):
        return {ALL_KINDS: parse_count(value)}
    if isinstance(value, dict) and all(k and isinstance(n, str) for k, n in value.items()):
        return {kind: parse_count(count) for kind, count in value.items()}
    raise ValueError("expected a count of devices, or counts by kind such as {a100: 8, t4: 4}")


def _weight(text: str) -> float:
    if _LEAST_WEIGHT <= (weight := parse_number(text)) <= _MOST_WEIGHT:
        return weight
    raise ValueError(f"must be from {_LEAST_WEIGHT} to {_MOST_WEIGHT:,.0f}")


def _name(text: str) -> str:
    if 0 < len(name := plain_name(text)) <= MAX_NAME_CHARACTERS and not _CONTROL.search(name):
        return name
    raise ValueError(f"must be 1 to {MAX_NAME_CHARACTERS} characters, on one line")


_Name = Annotated[str, parsed_by(_name)]
_Amounts = Annotated[dict[str, int], BeforeValidator(_amounts)]


class _Entry(BaseModel, extra="forbid"):
    """One team as written, with those below it."""

    name: _Name
    weight: Annotated[float, parsed_by(_weight)] = 1.0
    guarantee: _Amounts = {}
    limit: _Amounts = {}
    teams: list["_Entry"] = []


class _TeamsFile(BaseModel, extra="forbid"):
    """The file as written."""

    teams: list[_Entry]
    users: dict[Annotated[str, parsed_by(plain_name)], _Name] | None = None


class _Builder:
    """Turns entries into teams, and checks them against each other and the cluster."""

    def __init__(self, cluster: Cluster, entries: Sequence[_Entry]) -> None:
        self.names: dict[str, None] = {}
        self._devices, named = Counter[str](), dict.fromkeys(_kinds_guaranteed(entries))
        spellings = {kind.lower(): kind for kind in cluster.devices}
        for kind, count in cluster.devices.items():
            # A family's name stands for all of its variants that no guarantee names.
            name = closest_name(named, kind) or kind
            self._devices[spellings.get(name, name)] += count
        self._spellings = {kind.lower(): kind for kind in self._devices}
        self._kinds = cluster.devices
        self._pooled: bool | None = None

    def top(self, entries: Sequence[_Entry]) -> tuple[Team, ...]:
        if not entries:
            raise PartError("list at least one team", "teams")
        teams = self._level(entries, ())
        devices = {**self._devices, ALL_KINDS: sum(self._devices.values())}
        _check_within(teams, devices, "the cluster has", ())
        return teams

    def _level(self, entries: Sequence[_Entry], at: Location) -> tuple[Team, ...]:
        return tuple(self._team(entry, (*at, "teams", n)) for n, entry in enumerate(entries))

    def _team(self, entry: _Entry, at: Location) -> Team:
        name = quoted(entry.name)
        if entry.name in self.names:
            raise PartError(f"there is already a team {name}", *at, "name")
        self.names[entry.name] = None
        guarantee = self._spelled(entry.guarantee, (*at, "guarantee"))
        limit = self._spelled(entry.limit, (*at, "limit"))
        if guarantee:
            if self._pooled is (ALL_KINDS not in guarantee):
                cause = "give all guarantees by kind, or all as plain numbers"
                raise PartError(cause, *at, "guarantee")
            self._pooled = ALL_KINDS in guarantee
        below = self._level(entry.teams, at)
        if guarantee:
            _check_within(below, guarantee, f"{name} is guaranteed", at)
        else:
            guarantee = dict(sum((Counter(team.guarantee) for team in below), Counter[str]()))
        team = Team(entry.name, entry.weight, guarantee, limit, below)
        most = {kind: team.most_of(kind, count) for kind, count in self._devices.items()}
        most[ALL_KINDS] = limit.get(ALL_KINDS, sum(most.values()))
        for kind, count in [*guarantee.items(), (ALL_KINDS, sum(guarantee.values()))]:
            if limit and (closest_name(limit, kind) or kind == ALL_KINDS) and count > most[kind]:
                cause = f"{name} is guaranteed {_words(count, kind)}, but limited to {most[kind]}"
                raise PartError(cause, *at, "limit")
        return team

    def _spelled(self, amounts: Mapping[str, int], at: Location) -> dict[str, int]:
        """With the kinds as the cluster spells them. If it has just one, a number means that."""
        spelled: dict[str, int] = {}
        for given, count in amounts.items():
            if given == ALL_KINDS:
                return {next(iter(self._devices)) if len(self._devices) == 1 else given: count}
            kind = given if given in self._devices else self._spellings.get(given.lower())
            if kind is None and at[-1] == "limit" and any(accepts(given, it) for it in self._kinds):
                kind = given
            if kind is None:
                hint = suggestion(given, self._devices)
                raise PartError(f"the cluster has no kind {quoted(given)}; {hint}", *at, given)
            if kind in spelled:
                raise PartError(f"the kind {quoted(kind)} is given twice", *at, given)
            spelled[kind] = count
        return spelled


def _kinds_guaranteed(entries: Sequence[_Entry]) -> Iterator[str]:
    for entry in entries:
        yield from map(str.lower, entry.guarantee)
        yield from _kinds_guaranteed(entry.teams)


def _check_within(teams: Sequence[Team], most: Mapping[str, int], whose: str, at: Location) -> None:
    total = Counter[str]()
    for index, team in enumerate(teams):
        total.update(team.guarantee)
        for kind in team.guarantee:
            if total[kind] > most.get(kind, 0):
                cause = f"with {quoted(team.name)}, guarantees come to {_words(total[kind], kind)}"
                where = (*at, "teams", index, "guarantee")
                raise PartError(f"{cause}, but {whose} {most.get(kind, 0)}", *where)


def _words(count: int, kind: str) -> str:
    return f"{count} {kind or 'devices'}"


def read_teams(path: Path, cluster: Cluster) -> Teams:
    with open_yaml(path, _TeamsFile) as file:
        builder, users = _Builder(cluster, file.teams), file.users or {}
        top = builder.top(file.teams)
        for user, team in users.items():
            if team not in builder.names:
                cause = f"there is no team {quoted(team)}; {suggestion(team, builder.names)}"
                raise PartError(cause, "users", user)
    return Teams(top, users)
