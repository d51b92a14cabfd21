"""What a speed was measured on, and how far one such platform speaks for another."""

from collections.abc import Mapping
from typing import NamedTuple

from shunter.estimate.similar.names import is_cpu, name_key, sheet_name
from shunter.model.references import Datasheet

_SOME_GPU = Datasheet(15.0, None, 700.0, 16_384, "a mid-range GPU")
_SOME_CPU = Datasheet(0.8, None, 60.0, 65_536, "a mid-range CPU")


class MeasuredOn(NamedTuple):
    key: str
    chip: str
    """The same for kinds with one datasheet."""
    is_cpu: bool
    has_sheet: bool
    fp32_tflops: float
    tensor_tflops: float
    bandwidth_gb_s: float


class Platform(NamedTuple):
    device: MeasuredOn
    training: bool
    software: str


def device_of(kind: str, sheets: Mapping[str, Datasheet]) -> MeasuredOn:
    name, key, cpu = sheet_name(kind, sheets), name_key(kind), is_cpu(kind)
    sheet = sheets[name] if name else _SOME_CPU if cpu else _SOME_GPU
    tensor_tflops = sheet.tensor_tflops or sheet.fp32_tflops
    return MeasuredOn(
        key, name or key, cpu, bool(name), sheet.fp32_tflops, tensor_tflops, sheet.bandwidth_gb_s
    )


def likeness(first: Platform, second: Platform) -> float:
    """The correlation that is expected between the two's departures from the roofline."""
    if first.device.is_cpu != second.device.is_cpu:
        return 0.05
    return (
        0.45
        + 0.15 * (first.training == second.training)
        + 0.15 * (first.software == second.software)
        + 0.15 * (first.device.chip == second.device.chip)
        + 0.10 * (first == second)
    )
