"""What is known about models and devices from outside the jobs at hand."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple


def family(model: str) -> str:
    """The name's leading letters, so that ResNet-18 and resnet50 are one family."""
    return re.split(r"[\W\d_]", model.lower(), maxsplit=1)[0] or model.lower()


class Characteristics(NamedTuple):
    """A model's size, in one forward pass over one sample. None where unknown."""

    parameters: float | None = None
    multiply_adds: float | None = None
    activations: float | None = None
    input_size: float | None = None
    """Numbers in one sample."""
    layers: Mapping[str, int] | None = None
    origin: str = ""


class Datasheet(NamedTuple):
    """What the maker states of one kind of device."""

    fp32_tflops: float
    tensor_tflops: float | None
    bandwidth_gb_s: float
    memory_mib: int
    origin: str
    tf32_tflops: float | None = None
    """All rates are dense."""
    fp8_tflops: float | None = None
    fp4_tflops: float | None = None
    link_gb_s: float | None = None
    """To the other GPUs of its node, in one direction. None where that is over PCIe."""
    slice_share: float | None = None
    """Of its arithmetic, in one of MIG's compute slices."""


class Shape(NamedTuple):
    """How a model is run."""

    kind: str
    batch_size: int | None = None
    """On each device."""
    devices: int = 1
    nodes: int = 1


class Measurement(NamedTuple):
    """A model's measured speed in one shape."""

    model: str
    shape: Shape
    samples_per_s: float
    """Over all its devices. Without a batch size, a step is a sample."""
    memory_mib: float | None = None
    """On each device."""
    training: bool = True
    origin: str = ""
    software: str = ""
    """Precision and versions, where runs on one kind differ in them: `amp-pt240-cu124`."""

    @property
    def is_published(self) -> bool:
        """Whether it comes from another project's table."""
        return " table: " in self.origin

    @property
    def has_speed(self) -> bool:
        """A wild one, such as zero or not-a-number, would spoil the fit for every model."""
        return 1e-15 <= self.samples_per_s <= 1e30


class PairMeasurement(NamedTuple):
    """A model's measured speed on a device that it shared with another."""

    model: str
    batch_size: int | None
    partner: str
    partner_batch_size: int | None
    kind: str
    kept: float
    """The fraction of its speed alone that `model` keeps on a shared device. Zero: it fails."""
    origin: str = ""


class NoiseScale(NamedTuple):
    """The batch size at which a model needs twice the samples that a tiny batch would.

    Samples to the same quality go as 1 + batch / scale (McCandlish et al., 2018).
    """

    model: str
    scale: float
    smallest_batch_size: int
    origin: str = ""


@dataclass(slots=True)
class References:
    """The models, datasheets and measurements that are known. Kinds are in lower case."""

    models: dict[str, Characteristics] = field(default_factory=dict)
    devices: dict[str, Datasheet] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)
    pairs: list[PairMeasurement] = field(default_factory=list)
    noise_scales: list[NoiseScale] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter, compare=False)
    """How many entries of the tables gave nothing, by cause."""


class Origin(IntEnum):
    """Where an estimate comes from, in rising order of trust."""

    GUESS = 0
    HISTORY = 1
    SIMILAR = 2
    SAME_MODEL = 3
    SAMPLED = 4
    OBSERVED = 5


class Estimate(NamedTuple):
    """A value, how sure it is, and where it comes from."""

    value: float
    spread: float
    """The standard deviation of its logarithm: 0.1 is about 10% either way."""
    origin: Origin
