"""timm's benchmark tables. A file's name gives its precision, versions and device."""

import re

from shunter.formats.references.cells import NO_SPEED, measured, origin_of, stem
from shunter.formats.text.table import Column, Table, number_column
from shunter.formats.text.values import parse_count
from shunter.model.references import Characteristics, Measurement, References, Shape

_NAME = re.compile(
    r"(?:benchmark-)?(?:infer|train)-(?P<software>\w+-n[chw]{3}(?:-pt\d+)?(?:-(?:cu|rocm)\d+)?)"
    r"-(?P<kind>.+?)(?P<compiled>-dynamo)?"
)
_COLOURS = 3


def read(table: Table) -> References:
    found = References()
    for mode in ("infer", "train"):
        if f"{mode}_samples_per_sec" in table:
            _add(table, mode, found)
    return found


def _add(table: Table, mode: str, found: References) -> None:
    kind, software = _kind_and_software(stem(table.source).lower())
    origin = origin_of("timm", table.source)
    columns = [
        Column("model"),
        number_column(f"{mode}_img_size", parse_count, 0),
        number_column(f"{mode}_batch_size", parse_count, 0),
        *map(measured, (f"{mode}_samples_per_sec", "param_count", "infer_gmacs", "infer_macts")),
    ]
    for _, (name, side, batch_size, speed, millions, gmacs, macts) in table.rows(columns):
        if not speed or not batch_size:
            found.skipped["the batch size is empty or zero" if speed else NO_SPEED] += 1
            continue
        model = f"{name}@{side}" if side else name
        found.models[model] = Characteristics(
            parameters=millions and millions * 1e6,
            multiply_adds=gmacs and gmacs * 1e9,
            activations=macts and macts * 1e6,
            input_size=_COLOURS * side**2 or None,
            origin=origin,
        )
        shape = Shape(kind, batch_size)
        found.measurements.append(
            Measurement(model, shape, speed, None, mode == "train", origin, software)
        )


def _kind_and_software(name: str) -> tuple[str, str]:
    """A file that is named in another way is a device of its own."""
    if not (match := _NAME.fullmatch(name)):
        return name, ""
    kind = re.sub(r"^(?=[2-5]0[5-9]0)", "rtx", match["kind"])  # Later tables drop the prefix.
    return kind, match["software"] + (match["compiled"] or "")
