"""The application: routes behind the access rules and the limits."""

from pathlib import Path
from typing import TYPE_CHECKING

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from shunter.api.limits import BoundedBody
from shunter.formats.service_config import ServiceConfig

if TYPE_CHECKING:
    from shunter.service.service import Service


def create_app(service: "Service", config: ServiceConfig, state: Path) -> FastAPI:
    """`state` is the service's folder, where the tokens' hashes are kept."""
    app = FastAPIOffline(title="Shunter", version="1", redoc_url=None)
    app.add_middleware(BoundedBody)
    return app
