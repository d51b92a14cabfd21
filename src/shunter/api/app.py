"""The application: its routes, behind the access rules and limits, and its answers to errors."""

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.responses import Response

from shunter.api.access import STATIC_PATH, Authenticate
from shunter.api.cluster_routes import cluster_routes, token_routes
from shunter.api.dashboard.routes import dashboard_routes
from shunter.api.job_routes import job_routes
from shunter.api.limits import BoundedBody, Refusal, TakeTurns, refusal
from shunter.api.tokens import Tokens
from shunter.formats.config.service_options import ServiceConfig
from shunter.formats.config.teams_file import read_teams
from shunter.model.errors import InputError
from shunter.model.teams import Teams
from shunter.service import errors
from shunter.service.service import Service

_CODES: dict[type[Exception], tuple[int, str]] = {
    errors.Forbidden: (403, "forbidden"),
    errors.NotFound: (404, "not_found"),
    errors.Conflict: (409, "conflict"),
    errors.Unavailable: (503, "unavailable"),
    InputError: (422, "refused"),
}
_STEP_CHARACTERS = 40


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
    app.include_router(cluster_routes(service, config, teams))
    app.include_router(token_routes(tokens))
    app.include_router(dashboard_routes(service, teams, tokens))
    _add_error_answers(app, service)
    # The last one added is the first to see a request.
    app.add_middleware(TakeTurns)
    app.add_middleware(BoundedBody)
    app.add_middleware(Authenticate, tokens, config.admins, config.open_metrics)
    return app


def _add_error_answers(app: FastAPI, service: Service) -> None:
    async def answer(_: Request, error: Exception) -> Response:
        if isinstance(error, errors.Unavailable) and not service.is_alive:
            return refusal(503, "stopping", str(error))
        return _answer_to(error)

    for kind in (InputError, RequestValidationError, HTTPException, OSError, Exception):
        app.add_exception_handler(kind, answer)


def _answer_to(error: Exception) -> Response:
    for kind, (status, code) in _CODES.items():
        if isinstance(error, kind):
            return refusal(status, code, str(error))
    match error:
        case RequestValidationError():
            return refusal(422, "invalid", _first_fault(error))
        case HTTPException():
            code = "not_found" if error.status_code == 404 else "invalid"
            return refusal(error.status_code, code, f"{error.detail.lower()}; see /docs")
        case OSError():
            cause = f"the service cannot use its files: {error.strerror}"
            return refusal(503, "unavailable", cause)
    return refusal(500, "internal", "the service failed; its log has the details")


def _first_fault(error: RequestValidationError) -> str:
    """Without the value, which may be long or secret."""
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    if fault["type"] == "json_invalid":
        return f"the body is not JSON: {fault['ctx']['error']} at character {fault['loc'][-1]}"
    if isinstance(fault.get("input"), bytes):
        return "the body must be sent as application/json"
    if fault["loc"] in (("path", "job"), ("query", "id")):
        return "a job's id is a number such as 71, or 71_3 for a task of an array"
    place = ".".join(ascii(step).strip("'")[:_STEP_CHARACTERS] for step in fault["loc"][1:])
    cause: str = fault["msg"].removeprefix("Value error, ").replace(" after validation", "")
    if fault["type"] == "string_unicode":
        cause = "is not UTF-8"
    return f"{place}: {cause}" if place else cause
