"""The checker's own count of what each team holds."""

from collections import Counter

from shunter.model.job import WHOLE
from shunter.model.teams import ALL_KINDS, Teams
from shunter.state.entries import Run


class TeamBooks:
    def __init__(self, teams: Teams) -> None:
        self._teams = teams
        self._held: Counter[tuple[str, str]] = Counter()

    def book(self, run: Run, sign: int) -> None:
        for team in self._teams.path(run.state.job.team):
            for kind in (run.config.kind, ALL_KINDS):
                self._held[team.name, kind] += sign * run.config.devices * run.config.share

    def fault(self, run: Run) -> str | None:
        for team in self._teams.path(run.state.job.team):
            for kind, limit in team.limit.items():
                if self._held[team.name, kind] > limit * WHOLE:
                    return f"would take team {team.name} past its limit of {limit} {kind}".rstrip()
        return None
