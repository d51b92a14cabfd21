"""Reads a plain command line from the command's own declarations.

Typer checks values with pydantic, and loading that is half of a client command's time. Text and
switches need no check. Whatever else a line holds, right or wrong, leaves all of it to Typer.
"""

from collections.abc import Callable, Iterator
from inspect import Parameter, signature
from typing import Any, get_args

from typer.models import OptionInfo

_TEXT, _TEXTS, _SWITCH = (str, str | None), (list[str], list[str] | None), (bool, bool | None)


def plain_arguments(
    command: Callable[..., None], words: list[str], *, interspersed: bool
) -> dict[str, Any] | None:
    """For a command that has one positional parameter at most."""
    parameters = signature(command).parameters.values()
    options = {flag: each for each in parameters for flag in _flags(each)}
    given: dict[str, Any] = {}
    positional, rest = list[str](), iter(words)
    for word in rest:
        if word == "--":
            positional += rest
        elif not word.startswith("-"):
            positional += [word] if interspersed else [word, *rest]
        else:
            flag, equals, attached = word.partition("=") if word[:2] == "--" else (word, "", "")
            if not (option := options.get(flag)):
                return None
            name, kind = option.name, _kind(option)
            if kind in _SWITCH and not equals:
                given[name] = True
            elif kind in _TEXT + _TEXTS and (text := attached if equals else next(rest, "")):
                given[name] = text if kind in _TEXT else [*given.get(name, ()), text]
            else:
                return None
    match [each for each in parameters if each.default is Parameter.empty], positional:
        case [], []:
            return given
        case [needed], [_, *_] if _kind(needed) in _TEXTS:
            return given | {needed.name: positional}
        case [needed], [text] if _kind(needed) in _TEXT:
            return given | {needed.name: text}
    return None


def _kind(parameter: Parameter) -> object:
    return get_args(parameter.annotation)[0]


def _flags(parameter: Parameter) -> Iterator[str]:
    info = get_args(parameter.annotation)[1]
    if isinstance(info, OptionInfo) and not (info.parser or info.callback):
        # Within Annotated, the first name takes the place of the default.
        names = [name for name in (info.default, *(info.param_decls or ())) if name is not ...]
        yield from map(str, names or ["--" + parameter.name.replace("_", "-")])
