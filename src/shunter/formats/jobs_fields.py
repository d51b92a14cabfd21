"""What the sections of a jobs file are made of."""

import sys
from collections.abc import Callable
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, field_validator

from shunter.backends.command_line import split_command

_PYTHON = "{python}"


def scalar(parse: Callable[[str], object]) -> BeforeValidator:
    def check(given: object) -> object:
        if given is None:
            raise ValueError("a value is needed")
        if not isinstance(given, str):
            raise ValueError("expected a single value; put text with brackets or braces in quotes")
        if "\0" in given:
            raise ValueError("holds a NUL character")
        return parse(given)

    return BeforeValidator(check)


def _words(given: object) -> object:
    words = split_command(given) if isinstance(given, str) else given
    if words in ([], [""]):
        raise ValueError("is empty")
    return words


Text = Annotated[str, scalar(str)]
Command = Annotated[list[Text], BeforeValidator(_words)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_blank(cls, given: object) -> object:
        """A blank `gpus:` or `time_limit:` is a slip, and must not pass for the default."""
        if given is None:
            raise ValueError("a value is needed")
        return given


def with_python(words: list[str] | None) -> tuple[str, ...]:
    return tuple(word.replace(_PYTHON, sys.executable) for word in words or ())
