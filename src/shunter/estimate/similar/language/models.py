"""Which names are of language models, and how each is taken to be trained."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache

from shunter.estimate.similar.language.speeds import LanguageSpeeds, Run, run_of
from shunter.estimate.similar.language.step import Efficiencies
from shunter.estimate.similar.names import name_key, without_variant
from shunter.estimate.similar.roofline import MeasuredOn
from shunter.model.language_models import (
    LEAST_PARAMETERS,
    LanguageModel,
    Recipe,
    from_characteristics,
    from_name,
    read_recipe,
)
from shunter.model.references import (
    Characteristics,
    Measurement,
    References,
    Shape,
    family,
)

_NAMES_KEPT, _FITS_KEPT = 65_536, 32


class LanguageModels:
    """The part of `Similarity` that knows language models, with its arguments."""

    def __init__(
        self,
        references: References,
        hide_own_family: bool,
        configs: Mapping[str, LanguageModel],
        efficiencies: Efficiencies,
        device_of: Callable[[str], MeasuredOn],
    ) -> None:
        self._references, self._hide_own_family = references, hide_own_family
        self._configs, self._efficiencies, self._device_of = configs, efficiencies, device_of
        self.find = lru_cache(_NAMES_KEPT)(self._find)
        self._speeds_without = lru_cache(_FITS_KEPT)(self._new_speeds_without)

    def _find(self, name: str) -> LanguageModel | None:
        if config := self._configs.get(without_variant(name)):
            return config
        base, _, variant = name.partition("@")
        keys = map(name_key, (name, base, base.rpartition("/")[2]))
        if not (counted := next(filter(None, map(self._described.get, keys)), None)):
            return from_name(name)
        # A small one is like the other references, unless it is asked about as a language model.
        is_asked = read_recipe(variant)._replace(precision=None) != Recipe()
        is_large = (counted.parameters or 0) >= LEAST_PARAMETERS
        return from_characteristics(counted) if is_large or is_asked else None

    def run(
        self,
        model: str,
        shape: Shape,
        software: str | None,
        given: Sequence[tuple[Run, Measurement]],
    ) -> Run:
        language, device = self.find(model), self._device_of(shape.kind)
        assert language
        if software is None:
            plain = run_of(model, language, shape, device, "")
            software = self.speeds(model).usual_software(plain, given)
        return run_of(model, language, shape, device, software)

    def measured_run(self, row: Measurement) -> Run:
        return self.run(row.model, row.shape, row.software, ())._replace(training=row.training)

    def speeds(self, model: str) -> LanguageSpeeds:
        return self._speeds_without(family(model) if self._hide_own_family else None)

    def _new_speeds_without(self, hidden: str | None) -> LanguageSpeeds:
        rows = (row for row in self._references.measurements if self.find(row.model))
        visible = (row for row in rows if row.has_speed and family(row.model) != hidden)
        return LanguageSpeeds([(self.measured_run(it), it) for it in visible], self._efficiencies)

    @cached_property
    def _described(self) -> dict[str, Characteristics]:
        """Those whose inputs are known, also by their names without a variant."""
        known = {name: it for name, it in self._references.models.items() if it.input_size}
        plain = {name_key(without_variant(name)): it for name, it in reversed(known.items())}
        return plain | {name_key(name): it for name, it in known.items()}
