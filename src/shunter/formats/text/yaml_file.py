"""A YAML file checked against a pydantic model, with errors that name the line.

Models receive every scalar as text, and should forbid extra keys so that misspellings are caught.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import ErrorDetails

from shunter.formats.jobs.values import split_command
from shunter.formats.limits import MAX_YAML_BYTES
from shunter.formats.text.text_file import read_text
from shunter.formats.text.yaml_tree import Tree, parse_tree
from shunter.model.errors import InputError, PartError, quoted
from shunter.model.spelling import suggestion

M = TypeVar("M", bound=BaseModel)
Location = tuple[str | int, ...]

_MAPPING_EXPECTED = ("model_type", "dict_type", "model_attributes_type")
_LIST_EXPECTED = ("list_type", "tuple_type")


class Section(BaseModel):
    """A mapping in a file. It refuses unknown keys and blank values."""

    model_config = ConfigDict(extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_blank(cls, given: object) -> object:
        """A blank `gpus:` or `time_limit:` is a slip, and must not pass for the default."""
        if given is None:
            raise ValueError("a value is needed")
        return given


def parsed_by(parse: Callable[[str], object]) -> BeforeValidator:
    """Annotates a field whose text goes through a parser that raises ValueError."""

    def validate(given: object) -> object:
        if given is None:
            raise ValueError("a value is needed")
        if not isinstance(given, str):
            raise ValueError("a single value is needed; put text with brackets or braces in quotes")
        if "\0" in given:
            raise ValueError("holds a NUL character")
        return parse(given)

    return BeforeValidator(validate)


def _words(given: object) -> object:
    words = split_command(given) if isinstance(given, str) else given
    if words in ([], [""]):
        raise ValueError("is empty")
    return words


Text = Annotated[str, parsed_by(str)]
Command = Annotated[
    list[Annotated[str, parsed_by(lambda word: word.replace("{python}", sys.executable))]],
    BeforeValidator(_words),
]


def source_of(info: ValidationInfo) -> Path:
    """The file being read, for a validator that follows a path in it."""
    assert isinstance(info.context, Path)
    return info.context


def read_yaml(path: Path, model: type[M]) -> M:
    with open_yaml(path, model) as content:
        return content


@contextmanager
def open_yaml(source: Path, model: type[M], text: str | None = None) -> Iterator[M]:
    """A ValueError from within is blamed on the file, and a PartError on that part's line."""
    text = read_text(source, MAX_YAML_BYTES) if text is None else text
    if len(text) > MAX_YAML_BYTES:
        raise InputError(f"YAML is limited to {MAX_YAML_BYTES // 2**20} MiB", source)
    tree = parse_tree(text, source)
    try:
        yield model.model_validate(tree.value, context=source)
    except ValidationError as failure:
        # A misspelt key also makes the right one missing, and the misspelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raised = error.get("ctx", {}).get("error")
        location = error["loc"] + (raised.location if isinstance(raised, PartError) else ())
        line, key = _find(tree, location)
        raise InputError(_cause(error, key, model), source, line) from None
    except ValueError as fault:
        line, key = _find(tree, fault.location if isinstance(fault, PartError) else ())
        raise InputError(f"{key}: {fault}" if key else str(fault), source, line) from None


def _find(tree: Tree, location: Location) -> tuple[int, str | None]:
    """The line and the last key on the way there. Steps that name a union's member are passed."""
    key = None
    for step in location:
        if step in tree.children:
            tree = tree.children[step]
            key = step if isinstance(step, str) else key
    return tree.line, key


def _cause(error: ErrorDetails, key: str | None, model: type[BaseModel]) -> str:
    kind, given = error["type"], error["input"]
    if kind == "extra_forbidden":
        unknown = str(error["loc"][-1])
        known = _keys_at(model, error["loc"][:-1])
        return f"unknown key {quoted(unknown)}; {suggestion(unknown, known)}"
    if kind == "missing":
        return f"the key {error['loc'][-1]!r} is missing"
    if kind == "value_error":
        cause = str(error["ctx"]["error"])
    elif given is None:
        cause = "a value is needed"
    else:
        if kind in _MAPPING_EXPECTED:
            cause = "expected `key: value` pairs"
        elif kind in _LIST_EXPECTED:
            cause = "expected a list"
        else:
            cause = error["msg"].replace("Input should", "should").partition(", unable to")[0]
        if isinstance(given, str):
            cause += f", not {quoted(given)}"
    return f"{key}: {cause}" if key else cause


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    fields = _fields([model])
    for step in location:
        if step in fields:
            fields = _fields(list(_models_in(fields[str(step)])))
    return list(fields)


def _fields(models: list[type[BaseModel]]) -> dict[str, object]:
    return {
        field.alias or name: field.annotation
        for model in models
        for name, field in model.model_fields.items()
    }


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
