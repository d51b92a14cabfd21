"""The options that `simulate` and `compare` share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from shunter.cli.options import duration, finite
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError
from shunter.model.fabric import Routing
from shunter.model.references import References
from shunter.model.settings import Objective, Settings
from shunter.model.speeds import SpeedTable
from shunter.model.teams import Teams
from shunter.sim.scenario import Estimates, Faults, Preemptible, Scenario


def _time(help: str, panel: str | None = None) -> Any:
    return typer.Option(parser=duration, metavar="TIME", help=help, rich_help_panel=panel)


def _part(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Parts of similarity and shunter")


@dataclass(frozen=True)
class ReplayOptions:
    format: Annotated[
        str | None, typer.Option(help="The trace's format, where its header does not tell.")
    ] = None
    profiles: Annotated[
        list[Path] | None, typer.Option(help="A table of measured speeds. Repeatable.")
    ] = None
    estimates: Annotated[
        Estimates, typer.Option(help="Whether the policy learns speeds or is handed the truth.")
    ] = Estimates.LEARNED
    preemptible: Annotated[Preemptible, typer.Option(help="Which jobs may be preempted.")] = (
        Preemptible.DECLARED
    )
    restart_cost: Annotated[float, _time("Device time lost whenever a job resumes.")] = 30
    alpha: Annotated[
        float,
        typer.Option(
            min=0, max=1, callback=finite, help="AlloX's fairness knob; 1 ignores fairness."
        ),
    ] = 0.1
    objective: Annotated[Objective, typer.Option(help="What the shunter policy aims at.")] = (
        Objective.COMPLETION
    )
    fairness: Annotated[
        float,
        typer.Option(
            min=0, max=1, callback=finite, help="Under shunter: 1 is fair, 0 ignores owners."
        ),
    ] = Settings().fairness
    teams: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Teams' weights, guarantees and limits.")
    ] = None
    min_run: Annotated[
        float | None, _time("How long a run is safe from preemption; by default ten restarts.")
    ] = None
    choose_kind: Annotated[bool, _part("Choose each job's kind by its estimated speeds.")] = True
    resize: Annotated[bool, _part("Choose device count and batch size, where allowed.")] = True
    rounds: Annotated[bool, _part("Revisit decisions while jobs run.")] = True
    packing: Annotated[bool, _part("Let two jobs share a device.")] = True
    routing: Annotated[
        Routing, typer.Option(help="How flows get their paths.", rich_help_panel="Network")
    ] = Routing.AUTO
    interleave: Annotated[
        bool | None,
        typer.Option(
            "--interleave/--no-interleave",
            help="Shift the phases of jobs that share a link.",
            show_default="on under shunter",
            rich_help_panel="Network",
        ),
    ] = None
    limit: Annotated[int | None, typer.Option(min=1, help="Use only the first N jobs.")] = None
    seed: Annotated[int, typer.Option(help="Seeds measurement errors and faults.")] = 0
    measurement_error: Annotated[
        float,
        typer.Option(
            min=0,
            max=2,
            callback=finite,
            help="The mean relative error of a measured speed.",
            rich_help_panel="Faults",
        ),
    ] = 0.05
    node_mtbf: Annotated[float | None, _time("A node's mean time between failures.", "Faults")] = (
        None
    )
    node_repair: Annotated[float, _time("How long a failed node is away.", "Faults")] = 3600
    start_delay: Annotated[float, _time("The mean delay before a job starts.", "Faults")] = 0
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write CSV files here.")] = None

    def scenario(self) -> Scenario:
        if self.node_mtbf is not None and self.node_mtbf < 60:
            raise InputError("--node-mtbf must be at least a minute; leave it out for no failures")
        speeds, named = SpeedTable(), References()
        if self.profiles:
            from shunter.formats.profiles import read_profiles

            speeds, named = read_profiles(self.profiles)
        return Scenario(
            settings=Settings(
                restart_cost_s=self.restart_cost,
                alpha=self.alpha,
                choose_kind=self.choose_kind,
                resize=self.resize,
                rounds=self.rounds,
                packing=self.packing,
                routing=self.routing,
                interleave=self.interleave,
                objective=self.objective,
                fairness=self.fairness,
                min_run_s=self.min_run,
            ),
            speeds=speeds,
            references=partial(_with_built_ins, named),
            teams=partial(_read_teams, self.teams) if self.teams else None,
            estimates=self.estimates,
            preemptible=self.preemptible,
            faults=Faults(self.node_mtbf, self.node_repair, self.start_delay),
            measurement_error=self.measurement_error,
            limit=self.limit,
            seed=self.seed,
        )


def _read_teams(path: Path, cluster: Cluster) -> Teams:
    from shunter.formats.teams_file import read_teams

    return read_teams(path, cluster)


def _with_built_ins(named: References) -> References:
    from shunter.formats.built_in import built_in_references
    from shunter.formats.references.merging import merge

    return merge(built_in_references(), named)


def with_replay_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of ReplayOptions in place of the command's `options` parameter."""
    shared = inspect.signature(ReplayOptions).parameters
    own = inspect.signature(command).parameters

    @wraps(command)
    def spread(**values: Any) -> None:
        options = ReplayOptions(**{name: values.pop(name) for name in shared})
        command(options=options, **values)

    parameters = [own[name] for name in own if name != "options"] + list(shared.values())
    spread.__dict__["__signature__"] = inspect.Signature(parameters)
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread
