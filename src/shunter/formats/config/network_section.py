"""The `network` key in YAML."""

from ipaddress import IPv4Address
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from shunter.formats.config.network_access import NetworkAccess, RouteFormat
from shunter.formats.text.yaml_file import Command, Section, Text, parsed_by, source_of
from shunter.model.errors import quoted


def _address(text: str) -> str:
    try:
        return str(IPv4Address(text.strip()))
    except ValueError:
        raise ValueError(f"{quoted(text)} is not an IPv4 address") from None


def _listed(given: object) -> object:
    return [given] if isinstance(given, str) else given


_Addresses = Annotated[list[Annotated[str, parsed_by(_address)]], BeforeValidator(_listed)]


class _Keys(Section):
    """The `network` key as written."""

    launch: Command = Field(default=[])
    addresses: dict[Text, _Addresses] = Field(default={})
    route_command: Command = Field(default=[])
    route_format: RouteFormat = RouteFormat.LINUX


def _access(keys: _Keys, info: ValidationInfo) -> NetworkAccess:
    return NetworkAccess(**dict(keys), folder=source_of(info).absolute().parent)


if TYPE_CHECKING:
    Network = NetworkAccess
else:
    Network = Annotated[_Keys, AfterValidator(_access)]
