"""JSON text as plain values, within the limits."""

import json
from collections.abc import Callable
from typing import Any

from shunter.formats.limits import MAX_JSON_VALUES
from shunter.model.errors import InputError


def check_values(text: str, source: object, line: int | None = None) -> None:
    """Before decoding, as three bytes of JSON can take seventy of memory."""
    if len(text) > MAX_JSON_VALUES and sum(map(text.count, ",[{")) > MAX_JSON_VALUES:
        raise InputError(f"the JSON is above the limit of {MAX_JSON_VALUES:,} values", source, line)


def parse_json(
    text: str,
    source: object,
    advice: str,
    as_object: Callable[[list[tuple[str, Any]]], object] | None = None,
) -> Any:
    """`advice` says what file to give. Whole numbers of thousands of digits are refused."""
    check_values(text, source)
    try:
        return json.loads(text, object_pairs_hook=as_object)
    except json.JSONDecodeError as error:
        cause = f"this is not valid JSON ({error.msg}); {advice}"
        raise InputError(cause, source, error.lineno) from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply", source) from None
    except ValueError:
        raise InputError("the JSON has a number of too many digits", source) from None
