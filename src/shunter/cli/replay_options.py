"""The flags that `simulate`, `compare` and `plan` share: one for each field of `Options`."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from shunter.cli.options import duration
from shunter.model.errors import InputError, quoted
from shunter.model.fabric import Routing
from shunter.model.settings import Objective, Reservations
from shunter.sim.scenario import Estimates, Preemptible
from shunter.study.options import Options

_POLICY, _PARTS = "Policies", "Parts of similarity and shunter"
_NETWORK, _FAULTS = "Network", "Faults"

TraceArgument = Annotated[Path, typer.Argument(help="A job log: native CSV or a public format.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write CSV files here.")]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Write a page that opens offline.")
]
SitePolicy = Annotated[
    str | None,
    typer.Option(
        help="The policy most like the site's own, which the others are held against.",
        show_default="fairshare for a Slurm log, else backfill",
    ),
]
Workers = Annotated[
    int | None, typer.Option(help="How many replays run at once.", show_default="one a core")
]


def _flag(type: Any, help: str, panel: str | None = None, **more: Any) -> Any:
    return Annotated[type, typer.Option(help=help, rich_help_panel=panel, **more)]


def _time(type: Any, help: str, panel: str | None = None) -> Any:
    return _flag(type, help, panel, parser=duration, metavar="TIME")


_FLAGS = {
    "format": _flag(str | None, "The trace's format, where its header does not tell."),
    "columns": _flag(
        str | None,
        "A site's own CSV: its names, such as submit=Queued,duration=Elapsed,gpus=NGPU.",
        metavar="NATIVE=YOURS,...",
    ),
    "notation": _flag(
        list[str] | None,
        "What the trace's ambiguous forms mean: day-first or month-first, h:mm or m:ss,"
        " decimal-point or decimal-comma, day-numbers or seconds. Repeatable.",
        metavar="WORD,...",
    ),
    "profiles": _flag(list[Path] | None, "A table of measured speeds. Repeatable."),
    "speeds": _flag(
        str | None,
        "How fast each kind runs a job that has only one duration, such as h100=2.5,k80=0.3.",
        metavar="KIND=SPEED,...",
    ),
    "load": _flag(float, "Scale demand: at 2, the jobs arrive twice as often."),
    "estimates": _flag(Estimates, "Whether the policy learns speeds or is handed the truth."),
    "preemptible": _flag(Preemptible, "Which jobs may be preempted."),
    "restart_cost": _time(float, "Device time lost whenever a job resumes."),
    "alpha": _flag(float, "AlloX's fairness knob; 1 ignores fairness.", _POLICY),
    "reservations": _flag(
        Reservations,
        "Which blocked jobs backfill and fairshare reserve for; Slurm's default is all.",
        _POLICY,
    ),
    "objective": _flag(Objective, "What the shunter policy aims at.", _POLICY),
    "fairness": _flag(float, "Under shunter: 1 is fair, 0 ignores owners.", _POLICY),
    "teams": _flag(Path | None, "Teams' weights, guarantees and limits.", _POLICY, metavar="FILE"),
    "min_run": _time(
        float | None, "How long a run is safe from preemption; by default ten restarts.", _POLICY
    ),
    "choose_kind": _flag(bool, "Choose each job's kind by its estimated speeds.", _PARTS),
    "resize": _flag(bool, "Choose device count and batch size, where allowed.", _PARTS),
    "rounds": _flag(bool, "Revisit decisions while jobs run.", _PARTS),
    "packing": _flag(bool, "Let two jobs share a device.", _PARTS),
    "routing": _flag(Routing, "How flows get their paths.", _NETWORK),
    "interleave": Annotated[
        bool | None,
        typer.Option(
            "--interleave/--no-interleave",
            help="Shift the phases of jobs that share a link.",
            show_default="on under shunter",
            rich_help_panel=_NETWORK,
        ),
    ],
    "limit": _flag(int | None, "Use only the first N jobs."),
    "seed": _flag(int, "Seeds measurement errors and faults."),
    "measurement_error": _flag(float, "The mean relative error of a measured speed.", _FAULTS),
    "node_mtbf": _time(float | None, "A node's mean time between failures.", _FAULTS),
    "node_repair": _time(float, "How long a failed node is away.", _FAULTS),
    "start_delay": _time(float, "The mean delay before a job starts.", _FAULTS),
}


def _speeds(text: str) -> dict[str, float]:
    speeds = {}
    for pair in filter(str.strip, text.split(",")):
        kind, _, speed = pair.partition("=")
        try:
            speeds[kind.strip()] = float(speed)
        except ValueError:
            cause = f"--speeds has {quoted(pair)}, which is not KIND=SPEED, such as h100=2.5"
            raise InputError(cause) from None
    return speeds


_READERS: dict[str, Callable[[Any], object]] = {
    "columns": str,
    "notation": list,
    "profiles": list,
    "speeds": _speeds,
}
"""For the fields that are empty unless their flag is given."""


def with_replay_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the flags in place of the command's `options` parameter."""

    @wraps(command)
    def spread(**values: Any) -> None:
        chosen = {name: values.pop(name) for name in _FLAGS}
        chosen |= {name: read(chosen[name] or "") for name, read in _READERS.items()}
        command(options=Options(**chosen), **values)

    own = inspect.signature(command).parameters
    parameters = [own[name] for name in own if name != "options"] + [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None if field.name in _READERS else field.default,
            annotation=_FLAGS[field.name],
        )
        for field in fields(Options)
    ]
    spread.__dict__["__signature__"] = inspect.Signature(parameters)
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread
