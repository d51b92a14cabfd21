"""Gives a command one flag for each setting that a class declares."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Annotated, Any, get_origin

import typer

from shunter.formats.values import parse_duration
from shunter.model.declaration import Declaration, Declared, declarations
from shunter.model.errors import InputError

Flags = dict[str, Any]
"""By setting, for the flags that were given. The rest are left to a file or to their defaults."""

_Command = Callable[..., None]


def with_flags(owner: type[Declared]) -> Callable[[_Command], _Command]:
    """Typer sees the flags in place of the command's `flags` parameter."""
    shown = [each for each in declarations(owner) if each.setting.has_flag]

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def spread(**values: Any) -> None:
            given = [(each, values.pop(each.name)) for each in shown]
            flags = {each.name: _read(each, value) for each, value in given if value is not None}
            command(flags=flags, **values)

        own = inspect.signature(command).parameters
        parameters = [*(own[name] for name in own if name != "flags"), *map(_parameter, shown)]
        spread.__dict__["__signature__"] = inspect.Signature(parameters)
        spread.__annotations__ = {each.name: each.annotation for each in parameters}
        return spread

    return decorate


def _parser(each: Declaration) -> Callable[[str], object] | None:
    return parse_duration if each.setting.is_time else each.setting.parse


def _read(each: Declaration, value: Any) -> Any:
    try:
        return parse(value) if (parse := _parser(each)) else value
    except ValueError as error:
        raise InputError(f"{each.label}: {error}") from None


def _parameter(each: Declaration) -> inspect.Parameter:
    setting = each.setting
    kind = str if _parser(each) else list[str] if get_origin(each.base) is Sequence else each.base
    option = typer.Option(
        help=setting.help,
        metavar=setting.metavar,
        rich_help_panel=setting.panel,
        show_default=setting.shown_default or _shown_default(each),
    )
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        each.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _shown_default(each: Declaration) -> str | bool:
    if isinstance(each.default, bool):
        return "on" if each.default else "off"
    if isinstance(each.default, int | float):
        return f"{each.default:g}" + "s" * each.setting.is_time
    return str(each.default) if each.default else False
