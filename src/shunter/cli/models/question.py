"""Answers `shunter estimate MODEL`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from shunter.estimate.similar.language.step import usual_batch_size
from shunter.estimate.similar.model import Similarity
from shunter.formats.references.hugging_face import parse_config
from shunter.formats.text.text_file import read_text
from shunter.model.datasheets import find_datasheet
from shunter.model.errors import InputError, quoted
from shunter.model.language_models import LanguageModel, Recipe, read_recipe, tokens_in
from shunter.model.references import Estimate, References, Shape
from shunter.report.references import ModelEstimate

_BATCH_SIZE = 32
_CONFIGURED = "config.json"


class Question(NamedTuple):
    """A model, and how it would be trained."""

    model: str
    recipe: Recipe
    batch_size: int | None
    gpus: int
    nodes: int


def answer(question: Question, kinds: Sequence[str], references: References) -> ModelEstimate:
    name, recipe, batch_size, gpus, nodes = question
    base, _, variant = (name, "", "") if os.path.exists(name) else name.partition("@")  # noqa: PTH110
    config, software = _config_at(base), None
    base = _CONFIGURED if config else base
    similarity = Similarity(references, configs={base: config} if config else {})
    stated = recipe.over(read_recipe(variant)).variant
    if similarity.language_model(asked := f"{base}@{stated}" if stated else base):
        name = asked if recipe != Recipe() or config else name
    elif recipe._replace(precision=None) != Recipe():
        raise InputError(
            f"{quoted(name)} is not known to be a language model, so of these options only"
            " --precision counts; give its config.json, or its size, as in mymodel-7b"
        )
    elif recipe.precision:
        software = recipe.precision.value
    taken = similarity.recipe(name)
    batch_size = batch_size or (usual_batch_size(taken) if taken else _BATCH_SIZE)
    shapes = {kind: Shape(kind, batch_size, gpus, nodes) for kind in kinds}
    speeds = {kind: similarity.speed(name, it, software=software) for kind, it in shapes.items()}
    counted, memory = (
        similarity.characteristics(name),
        similarity.memory_mib(name, batch_size, gpus),
    )
    sheets = {kind: find_datasheet(kind, references.devices) for kind in speeds}
    tokens = (taken and taken.sequence_length) or tokens_in(counted)
    return ModelEstimate(
        question.model,
        batch_size,
        gpus,
        nodes,
        taken,
        counted,
        speeds,
        {kind: _times(speed, tokens) for kind, speed in speeds.items()} if tokens else {},
        memory,
        {
            kind: it and similarity.fits(name, shapes[kind], it[1].memory_mib)
            for kind, it in sheets.items()
        },
        [kind for kind, sheet in sheets.items() if not sheet],
        similarity.nearest(name),
    )


def _times(speed: Estimate, factor: float) -> Estimate:
    return speed._replace(value=speed.value * factor)


def _config_at(name: str) -> LanguageModel | None:
    """If the name is that of a `config.json`, or of a folder with a language model's."""
    is_file = name.lower().endswith(".json")
    path = Path(name) if is_file else Path(name, "config.json")
    if not (is_file or os.path.isfile(path)):  # noqa: PTH113
        return None
    found = parse_config(read_text(path), f"computed from {path}")
    if is_file and not (found and found.vocabulary):
        cause = "it must be plain JSON, with a language model's width, layers and vocabulary"
        raise InputError(f"{cause} as whole numbers", path)
    return found if found and found.vocabulary else None
