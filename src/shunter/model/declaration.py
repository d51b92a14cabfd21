"""A setting is declared once, as a field. Its flag, its key and its checks all follow from that."""

from collections.abc import Callable
from dataclasses import MISSING, Field, dataclass, fields
from enum import StrEnum
from types import UnionType
from typing import Any, NamedTuple, get_args

from shunter.model.errors import InputError, quoted
from shunter.model.limits import MAX_SECONDS
from shunter.model.spelling import suggestion


@dataclass(frozen=True)
class Setting:
    """What a field's `Annotated` type says about it, beyond its type and default."""

    help: str
    panel: str | None = None
    metavar: str | None = None
    shown_default: str | None = None
    """In words, where the value itself would say little."""
    bounds: tuple[float, float] | None = None
    parse: Callable[[str], object] | None = None
    """For a value with a form of its own. It raises ValueError with the cause."""
    is_time: bool = False
    has_flag: bool = True
    backends: tuple[str, ...] = ()
    """The back ends that can follow it, if not all can."""


def time_setting(help: str, panel: str | None = None, least_s: float = 0, **more: Any) -> Setting:
    """It is held in seconds, and users write it with a unit."""
    return Setting(help, panel, "TIME", bounds=(least_s, MAX_SECONDS), is_time=True, **more)


class Declaration(NamedTuple):
    """One declared field of a class."""

    name: str
    type: Any
    default: Any
    setting: Setting

    @property
    def label(self) -> str:
        return f"--{self.name.replace('_', '-')}" if self.setting.has_flag else self.name

    @property
    def base(self) -> Any:
        """The first type of a union, so `float` for `float | None`."""
        return get_args(self.type)[0] if isinstance(self.type, UnionType) else self.type

    def checked(self, value: Any) -> Any:
        """A word becomes its choice. Raises ValueError with the cause."""
        if isinstance(self.base, type) and issubclass(self.base, StrEnum):
            known, word = [each.value for each in self.base], str(value).strip().lower()
            if word not in known:
                raise ValueError(f"cannot be {quoted(str(value))}; {suggestion(word, known)}")
            return self.base(word)
        if self.setting.bounds and (cause := _out_of_range(value, *self.setting.bounds)):
            raise ValueError(cause)
        return value


@dataclass(frozen=True, kw_only=True)
class DeclaredSettings:
    """The base of every class of settings, which checks them however they were given."""

    def __post_init__(self) -> None:
        for each in declarations(type(self)):
            try:
                object.__setattr__(self, each.name, each.checked(getattr(self, each.name)))
            except ValueError as error:
                raise InputError(f"{each.label} {error}") from None

    def values(self, base: "type[DeclaredSettings]") -> dict[str, Any]:
        """Those that it has from one of its bases, to pass on to another class with that base."""
        return {each.name: getattr(self, each.name) for each in declarations(base)}


def declarations(owner: type[DeclaredSettings]) -> tuple[Declaration, ...]:
    found = []
    for field in fields(owner):
        match get_args(field.type):
            case (kind, Setting() as setting):
                found.append(Declaration(field.name, kind, _default(field), setting))
    return tuple(found)


def check_range(what: str, value: float | None, least: float, most: float) -> None:
    if cause := _out_of_range(value, least, most):
        raise InputError(f"{what} {cause}")


def _default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def _out_of_range(value: float | None, least: float, most: float) -> str | None:
    # Written so that not-a-number fails too.
    if value is None or least <= value <= most:
        return None
    shown = f"{value:g}" if isinstance(value, float) else f"{value}"[:40]
    return f"must be from {least:,g} to {most:,g}, and not {shown}"
