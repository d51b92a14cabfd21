"""`shunter submit`: a job from flags, a script's own lines and the caller's surroundings."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from shunter.cli.clients.connection import service, show, warn
from shunter.cli.options import AsJson, parsed, with_parameters
from shunter.formats.jobs.file_patterns import literal
from shunter.formats.jobs.options import OPTIONS, JobOption
from shunter.formats.jobs.sbatch import Script, read_script
from shunter.formats.jobs.values import Fields, parse_variable, split_command
from shunter.model.errors import InputError, quoted
from shunter.remote.client import Answer
from shunter.remote.scripts import COPY_PREFIX, is_installed, is_readable, read_kept, script_word
from shunter.report.text import as_text

_FILES = ("output", "error_output", "input")


def _annotation(option: JobOption) -> object:
    flags = [option.flag, *option.aliases] if option.metavar else []
    flag = typer.Option(
        *flags, metavar=option.metavar, help=option.help, rich_help_panel=option.panel
    )
    kind = list[str] if option.repeats else str if option.metavar else bool
    return Annotated[kind | None, flag]


@with_parameters({option.name: _annotation(option) for option in OPTIONS.values()})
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
            text = ",".join(value) if option.repeats else str(value)
            flags |= parsed(option.flag, option.read, text)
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
    lines = ["It would be accepted; nothing was submitted.", *answer["advice"]]
    return "\n".join(map(as_text, lines))


def assemble(
    command: list[str],
    flags: Fields,
    commands: list[str],
    variables: list[str],
    warn: Callable[[str], None],
) -> Fields:
    if is_image := "image" in flags:
        if flags.keys() & {"workdir", "output"} or flags.get("signal", "TERM") != "TERM":
            raise InputError("--image goes with none of --chdir, --output and --signal")
        # An image has its own files and variables.
        script, environment = Script({"workdir": "/"}, [], []), {}
    else:
        environment = _environment(warn)
        command, script = _find_script(command, flags, environment)
    for warning in script.warnings:
        warn(warning)
    fields: Fields = {"env": environment} | script.fields | flags | {"command": command}
    fields["env_is_chosen"] = False
    workdir = Path(fields.get("workdir", ".")).absolute()
    for field in fields.keys() & _FILES:
        fields[field] = str(Path(literal(str(workdir)), fields[field]))
    for text in commands:
        kind, _, words = text.partition("=")
        _alternative(fields, kind, "on")["command"] = parsed("--on", split_command, words)
    for text in variables:
        place, has_value, value = text.partition("=")
        kind, _, name = place.rpartition(":")
        if not (has_value and name):
            raise InputError(f"--env: {quoted(text)} is not NAME=VALUE")
        own = _alternative(fields, kind, "env") if kind else fields
        place = "env" if kind else "extra_env"
        own.setdefault(place, {})[parsed("--env", parse_variable, name)] = value
    is_here = not (is_image or os.environ.get("SHUNTER_URL"))
    if is_here and (absent := _first_absent(fields, workdir)):
        # No refusal, because an earlier job may yet make it.
        warn(f"{absent}; the job fails if that is still so when it starts")
    return fields


def _first_absent(fields: Fields, workdir: Path) -> str:
    """Its owner would otherwise learn of it only after the wait."""
    folders = [os.path.dirname(fields[field]) for field in _FILES if field in fields]  # noqa: PTH120
    for folder in (str(workdir), *(each for each in folders if "%" not in each)):
        if not os.path.isdir(folder):  # noqa: PTH112
            return f"there is no folder {folder}"
    for own in fields.get("kinds", {}).values() or [{}]:
        program = own.get("command", fields["command"])[0]
        path = (fields["env"] | fields.get("extra_env", {}) | own.get("env", {})).get(
            "PATH", os.defpath
        )
        places = os.pathsep.join(str(workdir / place) for place in path.split(os.pathsep))
        found = shutil.which(str(workdir / program) if "/" in program else program, path=places)
        if not (found or program in fields.get("scripts", ())):
            advice = " (give a command's words unquoted, or use sh -c)" * (" " in program)
            return f"there is no command {quoted(program)}{advice}"
    return ""


def _find_script(
    command: list[str], flags: Fields, environment: dict[str, str]
) -> tuple[list[str], Script]:
    """As with sbatch, a script need not be executable, nor be written with `./`."""
    folder = Path(flags.get("workdir", "."))
    word = script_word(command, folder) or command[0]
    at = command.index(word)
    on_path = shutil.which(word) if not (at or "/" in word) else None
    places = [Path(on_path)] if on_path else [folder / word, Path(word)]
    if not (path := next(filter(is_readable, places), None)):
        return command, Script({}, [], [])
    fields, warnings, interpreter = read_script(path, flags, environment)
    if on_path and not (fields or (interpreter and not is_installed(path.absolute()))):
        return command, Script({}, [], [])
    # A script may submit itself, and is then known by the name of its copy.
    original = path.with_name(COPY_PREFIX.sub("", path.name) or path.name)
    # Its own --chdir must not hide it.
    is_plain = at and "workdir" not in fields and original == path
    words = [word if is_plain else str(original.absolute())]
    needs_interpreter = not (at or os.access(path, os.X_OK))
    if needs_interpreter and not interpreter:
        raise InputError("it is not executable, and has no #! line", path)
    if fields or needs_interpreter or original != path:
        content = parsed("the script", partial(read_kept, Path()), str(path))
        fields["scripts"] = {words[0]: content}
    if needs_interpreter or (at and "slurm_env" in fields):
        fields.setdefault("name", original.name)
    words = [*interpreter, *words] if needs_interpreter else words
    return [*command[:at], *words, *command[at + 1 :]], Script(fields, warnings, interpreter)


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
