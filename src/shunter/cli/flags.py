"""Gives a command one flag for each setting that a class declares."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, get_origin

import typer

from shunter.cli.options import Command, parsed, with_parameters
from shunter.formats.text.durations import parse_duration
from shunter.model.declaration import Declaration, DeclaredSettings, declarations
from shunter.model.settings import POLICIES, RESEARCH

_LAST_PANELS = {None: -1, POLICIES: 1, RESEARCH: 2}

Flags = dict[str, Any]
"""By setting, for the flags that were given. The rest are left to a file or to their defaults."""


def with_flags(owner: type[DeclaredSettings]) -> Callable[[Command], Command]:
    """The command's `**given` holds them, for `read_flags`."""
    shown = (each for each in declarations(owner) if each.setting.has_flag)
    # The help shows panels in the order of their first flags.
    ordered = sorted(shown, key=lambda each: _LAST_PANELS.get(each.setting.panel, 0))
    return with_parameters({each.name: _annotation(each) for each in ordered})


def read_flags(owner: type[DeclaredSettings], given: dict[str, Any]) -> Flags:
    return {
        each.name: parsed(each.label, parse, value) if (parse := _parser(each)) else value
        for each in declarations(owner)
        if (value := given.get(each.name)) is not None
    }


def _parser(each: Declaration) -> Callable[[str], object] | None:
    return parse_duration if each.setting.is_time else each.setting.parse


def _annotation(each: Declaration) -> object:
    setting = each.setting
    kind = str if _parser(each) else list[str] if get_origin(each.base) is Sequence else each.base
    option = typer.Option(
        help=setting.help,
        metavar=setting.metavar,
        rich_help_panel=setting.panel,
        show_default=setting.shown_default or _shown_default(each),
    )
    return Annotated[kind | None, option]


def _shown_default(each: Declaration) -> str | bool:
    if isinstance(each.default, bool):
        return "on" if each.default else "off"
    if isinstance(each.default, int | float):
        return f"{each.default:g}" + "s" * each.setting.is_time
    return str(each.default) if each.default else False
