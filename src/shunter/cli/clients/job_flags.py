"""The options of a job as flags, for the commands that make or change one."""

from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer

from shunter.cli.options import Command, parsed, with_parameters
from shunter.formats.jobs.options import OPTIONS, JobOption
from shunter.formats.jobs.values import Fields

Variables = Annotated[
    list[str] | None,
    typer.Option("--env", metavar="[KIND:]NAME=VALUE", help="Add to your environment."),
]
KindCommands = Annotated[
    list[str] | None,
    typer.Option("--on", metavar="KIND=COMMAND", help="Another command on that kind."),
]
Parameters = Annotated[
    list[str] | None,
    typer.Option(
        "--param", metavar="NAME=A,B", help="A task for each combination; each replaces {NAME}."
    ),
]
IdOnly = Annotated[bool, typer.Option("--id-only", "--parsable", help="Print only the id.")]


def with_job_flags(but: Collection[str] = ()) -> Callable[[Command], Command]:
    """The command's `**given` holds them, for `read_job_flags`."""
    return with_parameters({name: _flag(it) for name, it in OPTIONS.items() if name not in but})


def read_job_flags(given: dict[str, Any]) -> Fields:
    flags: Fields = {}
    for name, option in OPTIONS.items():
        if (value := given.get(name)) is not None:
            text = ",".join(value) if option.repeats else str(value)
            flags |= parsed(option.flag, option.read, text)
    return flags


def _flag(option: JobOption) -> object:
    flags = [option.flag, *option.aliases] if option.metavar else []
    flag = typer.Option(
        *flags, metavar=option.metavar, help=option.help, rich_help_panel=option.panel
    )
    kind = list[str] if option.repeats else str if option.metavar else bool
    return Annotated[kind | None, flag]
