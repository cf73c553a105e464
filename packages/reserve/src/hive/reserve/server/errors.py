"""Handlers that turn every failure into an answer with the one error shape."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hive.core import HiveError, InputError
from hive.reserve.api.responses import SEE_OPENAPI, describe
from hive.reserve.domain.errors import (
    DatabaseError,
    NotFoundError,
    TooManyAttemptsError,
    UnauthenticatedError,
)
from hive.reserve.service.descriptions import HOW_A_SERVER_GETS_GPUS, HOW_TO_GET_GPUS


def handle_failures(app: FastAPI) -> None:
    """Register the handlers for hive's errors, invalid requests and unexpected exceptions."""
    app.exception_handler(HiveError)(_handle_hive_error)
    app.exception_handler(RequestValidationError)(_handle_invalid)
    app.exception_handler(HTTPException)(_handle_unrouted)
    app.exception_handler(ClientDisconnect)(_handle_disconnect)
    app.exception_handler(Exception)(_handle_unexpected)


async def _handle_hive_error(request: Request, error: HiveError) -> Response:
    if type(error) in (HiveError, DatabaseError):  # These may reveal the server's internals.
        logging.getLogger("hive").warning("%s", error.one_line)
        if not getattr(getattr(request.state, "context", None), "presented", None):
            return _answer(HiveError("The server cannot answer now.", remedy="Its log says why."))
    if error.remedy == HOW_TO_GET_GPUS:  # The server does not use the client's inventory.
        error.remedy = HOW_A_SERVER_GETS_GPUS
    if isinstance(error, TooManyAttemptsError):
        return _answer(error, headers={"Retry-After": str(error.wait_s)})
    if isinstance(error, UnauthenticatedError):
        return _answer(error, headers={"WWW-Authenticate": "Bearer"})
    return _answer(error)


async def _handle_invalid(_: Request, error: RequestValidationError) -> Response:
    if isinstance(error.body, bytes) and error.body:
        return _answer(InputError("The body must be sent as Content-Type: application/json."))
    return _answer(InputError(_describe_invalid(error.errors()[0]), remedy=SEE_OPENAPI))


def _describe_invalid(problem: Mapping[str, Any]) -> str:
    """Describe a validation error without quoting the value, which may be a password."""
    place, *steps = problem["loc"]
    what = f"'{'.'.join(map(str, steps))[:200]}' in the {place}" if steps else f"The {place}"
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"{what} is not a known key."
    if problem["type"] == "missing":
        return f"{what} is missing."
    return f"{what} is wrong. {problem['msg']}."


async def _handle_unrouted(request: Request, error: HTTPException) -> Response:
    kind = NotFoundError if error.status_code == 404 else InputError
    message = f"{error.detail}: {request.method} {request.scope['path'][:200]!a}."
    return _answer(kind(message, remedy=SEE_OPENAPI), error.status_code, error.headers)


async def _handle_disconnect(_: Request, __: ClientDisconnect) -> Response:
    return _answer(InputError("The request was cut short."))


async def _handle_unexpected(_: Request, __: Exception) -> Response:
    """Answer with status 500. uvicorn logs the traceback afterwards."""
    return _answer(HiveError("The server has failed.", remedy="Its log says why."), 500)


def _answer(
    error: HiveError, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    usual, failure = describe(error)
    body = json.dumps(failure.model_dump(), default=lambda moment: moment.isoformat())
    return Response(body, status or usual, headers, "application/json")
