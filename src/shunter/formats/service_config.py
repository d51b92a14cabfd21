"""The service's configuration file."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from shunter.formats.jobs_fields import Section, Text, one_of, scalar
from shunter.formats.users import uid_of
from shunter.formats.values import parse_duration, parse_number, parse_truth, quoted
from shunter.formats.yaml_file import PartError, read_yaml, source_of
from shunter.model.fabric import Routing
from shunter.model.settings import Objective, Settings

_ADDRESS = re.compile(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})")


class Address(NamedTuple):
    host: str
    port: int


def parse_address(text: str) -> Address:
    """`PORT` or `HOST:PORT`. Only a host that is written out leaves loopback."""
    match = _ADDRESS.fullmatch(text.strip())
    if not match or not 0 < int(match[3]) < 2**16:
        raise ValueError(f"{quoted(text)} is not PORT or HOST:PORT, with a port from 1 to 65535")
    return Address(match[1] or match[2] or "127.0.0.1", int(match[3]))


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return source_of(info).absolute().parent / path


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


Place = Annotated[Path, scalar(Path), AfterValidator(_beside_the_file)]
File = Annotated[Place, AfterValidator(_existing)]
Truth = Annotated[bool, scalar(parse_truth)]


class Tls(Section):
    certificate: File
    key: File


class ServiceConfig(Section):
    """Without arguments it holds the defaults."""

    state: Place | None = None
    backend: Text = "local"
    cluster: Text | None = None
    policy: Text = "shunter"
    alpha: Annotated[float, scalar(parse_number), Field(le=1)] = Settings().alpha
    teams: File | None = None
    min_run: Annotated[float, scalar(parse_duration)] | None = None
    objective: Annotated[Objective, one_of(Objective)] = Settings().objective
    fairness: Annotated[float, scalar(parse_number), Field(le=1)] = Settings().fairness
    restart_cost: Annotated[float, scalar(parse_duration)] = Settings().restart_cost_s
    routing: Annotated[Routing, one_of(Routing)] = Routing.AUTO
    interleave: Truth | None = None
    resize: Truth = True
    packing: Truth = True
    admins: list[Annotated[int, scalar(uid_of)]] = Field(default_factory=list)
    """Users who may change any job, besides the service's own user."""
    listen: Annotated[Address, scalar(parse_address)] | None = None
    tls: Tls | None = None
    open_metrics: Truth = False
    """Whether /metrics is served without a token."""
    kubeconfig: File | None = None
    scheduler_name: Text = "shunter"
    lease_namespace: Text | None = None
    job_namespaces: list[Text] = Field(default_factory=list)
    """The only ones in which `submit --image` may make pods."""
    api_rate: Annotated[float, scalar(parse_number), Field(ge=1)] = 1000
    shadow: Truth | None = None
    """By default on under Slurm, and off under Kubernetes."""
    poll: Annotated[float, scalar(parse_duration)] | None = None
    start_timeout: Annotated[float, scalar(parse_duration)] | None = None
    partition: Text | None = None

    @property
    def url(self) -> str | None:
        """Where a browser on this machine finds the service."""
        if not self.listen:
            return None
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.listen.host, self.listen.host)
        host = f"[{host}]" if ":" in host else host
        return f"{'https' if self.tls else 'http'}://{host}:{self.listen.port}/"

    @field_validator("cluster")
    @classmethod
    def _find_cluster(cls, given: str, info: ValidationInfo) -> str:
        path = _beside_the_file(Path(given), info)
        return given if "=" in given and not path.is_file() else str(_existing(path))

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if self.tls and not self.listen:
            raise PartError("has no effect without `listen`", "tls")
        return self


def read_service_config(path: Path) -> ServiceConfig:
    return read_yaml(path, ServiceConfig)
