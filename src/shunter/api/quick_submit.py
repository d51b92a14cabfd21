"""A short way in for valid submissions. FastAPI's routing and reading took a third of each."""

import asyncio

from pydantic import ValidationError
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shunter.api.answers import answer
from shunter.api.errors import answer_to
from shunter.formats.jobs.description import JobDescription
from shunter.model.errors import InputError
from shunter.service.access import Caller
from shunter.service.service import Service

_JSON = (b"content-type", b"application/json")


async def receipt_for(service: Service, caller: Caller, description: JobDescription) -> Response:
    try:
        receipt = await asyncio.wrap_future(service.submit_soon(caller, description))
    except InputError as error:
        return answer_to(error, service)
    return answer(receipt, 200 if receipt.repeated else 201)


class QuickSubmit:
    """It lies behind `Authenticate`, and `BoundedBody`, which gives the body in one piece."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_submission = (scope["method"], scope["path"]) == ("POST", "/v1/jobs")
        if not (is_submission and _JSON in scope["headers"]):
            return await self._app(scope, receive, send)
        message = await receive()

        async def again() -> Message:
            return message

        try:
            description = JobDescription.model_validate_json(message["body"])
        except ValidationError:
            return await self._app(scope, again, send)
        response = await receipt_for(self._service, scope["state"]["caller"], description)
        return await response(scope, receive, send)
