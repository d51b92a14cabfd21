"""`shunter submit`."""

from inspect import Parameter
from typing import Annotated, Any

import typer

from shunter.cli.clients.connection import service, show, warn
from shunter.cli.clients.submission import assemble
from shunter.cli.options import AsJson, with_parameters
from shunter.formats.jobs.options import OPTIONS, Fields, JobOption
from shunter.model.errors import InputError
from shunter.remote.client import Answer
from shunter.report.text import as_text


def _parameter(option: JobOption) -> Parameter:
    flags = [option.flag, *option.aliases] if option.metavar else []
    flag = typer.Option(
        *flags, metavar=option.metavar, help=option.help, rich_help_panel=option.panel
    )
    kind = list[str] if option.repeats else str if option.metavar else bool
    annotation = Annotated[kind | None, flag]  # type: ignore[valid-type]
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


@with_parameters([_parameter(option) for option in OPTIONS.values()])
def submit(
    command: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND...", help="A script's #SBATCH lines count; flags win."),
    ],
    on: Annotated[
        list[str] | None, typer.Option(metavar="KIND=COMMAND", help="Another command on that kind.")
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="[KIND:]NAME=VALUE", help="Add to your environment.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check and forecast.")] = False,
    id_only: Annotated[
        bool, typer.Option("--id-only", "--parsable", help="Print only the id.")
    ] = False,
    as_json: AsJson = False,
    **given: Any,
) -> None:
    """Queue a command, to run in this directory and environment."""
    if id_only and (dry_run or as_json):
        raise InputError("--id-only goes with neither --dry-run nor --json")
    flags: Fields = {}
    for name, option in OPTIONS.items():
        if (value := given.get(name)) is not None:
            try:
                flags |= option.read(",".join(value) if option.repeats else str(value))
            except ValueError as error:
                raise InputError(f"{option.flag}: {error}") from None
    fields = assemble(command, flags, on or [], env or [], warn)
    with service() as client:
        if dry_run:
            show(client.dry_run(**fields), as_json, _advice)
        else:
            show(client.submit(**fields), as_json, (lambda job: job["id"]) if id_only else _receipt)


def _receipt(receipt: Answer) -> str:
    verb = "Already submitted" if receipt["repeated"] else "Submitted"
    tasks = f", an array of {receipt['tasks']:,} tasks" if receipt["tasks"] > 1 else ""
    return f"{verb} job {receipt['id']}{tasks}"


def _advice(answer: Answer) -> str:
    return "\n".join(
        map(as_text, ["It would be accepted; nothing was submitted.", *answer["advice"]])
    )
