"""Turns every failure into an answer of the one error shape."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hive.core import HiveError, InputError
from hive.reserve.api.errors import describe
from hive.reserve.domain.errors import (
    DatabaseError,
    NotFoundError,
    TooManyAttemptsError,
    UnauthenticatedError,
)
from hive.reserve.service.descriptions import HOW_A_SERVER_GETS_GPUS, HOW_TO_GET_GPUS

_SEE_THE_DOCUMENT = "/openapi.json describes every route."


def handle_failures(app: FastAPI) -> None:
    app.exception_handler(HiveError)(_expected)
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(HTTPException)(_unrouted)
    app.exception_handler(ClientDisconnect)(_cut_short)
    app.exception_handler(Exception)(_unexpected)


async def _expected(request: Request, error: HiveError) -> Response:
    if type(error) in (HiveError, DatabaseError):  # The server's own trouble.
        logging.getLogger("hive").warning("%s", error.one_line)
        if not getattr(getattr(request.state, "context", None), "presented", None):
            return _answer(HiveError("The server cannot answer now.", remedy="Its log says why."))
    if error.remedy == HOW_TO_GET_GPUS:  # The asker's own inventory is nothing to the server.
        error.remedy = HOW_A_SERVER_GETS_GPUS
    if isinstance(error, TooManyAttemptsError):
        return _answer(error, headers={"Retry-After": str(error.wait_s)})
    if isinstance(error, UnauthenticatedError):
        return _answer(error, headers={"WWW-Authenticate": "Bearer"})
    return _answer(error)


async def _invalid(_: Request, error: RequestValidationError) -> Response:
    if isinstance(error.body, bytes) and error.body:
        return _answer(InputError("The body must be sent as Content-Type: application/json."))
    return _answer(InputError(_in_words(error.errors()[0]), remedy=_SEE_THE_DOCUMENT))


def _in_words(problem: Mapping[str, Any]) -> str:
    """Without the value, which may be a password."""
    place, *steps = problem["loc"]
    what = f"'{'.'.join(map(str, steps))[:200]}' in the {place}" if steps else f"The {place}"
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"{what} is not a known key."
    if problem["type"] == "missing":
        return f"{what} is missing."
    return f"{what} is wrong. {problem['msg']}."


async def _unrouted(request: Request, error: HTTPException) -> Response:
    kind = NotFoundError if error.status_code == 404 else InputError
    message = f"{error.detail}: {request.method} {request.scope['path'][:200]!a}."
    return _answer(kind(message, remedy=_SEE_THE_DOCUMENT), error.status_code, error.headers)


async def _cut_short(_: Request, __: ClientDisconnect) -> Response:
    return _answer(InputError("The request was cut short."))


async def _unexpected(_: Request, __: Exception) -> Response:
    """uvicorn logs the traceback after this."""
    return _answer(HiveError("The server has failed.", remedy="Its log says why."), 500)


def _answer(
    error: HiveError, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    usual, failure = describe(error)
    body = json.dumps(failure.model_dump(), default=lambda moment: moment.isoformat())
    return Response(body, status or usual, headers, "application/json")
