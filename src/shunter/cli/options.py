"""Options that many commands take, and parsers for values."""

import json
import sys
from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature, signature
from math import isfinite
from pathlib import Path
from typing import Annotated, Any

import typer

from shunter.model.errors import InputError

Command = Callable[..., None]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
DatabaseOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="The reference database.",
        show_default="$SHUNTER_PROFILES, or your own",
    ),
]


def with_parameters(annotations: dict[str, object]) -> Callable[[Command], Command]:
    """Typer sees these in place of a command's `**given`. Each is None unless it is given."""

    def decorate(command: Command) -> Command:
        own = signature(command).parameters.values()
        parameters = [each for each in own if each.kind is not Parameter.VAR_KEYWORD] + [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in annotations.items()
        ]
        command.__dict__["__signature__"] = Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def hide_types(command: Any) -> None:
    """Typer's help would show `<bool>` beside a switch, and `<list[str]>` beside an argument."""
    for each in command.get_params(typer.Context(command)):
        if each.param_type_name == "argument" or each.is_flag:
            each.display_type_rich = lambda ctx: None
    for below in getattr(command, "commands", {}).values():
        hide_types(below)


def parsed(flag: str, parse: Callable[[str], Any], text: str) -> Any:
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


def print_json(answer: object) -> None:
    print(json.dumps(answer, indent=2))


def require_linux(command: str) -> None:
    if sys.platform != "linux":
        raise InputError(
            f"`shunter {command}` needs Linux, to pin cores and to track process trees"
        )


def duration(text: str | float) -> float:
    from shunter.formats.text.durations import parse_duration

    try:
        return parse_duration(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


time_option = partial(typer.Option, parser=duration, metavar="TIME")


def finite(value: float | None) -> float | None:
    """A range check alone lets not-a-number through."""
    if value is not None and not isfinite(value):
        raise typer.BadParameter(f"{value} is not a finite number")
    return value
