"""The application: routes behind the access rules and the limits."""

from pathlib import Path

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from shunter.api.access import STATIC_PATH, Authenticate
from shunter.api.cluster_routes import cluster_routes, token_routes
from shunter.api.dashboard.routes import dashboard_routes
from shunter.api.errors import add_error_answers
from shunter.api.job_routes import job_routes
from shunter.api.limits import BoundedBody, Refusal
from shunter.api.tokens import Tokens
from shunter.formats.config.service_options import ServiceConfig
from shunter.formats.config.teams_file import read_teams
from shunter.model.teams import Teams
from shunter.service.service import Service


def create_app(service: Service, config: ServiceConfig, state: Path) -> FastAPI:
    """`state` is the service's folder, where the tokens' hashes are kept."""
    app = FastAPIOffline(
        title="Shunter",
        version="1",
        redoc_url=None,
        static_url=STATIC_PATH,
        redirect_slashes=False,
        swagger_ui_parameters={"validatorUrl": None},
        responses={"4XX": {"model": Refusal}},
    )
    app.state.closing = False
    tokens = Tokens(state)
    teams = read_teams(config.teams, service.cluster) if config.teams else Teams()
    app.include_router(job_routes(service))
    app.include_router(cluster_routes(service, teams))
    app.include_router(token_routes(tokens))
    app.include_router(dashboard_routes(service, teams, tokens))
    add_error_answers(app, service)
    # The last one added is the first to see a request.
    app.add_middleware(BoundedBody)
    app.add_middleware(Authenticate, tokens, config.admins, config.open_metrics)
    return app
