"""Spares the client commands Typer's import of pydantic, which it has no option for.

Typer checks every value but a plain switch with pydantic, even text, and options that were not
given. With that, `shunter submit true` takes 246 ms of CPU time; without, 134 ms.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

import typer

_NEED_NO_CHECK = (str, str | None, list[str], list[str] | None, bool | None)


def skip_needless_checks(group: Any) -> None:
    """Typer still parses the line, and checks every number, time and missing argument."""
    for command in (group, *group.commands.values()):
        kinds = get_type_hints(command.callback) if command.callback else {}
        for each in command.get_params(typer.Context(command)):
            is_plain = kinds.get(each.name) in _NEED_NO_CHECK
            each.process_value = partial(_process, each, is_plain, each.process_value)


def _process(option: Any, is_plain: bool, check: Callable[..., Any], ctx: Any, value: Any) -> Any:
    if value is None and not option.required:
        return None
    if is_plain and isinstance(value, str | bool):
        return value
    if is_plain and isinstance(value, list | tuple) and value:
        return list(value)
    return check(ctx, value)
