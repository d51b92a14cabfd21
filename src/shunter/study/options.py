"""The choices that every replay of a study shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from os import PathLike

from shunter.formats.column_names import read_column_names
from shunter.formats.limits import MAX_SECONDS
from shunter.formats.notation import read_notation
from shunter.formats.spelling import suggestion
from shunter.model.errors import InputError, quoted
from shunter.model.fabric import Routing
from shunter.model.settings import Objective, Reservations, Settings
from shunter.sim.scenario import Estimates, Preemptible

FilePath = str | PathLike[str]

COMPARED = ("fifo", "backfill", "fairshare", "tiresias", "allox", "shunter")
SEEDS_IN_A_STUDY = 3
REPLAYS_IN_A_PLAN = 40

_CHOICES: dict[str, type[StrEnum]] = {
    "estimates": Estimates,
    "preemptible": Preemptible,
    "objective": Objective,
    "reservations": Reservations,
    "routing": Routing,
}
_FACTORS = (0.001, 1000)
_RANGES: dict[str, tuple[float, float]] = {
    "load": _FACTORS,
    "alpha": (0, 1),
    "fairness": (0, 1),
    "measurement_error": (0, 2),
    "limit": (1, 10**15),
    "seed": (0, 10**20),
    "node_mtbf": (60, MAX_SECONDS),
    **dict.fromkeys(("restart_cost", "min_run", "node_repair", "start_delay"), (0, MAX_SECONDS)),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the flag of the same name. Times are seconds."""

    format: str | None = None
    columns: Mapping[str, str] | str = field(default_factory=dict)
    notation: Sequence[str] = ()
    profiles: Sequence[FilePath] = ()
    speeds: Mapping[str, float] = field(default_factory=dict)
    load: float = 1.0
    estimates: str = Estimates.LEARNED
    preemptible: str = Preemptible.DECLARED
    restart_cost: float = Settings().restart_cost_s
    alpha: float = Settings().alpha
    reservations: str = Reservations.FIRST
    objective: str = Objective.COMPLETION
    fairness: float = Settings().fairness
    teams: FilePath | None = None
    min_run: float | None = None
    choose_kind: bool = True
    resize: bool = True
    rounds: bool = True
    packing: bool = True
    routing: str = Routing.AUTO
    interleave: bool | None = None
    limit: int | None = None
    seed: int = 0
    measurement_error: float = 0.05
    node_mtbf: float | None = None
    node_repair: float = 3600
    start_delay: float = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", read_column_names(self.columns))
        words = [self.notation] if isinstance(self.notation, str) else self.notation
        object.__setattr__(self, "notation", tuple(sorted(read_notation(words))))
        if isinstance(self.profiles, str | PathLike):
            object.__setattr__(self, "profiles", [self.profiles])
        for name, choices in _CHOICES.items():
            if (word := getattr(self, name)) not in (known := [each.value for each in choices]):
                raise InputError(f"--{name} cannot be {quoted(word)}; {suggestion(word, known)}")
        for name, bounds in _RANGES.items():
            check_range(f"--{name.replace('_', '-')}", getattr(self, name), *bounds)
        for kind, speed in self.speeds.items():
            check_range(f"the speed of {quoted(kind)}", speed, *_FACTORS)


def check_range(what: str, value: float | None, least: float, most: float) -> None:
    # Written so that not-a-number fails too.
    if value is not None and not least <= value <= most:
        shown = f"{value:g}" if isinstance(value, float) else f"{value}"[:40]
        raise InputError(f"{what} must be from {least:,g} to {most:,g}, and not {shown}")
