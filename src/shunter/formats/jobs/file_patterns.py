"""The names of a job's output files, in sbatch's notation."""

import re
from collections.abc import Mapping

_SYMBOL = re.compile(r"%([0-9]{0,9})(.)")
_MOST_DIGITS = 10
_FIXED = {"n": "0", "t": "0", "s": "batch"}
_KNOWN = "%AabJjNnstux"


def literal(text: str) -> str:
    return text.replace("%", "%%")


def unknown_symbols(pattern: str) -> list[str]:
    return [match[0] for match in _SYMBOL.finditer(pattern) if match[2] not in _KNOWN]


def expand(pattern: str, values: Mapping[str, str]) -> str:
    """`values` are by the symbols' letters. Any other symbol stays as it is."""

    def value_of(match: re.Match[str]) -> str:
        value = {**_FIXED, **values, "%": "%"}.get(match[2], match[0])
        is_number = match[2] not in "Nux" and value[:1].isdigit()
        return value.zfill(min(int(match[1] or 0), _MOST_DIGITS)) if is_number else value

    return _SYMBOL.sub(value_of, pattern)
