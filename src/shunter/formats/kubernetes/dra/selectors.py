"""Evaluates device selectors with a CEL library, to which it adds Kubernetes' two types.

The library passes no objects of ours, so a quantity and a version each travel as bytes, in a form
that is equal for equal values.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.resources import parse_quantity

if TYPE_CHECKING:
    from cel_expr_python import cel

_VERSION = re.compile(r"(\d{1,19})\.(\d{1,19})\.(\d{1,19})(?:-([\w.-]+))?(?:\+[\w.-]+)?", re.ASCII)
_DOMAIN = re.compile(r"""['"]([a-z0-9.-]{1,63})['"]""")
_TESTED = re.compile(_DOMAIN.pattern + r"\s*in\s")
"""A domain whose presence is asked about must not be given its empty map."""
_LONGEST_CAUSE = 150


def quantity(text: str) -> bytes:
    """Raises ValueError."""
    return _encoded(-parse_quantity(text[1:]) if text.startswith("-") else parse_quantity(text))


def semver(text: str) -> bytes:
    """Raises ValueError."""
    if not _VERSION.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not a version such as 1.2.3")
    return b"v" + text.partition("+")[0].encode()


def amount_of(value: bytes) -> Fraction:
    return Fraction(value.decode())


def is_selected(expression: str, device: Json) -> bool:
    """`device` has `driver`, `attributes` and `capacity`. Raises ValueError with the cause."""
    program, unknown = _compiled(expression)
    maps = {part: unknown | device[part] for part in ("attributes", "capacity")}
    result = program.eval(data={"device": device | maps}).value()
    if not isinstance(result, bool):
        raise ValueError(f"a device selector fails: {str(result)[:_LONGEST_CAUSE]}")
    return result


@lru_cache(maxsize=256)
def _compiled(expression: str) -> tuple["cel.Expression", dict[str, Json]]:
    """With an empty map for each domain that it may name, as Kubernetes has for unknown ones."""
    try:
        program = _environment().compile(expression)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].partition("ERROR: ")[2][:_LONGEST_CAUSE]
        raise ValueError(f"Shunter does not support a device selector: {cause}") from None
    return program, {
        it: {} for it in _DOMAIN.findall(expression) if it not in _TESTED.findall(expression)
    }


@cache
def _environment() -> "cel.Env":
    # It takes 20 MiB, which a cluster without claims need not pay.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    kinds = cel.Type
    text, value, integer, truth = kinds.STRING, kinds.BYTES, kinds.INT, kinds.BOOL
    functions: list[tuple[str, list[cel.Type], cel.Type, Callable[..., Any]]] = [
        ("quantity", [text], value, quantity),
        ("semver", [text], value, semver),
        ("isQuantity", [text], truth, lambda it: _is_valid(quantity, it)),
        ("isSemver", [text], truth, lambda it: _is_valid(semver, it)),
        ("compareTo", [value, value], integer, _compare),
        ("isGreaterThan", [value, value], truth, lambda one, other: _compare(one, other) > 0),
        ("isLessThan", [value, value], truth, lambda one, other: _compare(one, other) < 0),
        *(("add", [value, it], value, partial(_sum, 1)) for it in (value, integer)),
        *(("sub", [value, it], value, partial(_sum, -1)) for it in (value, integer)),
        ("sign", [value], integer, lambda it: _compare(it, b"0")),
        ("isInteger", [value], truth, lambda it: amount_of(it).denominator == 1),
        ("asInteger", [value], integer, lambda it: int(it.decode())),
        ("asApproximateFloat", [value], kinds.DOUBLE, lambda it: float(amount_of(it))),
        ("major", [value], integer, lambda it: _precedence(it)[0]),
        ("minor", [value], integer, lambda it: _precedence(it)[1]),
        ("patch", [value], integer, lambda it: _precedence(it)[2]),
    ]
    overloads: dict[str, list[cel.Overload]] = {}
    for at, (name, given, result, work) in enumerate(functions):
        overload = cel.Overload(f"{name}{at}", result, given, given[0] is value, work)
        overloads.setdefault(name, []).append(overload)
    declared = [cel.FunctionDecl(*each) for each in overloads.items()]
    extensions = [
        ext_strings.ExtStrings(),
        ext_bindings.ExtBindings(),
        ext_optional.ExtOptional(),
        ext_lists.ExtLists(),
    ]
    return cel.NewEnv(variables={"device": kinds.DYN}, extensions=extensions, functions=declared)


def _encoded(amount: Fraction) -> bytes:
    return str(amount).encode()


def _is_valid(parse: Callable[[str], bytes], text: str) -> bool:
    try:
        return bool(parse(text))
    except ValueError:
        return False


def _sum(sign: int, one: bytes, other: bytes | int) -> bytes:
    return _encoded(amount_of(one) + sign * (other if isinstance(other, int) else amount_of(other)))


def _compare(one: bytes, other: bytes) -> int:
    read: Callable[[bytes], Any] = _precedence if one.startswith(b"v") else amount_of
    return int(read(one) > read(other)) - int(read(one) < read(other))


def _precedence(version: bytes) -> tuple[int, int, int, bool, list[tuple[bool, int, str]]]:
    """A release comes after its pre-releases, among which numbers come before words."""
    if not (match := _VERSION.fullmatch(version.decode()[1:])):
        raise ValueError("a quantity is not a version")
    words = match[4].split(".") if match[4] else []
    parts = [(False, int(it), "") if it.isdecimal() else (True, 0, it) for it in words]
    return int(match[1]), int(match[2]), int(match[3]), not words, parts
