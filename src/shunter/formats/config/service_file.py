"""The service's configuration file, which has a key for each setting."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ValidationInfo, create_model, model_validator

from shunter.formats.config.destinations import parse_destination
from shunter.formats.config.network_section import Network
from shunter.formats.config.service_options import ServiceConfig, Tls
from shunter.formats.config.users import uid_of
from shunter.formats.jobs.values import parse_destinations
from shunter.formats.text.durations import parse_duration
from shunter.formats.text.values import parse_count, parse_number, parse_truth
from shunter.formats.text.yaml_file import Section, Text, parsed_by, read_yaml, source_of
from shunter.model.declaration import Declaration, declarations
from shunter.model.errors import PartError


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return source_of(info).absolute().parent / path


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _find_cluster(given: str, info: ValidationInfo) -> str:
    path = _beside_the_file(Path(given), info)
    return given if "=" in given and not path.is_file() else str(_existing(path))


def _parse_destination_name(text: str) -> str:
    if parse_destinations(text) != [text]:
        raise ValueError("a destination's name holds no comma, and is not `none`")
    return text


_Place = Annotated[Path, parsed_by(Path), AfterValidator(_beside_the_file)]
_File = Annotated[_Place, AfterValidator(_existing)]


class _TlsSection(Section):
    """The `tls` key."""

    certificate: _File
    key: _File


_PARSERS: dict[object, Callable[[str], object]] = {
    bool: parse_truth,
    int: parse_count,
    float: parse_number,
    str: str,
}
_FORMS: dict[object, object] = {
    Path: _File,
    list[str]: list[Text],
    "state": _Place,
    "cgroup": _Place,
    "cluster": Annotated[Text, AfterValidator(_find_cluster)],
    "admins": list[Annotated[int, parsed_by(uid_of)]],
    "network": Network,
    "notify": dict[
        Annotated[str, parsed_by(_parse_destination_name)],
        Annotated[str, parsed_by(parse_destination)],
    ],
    "tls": Annotated[_TlsSection, AfterValidator(lambda given: Tls(**dict(given)))],
}
"""How the file writes what is not a single plain value, by its key or else by its type."""


class _Keys(Section):
    """The base of the file's model, with the rule that spans two keys."""

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if "tls" in self.model_fields_set and "listen" not in self.model_fields_set:
            raise PartError("has no effect without `listen`", "tls")
        return self


def read_service_config(path: Path) -> ServiceConfig:
    keys: dict[str, Any] = {
        each.name: (_form(each), each.default) for each in declarations(ServiceConfig)
    }
    return ServiceConfig(**dict(read_yaml(path, create_model("File", __base__=_Keys, **keys))))


def _form(each: Declaration) -> object:
    if form := _FORMS.get(each.name) or _FORMS.get(each.base):
        return form
    if isinstance(each.default, StrEnum):
        return Annotated[each.base, parsed_by(each.checked)]
    parse = parse_duration if each.setting.is_time else each.setting.parse or _PARSERS[each.base]
    return Annotated[each.base, parsed_by(lambda text: each.checked(parse(text)))]
