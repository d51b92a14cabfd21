"""`shunter submit`: a job from flags, a script's own lines and the caller's surroundings."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from shunter.cli.clients.connection import service, show, warn
from shunter.cli.clients.job_flags import (
    IdOnly,
    KindCommands,
    Parameters,
    Variables,
    read_job_flags,
    with_job_flags,
)
from shunter.cli.options import AsJson, parsed
from shunter.formats.jobs.grid import PLACEHOLDER, parse_parameter
from shunter.formats.jobs.submission import FILES, from_files, with_script
from shunter.formats.jobs.values import Fields, parse_variable, split_command
from shunter.model.errors import InputError, quoted
from shunter.remote.client import Answer
from shunter.report.text import as_text

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only check and forecast.")]


@with_job_flags()
def submit(
    command: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND...", help="A script's #SBATCH lines count; flags win."),
    ],
    param: Parameters = None,
    env: Variables = None,
    on: KindCommands = None,
    dry_run: DryRun = False,
    id_only: IdOnly = False,
    as_json: AsJson = False,
    **given: Any,
) -> None:
    """Queue a command, to run in this directory and environment."""
    flags = read_job_flags(given) | grid_of(param)
    send(assemble(command, flags, on or [], env or [], warn), dry_run, id_only, as_json)


def send(fields: Fields, dry_run: bool, id_only: bool, as_json: bool) -> None:
    if id_only and (dry_run or as_json):
        raise InputError("--id-only goes with neither --dry-run nor --json")
    with service() as client:
        if dry_run:
            show(client.dry_run(**fields), as_json, _advice)
        else:
            show(client.submit(**fields), as_json, (lambda job: job["id"]) if id_only else _receipt)


def grid_of(parameters: list[str] | None) -> Fields:
    grid: dict[str, list[str]] = {}
    for text in parameters or ():
        name, values = parsed("--param", parse_parameter, text)
        if grid.setdefault(name, values) is not values:
            raise InputError(f"--param: {name} is given twice")
    return {"params": grid} if grid else {}


def _receipt(receipt: Answer) -> str:
    verb = "Already submitted" if receipt["repeated"] else "Submitted"
    tasks = f", an array of {receipt['tasks']:,} tasks" if receipt["tasks"] > 1 else ""
    return f"{verb} job {receipt['id']}{tasks}"


def _advice(answer: Answer) -> str:
    lines = ["It would be accepted; nothing was submitted.", *answer["advice"]]
    return "\n".join(map(as_text, lines))


def assemble(
    command: list[str],
    flags: Fields,
    commands: list[str],
    variables: list[str],
    warn: Callable[[str], None],
) -> Fields:
    given = [read_variable(text) for text in variables]
    if for_all := {name: value for kind, name, value in given if not kind}:
        flags = flags | {"extra_env": for_all}
    if is_image := "image" in flags:
        if flags.keys() & {"workdir", "output"} or flags.get("signal", "TERM") != "TERM":
            raise InputError("--image goes with none of --chdir, --output and --signal")
        # An image has its own files and variables.
        fields: Fields = {"command": command, "workdir": "/", "env": {}} | flags
    else:
        fields = with_script(command, flags, _environment(warn), warn)
    fields["env_is_chosen"], workdir = False, Path(fields["workdir"])
    for text in commands:
        kind, _, words = text.partition("=")
        _alternative(fields, kind, "on")["command"] = parsed("--on", split_command, words)
    for kind, name, value in given:
        if kind:
            _alternative(fields, kind, "env").setdefault("env", {})[name] = value
    is_here = not (is_image or os.environ.get("SHUNTER_URL"))
    if is_here and (absent := _first_absent(fields, workdir)):
        # No refusal, because an earlier job may yet make it.
        warn(f"{absent}; the job fails if that is still so when it starts")
    if not is_image:
        fields |= from_files(fields)
    return fields


def read_variable(text: str) -> tuple[str, str, str]:
    """Its kind, name and value."""
    place, has_value, value = text.partition("=")
    kind, _, name = place.rpartition(":")
    if not (has_value and name):
        raise InputError(f"--env: {quoted(text)} is not NAME=VALUE")
    return kind, parsed("--env", parse_variable, name), value


def _first_absent(fields: Fields, workdir: Path) -> str:
    """Its owner would otherwise learn of it only after the wait."""
    folders = [os.path.dirname(fields[field]) for field in FILES if field in fields]  # noqa: PTH120
    for folder in (str(workdir), *(each for each in folders if not _varies(each))):
        if not os.path.isdir(folder):  # noqa: PTH112
            return f"there is no folder {folder}"
    for own in fields.get("kinds", {}).values() or [{}]:
        program = own.get("command", fields["command"])[0]
        path = (fields["env"] | fields.get("extra_env", {}) | own.get("env", {})).get(
            "PATH", os.defpath
        )
        places = os.pathsep.join(str(workdir / place) for place in path.split(os.pathsep))
        found = shutil.which(str(workdir / program) if "/" in program else program, path=places)
        if not (found or program in fields.get("scripts", ()) or PLACEHOLDER.search(program)):
            advice = " (give a command's words unquoted, or use sh -c)" * (" " in program)
            return f"there is no command {quoted(program)}{advice}"
    return ""


def _varies(path: str) -> bool:
    return "%" in path or bool(PLACEHOLDER.search(path))


def _environment(warn: Callable[[str], None]) -> dict[str, str]:
    passed = {}
    for name, value in os.environ.items():
        try:
            (name + value).encode()
        except UnicodeEncodeError:
            warn(f"the variable {name} is not UTF-8, and is left out")
        else:
            passed[name] = value
    return passed


def _alternative(fields: Fields, kind: str, flag: str) -> Fields:
    if kind.lower() not in fields.get("kinds", ()):
        raise InputError(f"--{flag}: {quoted(kind)} is not among the kinds of --gpus")
    alternative: Fields = fields["kinds"][kind.lower()]
    return alternative
