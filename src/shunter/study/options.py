"""The choices that every replay of a study shares."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Annotated

from shunter.formats.text.column_names import read_column_names
from shunter.formats.text.notation import read_notation
from shunter.model.declaration import Setting, check_range
from shunter.model.errors import InputError, quoted
from shunter.model.settings import TEAMS_FILE, SchedulerOptions
from shunter.sim.scenario import FACTORS, SimulationOptions

FilePath = str | PathLike[str]

COMPARED = ("fifo", "backfill", "fairshare", "tiresias", "allox", "shunter")
SEEDS_IN_A_STUDY = 3
REPLAYS_IN_A_PLAN = 40

_SUPPOSED = ("load", "pool", "move", "preemptible", "node_mtbf")


def _parse_speeds(text: str) -> dict[str, float]:
    speeds = {}
    for pair in filter(str.strip, text.split(",")):
        kind, _, speed = pair.partition("=")
        try:
            speeds[kind.strip()] = float(speed)
        except ValueError:
            raise ValueError(f"{quoted(pair)} is not KIND=SPEED, such as h100=2.5") from None
    return speeds


@dataclass(frozen=True, kw_only=True)
class Options(SchedulerOptions, SimulationOptions):
    """What all replays of a study share. Each field is the flag of that name; times are seconds."""

    format: Annotated[
        str | None, Setting("The trace's format, where its header does not tell.")
    ] = None
    columns: Annotated[
        str | Mapping[str, str],
        Setting(
            "A site's own CSV: its names, such as submit=Queued,duration=Elapsed,gpus=NGPU.",
            metavar="NATIVE=YOURS,...",
        ),
    ] = field(default_factory=dict)
    notation: Annotated[
        Sequence[str],
        Setting(
            "What the trace's ambiguous forms mean: day-first or month-first, h:mm or m:ss,"
            " decimal-point or decimal-comma, day-numbers or seconds. Repeatable.",
            metavar="WORD,...",
        ),
    ] = ()
    infer_holds: Annotated[
        bool, Setting("A job that later ones of its size passed at once was held until then.")
    ] = False
    profiles: Annotated[
        Sequence[FilePath], Setting("A table of measured speeds. Repeatable.", metavar="PATH")
    ] = ()
    speeds: Annotated[
        Mapping[str, float],
        Setting(
            "How fast each kind runs a job that has only one duration, such as h100=2.5,k80=0.3.",
            metavar="KIND=SPEED,...",
            parse=_parse_speeds,
        ),
    ] = field(default_factory=dict)
    move: Annotated[
        Sequence[str],
        Setting(
            "Let the jobs of a partition or a kind, or all, use another kind too. Repeatable.",
            metavar="FROM=KIND",
        ),
    ] = ()
    teams: Annotated[FilePath | None, TEAMS_FILE] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "columns", read_column_names(self.columns))
        words = [self.notation] if isinstance(self.notation, str) else self.notation
        object.__setattr__(self, "notation", tuple(sorted(read_notation(words))))
        if isinstance(self.profiles, str | PathLike):
            object.__setattr__(self, "profiles", [self.profiles])
        for kind, speed in self.speeds.items():
            check_range(f"the speed of {quoted(kind)}", speed, *FACTORS)
        given = [self.move] if isinstance(self.move, str) else self.move
        object.__setattr__(
            self, "move", tuple(it for each in given for it in each.split(",") if it)
        )
        for each in self.move:
            if not re.fullmatch(r"[^=]*[^=\s][^=]*=\s*[^=\s]+\s*", each):
                raise InputError(f"--move has {quoted(each)}, and not FROM=KIND, as in h100=h200")

    @property
    def moves(self) -> list[tuple[str, str]]:
        pairs = (each.split("=") for each in self.move)
        return [(source.strip(), kind.strip()) for source, kind in pairs]

    def as_recorded(self) -> "Options":
        """Without what the user has only supposed, so that a replay can be held against the log."""
        usual = Options()
        return replace(self, **{name: getattr(usual, name) for name in _SUPPOSED})
