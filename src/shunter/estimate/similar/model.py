from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from math import log

import numpy as np

from shunter.estimate.similar.catalogue import PARAMETERS, Catalogue, Indices, Mask
from shunter.estimate.similar.language.models import LanguageModels
from shunter.estimate.similar.language.step import FITTED, Efficiencies
from shunter.estimate.similar.memory import MemoryModel
from shunter.estimate.similar.names import name_key, without_variant
from shunter.estimate.similar.noise import noise_scale
from shunter.estimate.similar.pairs import SimilarPairs
from shunter.estimate.similar.roofline import Rows, device_of
from shunter.estimate.similar.speeds import ModelSpeeds, Speeds
from shunter.model.language_models import (
    LEAST_PARAMETERS,
    LanguageModel,
    Recipe,
)
from shunter.model.references import (
    Characteristics,
    Estimate,
    Measurement,
    References,
    Shape,
    family,
)

_ANSWERS_KEPT, _MODELS_KEPT, _FITS_KEPT = 65_536, 1024, 32


class Similarity:
    """What the references say about a model.

    Fits on first use, and remembers. When the references change, make a new one.

    With `hide_own_family`, nothing that was measured of a model's family bears on its estimates.
    """

    def __init__(
        self,
        references: References,
        *,
        hide_own_family: bool = False,
        configs: Mapping[str, LanguageModel] = {},
        efficiencies: Efficiencies = FITTED,
    ) -> None:
        """`configs` gives the exact sizes of some language models, by name."""
        self.references = references
        self._hide_own_family = hide_own_family
        self._device_of = cache(partial(device_of, sheets=references.devices))
        self._languages = LanguageModels(
            references, hide_own_family, configs, efficiencies, self._device_of
        )
        self.language_model = self._languages.find
        self._speed = lru_cache(_ANSWERS_KEPT)(self._new_speed)
        self.fits = lru_cache(_ANSWERS_KEPT)(self._find_fits)
        self.closest = lru_cache(_MODELS_KEPT)(self._find_closest)
        self._model_speeds = lru_cache(_MODELS_KEPT)(self._new_model_speeds)
        self._speeds_without = lru_cache(_FITS_KEPT)(self._new_speeds_without)
        self._visible_without = lru_cache(_MODELS_KEPT)(self._new_visible_without)

    def speed(
        self,
        model: str,
        shape: Shape,
        *,
        training: bool = True,
        software: str | None = None,
        given: Sequence[Measurement] = (),
    ) -> Estimate:
        """Samples a second over all devices. `given` are further measurements of this model."""
        return self._speed(model, shape, training, software, tuple(given))

    def has_datasheet(self, kind: str) -> bool:
        return self._device_of(kind).has_sheet

    def is_unknown_gpu(self, kind: str) -> bool:
        """Whether neither a datasheet nor a measurement says anything of it."""
        device, rows = self._device_of(kind), self.references.measurements
        kinds = {self._device_of(each).key for each in {row.shape.kind for row in rows}}
        return not (device.is_cpu or device.has_sheet or device.key in kinds)

    def _find_fits(self, model: str, shape: Shape, memory_mib: int | None) -> bool | None:
        """Into a device with so much memory. None if either size is unknown."""
        needed = self.memory_mib(model, shape.batch_size or 1, shape.devices)
        return needed.value <= memory_mib if needed and memory_mib else None

    def recipe(self, model: str) -> Recipe | None:
        """How a language model is taken to be trained on a GPU."""
        return (
            self._languages.run(model, Shape(""), None, ()).recipe
            if self.language_model(model)
            else None
        )

    def characteristics(self, model: str) -> Characteristics:
        if (language := self.language_model(model)) and (recipe := self.recipe(model)):
            return language.characteristics(recipe.sequence_length or 1)
        return self._catalogue.characteristics[self._catalogue.find(model)]

    def _find_closest(self, name: str, parameters: int) -> str | None:
        """The model of that name, or else the measured one that is nearest in size."""
        catalogue = self._catalogue
        named = self.language_model(name)
        if named and (not parameters or parameters < named.parameters * 2):
            # A count that is printed may be of the trainable parameters only.
            return name
        if parameters >= LEAST_PARAMETERS:
            return f"{parameters / 1e9:.2f}b"
        if name and catalogue.described[index := catalogue.find(name)]:
            size = catalogue.characteristics[index].parameters
            if not (size and parameters) or abs(log(size / parameters)) < log(2):
                return catalogue.names[index]
        known = self._measured_models[catalogue.described[self._measured_models]]
        if not (parameters and known.size):
            return None
        gaps = np.abs(catalogue.logs[known, PARAMETERS] - log(parameters))
        return catalogue.names[int(known[gaps.argmin()])]

    def nearest(self, model: str, count: int = 5) -> list[tuple[str, float]]:
        """Other measured models, with their distances in standard deviations."""
        catalogue, index = self._catalogue, self._catalogue.find(model)
        if not catalogue.described[index] or self.language_model(model):
            return []
        others = self._measured_models
        usable = self._visible_to(model) & catalogue.described
        others = others[usable[others] & (others != catalogue.exact(model))]
        squares = catalogue.squared_distances_from(index, others)
        nearest = np.argsort(squares, kind="stable")[:count]
        return [(catalogue.names[others[at]], float(squares[at] ** 0.5)) for at in nearest]

    def memory_mib(self, model: str, batch_size: int | None, devices: int = 1) -> Estimate | None:
        """On each device, in training. None for a model of which nothing is known."""
        if self.language_model(model):
            run = self._languages.run(model, Shape("", batch_size, devices), None, ())
            return self._languages.speeds(model).memory_mib(run)
        return self._memory.estimate(model, batch_size, self._visible_to(model))

    def kept(
        self,
        model: str,
        batch_size: int | None,
        partner: str,
        partner_batch_size: int | None,
        kind: str,
    ) -> Estimate:
        """The fraction of its speed alone that `model` keeps on a device shared with `partner`."""
        pair = (model, batch_size), (partner, partner_batch_size), kind
        measured = None if self._hide_own_family else self._pairs.measured(*pair)
        return measured or self._pairs.similar(*pair)

    def noise_scale(self, model: str, smallest_batch_size: int) -> Estimate:
        scales, visible = self.references.noise_scales, self._visible_to(model)
        return noise_scale(model, smallest_batch_size, scales, self._catalogue, visible)

    def _new_speed(
        self,
        model: str,
        shape: Shape,
        training: bool,
        software: str | None,
        given: tuple[Measurement, ...],
    ) -> Estimate:
        if self.language_model(model):
            measured = [(self._languages.measured_run(row), row) for row in given if row.has_speed]
            run = self._languages.run(model, shape, software, measured)._replace(training=training)
            return self._languages.speeds(model).estimate(run, measured)
        device = self._device_of(shape.kind)
        return self._model_speeds(model, given).estimate(shape, device, training, software)

    @cached_property
    def _measurements(self) -> list[Measurement]:
        """Of all but language models."""
        rows = self.references.measurements
        return [row for row in rows if row.has_speed and not self.language_model(row.model)]

    def _new_model_speeds(self, model: str, given: tuple[Measurement, ...]) -> ModelSpeeds:
        stored = () if self._hide_own_family else self._own.get(self._catalogue.exact(model), ())
        own, index = (
            [*stored, *(row for row in given if row.has_speed)],
            self._catalogue.find(model),
        )
        rows = Rows.of(own, [index] * len(own), self._catalogue, self._device_of) if own else None
        return ModelSpeeds(index, self._speeds_without(self._hidden_from(model)), rows)

    def _new_speeds_without(self, families: frozenset[str]) -> Speeds:
        rows = self._rows.where(self._visible_without(families)[self._rows.model])
        return Speeds(rows, self._catalogue)

    def _hidden_from(self, model: str) -> frozenset[str]:
        """`deep_speech2` and `deepspeech2` are one model, so both their families are hidden."""
        if not self._hide_own_family:
            return frozenset()
        spellings = self._families_by_key.get(without_variant(name_key(model)), ())
        return frozenset((family(model), *spellings))

    def _visible_to(self, model: str) -> Mask:
        return self._visible_without(self._hidden_from(model))

    def _new_visible_without(self, families: frozenset[str]) -> Mask:
        visible = np.ones(self._catalogue.unlisted + 1, dtype=bool)
        for hidden in families:
            visible[self._members.get(hidden, [])] = False
        return visible

    @cached_property
    def _names(self) -> list[str]:
        found = self.references
        names = [*found.models, *(row.model for row in found.measurements)]
        names += [name for pair in found.pairs for name in (pair.model, pair.partner)]
        return list(dict.fromkeys(names + [row.model for row in found.noise_scales]))

    @cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(self.references.models, self._names)

    @cached_property
    def _members(self) -> dict[str, list[int]]:
        members = defaultdict(list)
        for name in self._names:
            members[family(name)].append(self._catalogue.find(name))
        return members

    @cached_property
    def _families_by_key(self) -> dict[str, set[str]]:
        families = defaultdict(set)
        for name in self._names:
            families[without_variant(name_key(name))].add(family(name))
        return families

    @cached_property
    def _own(self) -> dict[int | None, list[Measurement]]:
        by_model = defaultdict(list)
        for row in self._measurements:
            by_model[self._catalogue.exact(row.model)].append(row)
        return by_model

    @cached_property
    def _rows(self) -> Rows:
        rows = self._measurements
        models = [self._catalogue.find(row.model) for row in rows]
        return Rows.of(rows, models, self._catalogue, self._device_of)

    @cached_property
    def _measured_models(self) -> Indices:
        return np.unique(self._rows.model)

    @cached_property
    def _pairs(self) -> SimilarPairs:
        pairs = self.references.pairs
        return SimilarPairs(pairs, self._catalogue, self._device_of, self._visible_to)

    @cached_property
    def _memory(self) -> MemoryModel:
        return MemoryModel(self._measurements, self._catalogue)
